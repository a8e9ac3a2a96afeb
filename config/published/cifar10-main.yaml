# Paper A's main CIFAR-10 experiment, trained by its method but with the compact encoder.
study: cifar10-main
budget: >-
  Reduced budget: one seed, and the compact encoder at width 40. The prior takes 24 epochs of Muon,
  mostly on smaller views with milder crops, and the posterior 1 of SGD; the papers train each for 100.
threads: 1

datasets:
  - {name: cifar10}

encoder: {name: compact, dim: 256, arguments: {width: 40}}
loss: {name: vicreg, beta: 1, lambda: 10}
# The prior's weight noise and the posterior's optimiser are those of mnist-main.yaml.
prior:
  kind: probabilistic
  sigma: 0.01
  epochs: 24
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.003
  weight_decay: 0.2
  views: {min_crop_area: 0.2, size: 24, share: 0.9}
posterior: {epochs: 1, optimizer: sgd, schedule: cosine, learning_rate: 0.1}

measure: {passes: 2, units_per_draw: 10, fixed_passes: 1, test_passes: 1}
sigma: {images: 2000, mean_views: 1, views: 1}
