# The default: every objective, and the CARD paper's decoders wherever a model has their mode.
contenders: {card: , ar: , mdlm: , bd3lm: , tracformer: }
decoders:
  - {decode.mode: single}
  - {decode.mode: exact}
  - {decode.threshold: 0.9, decode.block_size: 16, decode.max_steps: 16}
  - {decode.threshold: 0.9, decode.block_size: 16, decode.max_steps: 8}
  - {decode.threshold: 0.9, decode.block_size: 32, decode.max_steps: 8}
