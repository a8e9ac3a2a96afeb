# cifar10-compact.yaml with a wider encoder, more epochs and a lower rate.
study: flagship-compact
budget: >-
  Reduced budget: the compact encoder at width 48, 26 epochs of the prior, no posterior, one pass.
threads: 1

datasets:
  - {name: cifar10}

encoder: {name: compact, dim: 256, arguments: {width: 48}}
loss: {name: vicreg, beta: 1, lambda: 10}
prior:
  kind: deterministic
  sigma: 0.0001
  epochs: 26
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.003
  weight_decay: 0.2
  views: {min_crop_area: 0.2, size: 24, share: 0.9}
posterior: {epochs: 0}

measure: {passes: 0, fixed_passes: 1, test_passes: 1}
sigma: {images: 2000, mean_views: 1, views: 1}
