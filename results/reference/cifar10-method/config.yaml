# The 13 CIFAR-10 runs in the papers' tables, by their method: a prior with weight noise, and then a
# posterior trained by SGD.
study: cifar10-method
budget: >-
  Reduced budget: one seed, the compact encoder at width 16, and one Monte Carlo pass. The prior
  takes 4 epochs of Muon on smaller views with milder crops, and the posterior 1 of SGD; the papers
  train each for 100. The papers' probes are fitted on 20,000 images.
threads: 1

datasets:
  - {name: cifar10}

encoder: {name: compact, dim: 256, arguments: {width: 16}}
# The prior is that of cifar10-fast.yaml with weight noise, and the posterior that of
# mnist-method.yaml.
prior:
  kind: probabilistic
  sigma: 0.01
  epochs: 4
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.004
  weight_decay: 0.2
  views: {min_crop_area: 0.25, size: 24, share: 0.9}
posterior: {epochs: 1, optimizer: sgd, schedule: constant, learning_rate: 0.1}

experiments:
  # Paper A, Tables 2 and 3
  - loss: {name: vicreg, beta: [0.1, 0.5, 1], ratio: sl}
    augment: {crop: [true, false]}
  - loss: {name: [scl, bt, vicreg], beta: 1, lambda: 1}
  # Paper B, Tables 2 and 3
  - loss: {name: simclr, tau: [1, 0.7, 0.5, 0.2]}
    encoder: {dim: 128}

measure: {passes: 1, units_per_draw: 20, fixed_passes: 1, test_passes: 1}
probe: {images: 20000}
sigma: {images: 5000, mean_views: 2, views: 1}
