# The threshold τ, the block size and the step limit.
always:
  # One step is the fastest that a block size can be, and the cheapest to score: these mark out the front's fast side.
  - {decode.block_size: 32, decode.max_steps: 1}
  - {decode.block_size: 16, decode.max_steps: 1}
  - {decode.block_size: 8, decode.max_steps: 1}
  - {decode.block_size: 4, decode.max_steps: 1}
  # The paper's three.
  - {decode.threshold: 0.9, decode.block_size: 16, decode.max_steps: 16}
  - {decode.threshold: 0.9, decode.block_size: 16, decode.max_steps: 8}
  - {decode.threshold: 0.9, decode.block_size: 32, decode.max_steps: 8}
search:
  decode.threshold: {range: [0.1, 1]}
  decode.block_size: {integer: [2, 32], log: true}
  decode.max_steps: {integer: [1, 32], log: true}
