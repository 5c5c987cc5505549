# Whether a moving average of the weights matters. 0.98 averages about the last tenth of the steps.
settings: {train.tokens: 500_000, model.context: 128}
contenders:
  paper: {objective.recipe: paper}
  paper-averaged: {objective.recipe: paper, train.averaging: 0.98}
  mdlm: {train.learning_rate: 0.04}
  mdlm-averaged: {objective.name: mdlm, train.learning_rate: 0.04, train.averaging: 0.98}
