# Where the papers' KL comes from: the main prior of mnist-method.yaml, under several posteriors.
study: mnist-kl
budget: "Reduced budget: one seed, 3 epochs of the prior, at most 1 of the posterior, and one pass."
threads: 1
only: [certificates]

datasets:
  - {name: mnist}

encoder: {name: mnist, dim: 256}
loss: {name: vicreg, beta: 1, lambda: 10}
prior:
  kind: probabilistic
  sigma: 0.01
  epochs: 3
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.008
  weight_decay: 0.2
posterior: {epochs: 1, optimizer: sgd, schedule: constant}

experiments:
  - posterior: {epochs: 0}
  # A low rate, and three of paper B's
  - posterior: {learning_rate: [0.01, 0.1, 0.5, 1.5]}
  # The largest steps, shrinking to zero
  - posterior: {learning_rate: 1.5, schedule: cosine}

measure: {passes: 1, units_per_draw: 20, fixed_passes: 1, test_passes: 1}
sigma: {images: 2000, mean_views: 1, views: 1}
