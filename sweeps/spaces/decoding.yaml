# The threshold τ, the block size and the step limit, against exact and one-token decoding.
always:
  - {decode.mode: single}
  - {decode.mode: exact}
  # The paper's three settings.
  - {decode.mode: threshold, decode.threshold: 0.9, decode.block_size: 16, decode.max_steps: 16}
  - {decode.mode: threshold, decode.threshold: 0.9, decode.block_size: 16, decode.max_steps: 8}
  - {decode.mode: threshold, decode.threshold: 0.9, decode.block_size: 32, decode.max_steps: 8}
fixed: {decode.mode: threshold}
search:
  decode.threshold: {range: [0.1, 1.0]}
  decode.block_size: {range: [2, 32], log: true}
  decode.max_steps: {range: [1, 32], log: true}
