# Tracformer against MDLM on conditional queries, and against its dense ablation. AR sees only the left side.
settings: {train.tokens: 800_000, model.context: 128}
contenders:
  tracformer:
  dense: {objective.name: tracformer, objective.encoder: dense}
  mdlm:
  ar:
queries: [standard]
