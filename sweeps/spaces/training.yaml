# The masking window λ and the reweighting coefficients p and β, against the branch recipe.
always:
  - {objective.recipe: paper, objective.tail_factor: 1.5, objective.decay: 0.5, objective.smoothing: 1.0}
  - {objective.recipe: branch}
fixed: {objective.recipe: paper}
search:
  objective.tail_factor: {range: [1.0, 8.0], log: true}
  objective.decay: {range: [0.05, 0.95]}
  objective.smoothing: {range: [0.1, 10.0], log: true}
