# CARD against AR, MDLM and BD3LM: quality, training time and memory. `paper` is CARD as published.
settings: {train.tokens: 500_000, model.context: 128}
contenders:
  paper: {objective.recipe: paper}
  card:
  ar:
  mdlm: {train.learning_rate: 0.04}
  bd3lm: {train.learning_rate: 0.04}
