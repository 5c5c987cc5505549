# CARD against AR, MDLM and BD3LM: quality, training time and memory. `paper` is CARD as published.
settings: {train.tokens: 800_000, model.context: 128}
contenders:
  paper: {objective.recipe: paper}
  card:
  ar:
  mdlm:
  bd3lm:
