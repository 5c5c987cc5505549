# The masking window λ, against the branch recipe.
always:
  - {objective.recipe: branch}
search:
  objective.tail_factor: {range: [1, 8], log: true}
