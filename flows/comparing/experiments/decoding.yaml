# The CARD paper's decoders, on its recipe and on ours, beside every rival's.
settings: {train.tokens: 500_000, model.context: 128, sweep.scored_tokens: 4096}
contenders:
  ar:
  paper: {objective.recipe: paper}
  card:
  mdlm: {train.learning_rate: 0.04}
  bd3lm: {train.learning_rate: 0.04}
  tracformer:
decoders:
  - {decode.mode: single}
  - {decode.mode: exact}
  - {decode.threshold: 0.9, decode.block_size: 16, decode.max_steps: 16}
  - {decode.threshold: 0.9, decode.block_size: 16, decode.max_steps: 8}
  - {decode.threshold: 0.9, decode.block_size: 32, decode.max_steps: 8}
