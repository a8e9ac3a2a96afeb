# A classifier of MNIST from its labels alone. The recipe was tried only on the prior split, with
# `rehearsal: true`.
study: mnist-finetune
threads: 1

datasets:
  - {name: mnist}

encoder: {name: compact, dim: 64, arguments: {width: 16}}
prior: {kind: random}
finetune:
  epochs: 10
  learning_rate: 0.004
  views: {rotation: 12}
