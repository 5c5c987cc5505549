# The CARD paper's ablations. A huge β makes the weights equal, and a huge λ spreads the masks everywhere.
settings: {train.tokens: 500_000, model.context: 128}
contenders:
  paper: {objective.recipe: paper}
  no-reweighting: {objective.smoothing: 10_000}
  uniform-masking: {objective.tail_factor: 1_000_000}
  solid-tail: {objective.tail_factor: 1}
