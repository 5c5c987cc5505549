# The reweighting coefficients p and β, against the branch recipe.
always:
  - {objective.recipe: branch}
search:
  objective.decay: {range: [0.05, 0.95]}
  objective.smoothing: {range: [0.1, 10], log: true}
