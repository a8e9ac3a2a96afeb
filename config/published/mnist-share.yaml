# How the certificates depend on the fraction of the training images that the prior is trained on.
study: mnist-share
budget: >-
  Reduced budget: one seed, the small encoder and one Monte Carlo pass. The prior takes 3 epochs of
  its share, and the posterior 1 of all training images.
threads: 1
only: [certificates]

datasets:
  - {name: mnist, prior_fraction: [0, 0.05, 0.2, 0.8]}

encoder: {name: small, dim: 256}
loss: {name: vicreg, beta: 1, lambda: 10}
prior:
  kind: probabilistic
  sigma: 0.01
  epochs: 3
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.016
  weight_decay: 0.2
posterior: {epochs: 1, optimizer: sgd, schedule: cosine, learning_rate: 0.1}

measure: {passes: 1, units_per_draw: 20, fixed_passes: 1, test_passes: 1}
sigma: {images: 2000, mean_views: 1, views: 1}
