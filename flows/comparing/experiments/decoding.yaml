# The CARD paper's decoders, on its recipe and on ours, beside every rival's.
settings: {train.tokens: 800_000, model.context: 128, sweep.scored_tokens: 4096}
contenders:
  ar:
  paper: {objective.recipe: paper}
  card:
  mdlm:
  bd3lm:
  tracformer:
decoders:
  - {decode.mode: single}
  - {decode.mode: exact}
  - {decode.threshold: 0.9, decode.block_size: 16, decode.max_steps: 16}
  - {decode.threshold: 0.9, decode.block_size: 16, decode.max_steps: 8}
  - {decode.threshold: 0.9, decode.block_size: 32, decode.max_steps: 8}
