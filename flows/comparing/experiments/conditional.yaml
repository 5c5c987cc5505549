# Tracformer against MDLM on conditional queries, and against its dense ablation. AR sees only the left side.
settings: {train.tokens: 500_000, model.context: 128}
contenders:
  tracformer:
  dense: {objective.name: tracformer, objective.encoder: dense}
  mdlm: {train.learning_rate: 0.04}
  ar:
queries: [standard]
