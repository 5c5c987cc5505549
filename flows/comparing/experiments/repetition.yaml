# Whether CARD passes AR on a small text that is repeated. Each run's rate falls to zero over its own budget.
settings: {model.layers: 2, model.context: 128}
contenders:
  ar-4: {objective.name: ar, train.epochs: 4}
  paper-4: {objective.recipe: paper, train.epochs: 4}
  ar-11: {objective.name: ar, train.epochs: 11}
  paper-11: {objective.recipe: paper, train.epochs: 11}
  ar-24: {objective.name: ar, train.epochs: 24}
  paper-24: {objective.recipe: paper, train.epochs: 24}
