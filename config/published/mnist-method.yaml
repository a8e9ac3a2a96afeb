# The 13 MNIST runs in the papers' tables, with their encoder and their method: a prior with weight
# noise, and then a posterior trained by SGD.
study: mnist-method
budget: >-
  Reduced budget: one seed and one Monte Carlo pass. The prior takes 3 epochs of Muon and the
  posterior 2 of SGD; the papers train each for 100.
threads: 1

datasets:
  - {name: mnist}

encoder: {name: mnist, dim: 256}
# The learning rate is that of mnist-fast.yaml.
prior:
  kind: probabilistic
  sigma: 0.01
  epochs: 3
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.008
  weight_decay: 0.2
# The lowest of paper B's learning rates.
posterior: {epochs: 2, optimizer: sgd, schedule: constant, learning_rate: 0.1}

experiments:
  # Paper A, Tables 4 to 6
  - loss: {name: vicreg, beta: [0.1, 0.5, 1], ratio: sl}
    augment: {crop: [true, false]}
  - loss: {name: [scl, bt, vicreg], beta: 1, lambda: 1}
  # Paper B, Tables 4 to 6
  - loss: {name: simclr, tau: [1, 0.7, 0.5, 0.2]}
    encoder: {dim: 128}

measure: {passes: 1, units_per_draw: 20, fixed_passes: 1, test_passes: 1}
sigma: {images: 5000, mean_views: 2, views: 1}
