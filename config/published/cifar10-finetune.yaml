# A classifier of CIFAR-10 from its labels alone.
study: cifar10-finetune
threads: 1

datasets:
  - {name: cifar10, prior_fraction: 0.9}

encoder: {name: compact, dim: 64, arguments: {width: 40}}
prior: {kind: random}
finetune:
  epochs: 38
  batch_size: 256
  learning_rate: 0.004
  weight_decay: 0.3
  views: {flip: true, shift: 0.1, jitter: 0.2, erase: 0.3, size: 24, share: 0.7}
  mirror_average: true
