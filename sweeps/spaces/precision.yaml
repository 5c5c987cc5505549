# The type of the weights, under exact decoding. Add bf16 where the machine has a kernel for it.
search:
  decode.precision: {grid: [fp32, fp16, int8]}
