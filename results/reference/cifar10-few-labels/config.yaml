# A classifier of CIFAR-10 from 1,000 labels. Half of them fit the probe and half certify it, and
# every training image that does not certify trains the encoder.
study: cifar10-few-labels
threads: 1
only: [certificates]

datasets:
  - {name: cifar10, label_limit: 1000, prior_fraction: 0.5}

encoder: {name: compact, dim: 256, arguments: {width: 32}}
loss: {name: vicreg, beta: 1, lambda: 10}
# The recipe is that of cifar10-main.yaml, without weight noise.
prior:
  kind: deterministic
  sigma: 0.0001
  epochs: 26
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.003
  weight_decay: 0.2
  views: {min_crop_area: 0.2, size: 24, share: 0.93}
posterior: {epochs: 0}

measure: {passes: 0, fixed_passes: 1, test_passes: 1}
