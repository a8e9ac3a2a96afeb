# CIFAR-10 from scratch on two cores. The aim is holdout.top1_error, so the other stages are short.
study: cifar10-compact
budget: "Reduced budget: the compact encoder, 8 epochs of the prior, no posterior, one pass."
threads: 2

datasets:
  - {name: cifar10}

encoder: {name: compact, dim: 256}
loss: {name: vicreg, beta: 1, lambda: 10}
prior:
  kind: deterministic
  sigma: 0.0001
  epochs: 8
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.004
  weight_decay: 0.2
  views: {min_crop_area: 0.25, size: 24, share: 0.9}
posterior: {epochs: 0}

measure: {passes: 0, fixed_passes: 1, test_passes: 1}
probe: {images: 5000, epochs: 10}
sigma: {images: 2000, mean_views: 1, views: 1}
