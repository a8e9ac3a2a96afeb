# Where the papers' KL divergence comes from: several posteriors are trained from one prior.
study: mnist-kl
budget: >-
  Reduced budget: one seed, the small encoder and one Monte Carlo pass. The prior takes 3 epochs,
  and the posterior at most 1.
threads: 1
only: [certificates]

datasets:
  - {name: mnist}

encoder: {name: small, dim: 256}
loss: {name: vicreg, beta: 1, lambda: 10}
# Of Muon's learning rates 0.004, 0.008, 0.016 and 0.032 and AdamW's 0.003, this gave the most
# accurate probe in a rehearsal on the prior split alone.
prior:
  kind: probabilistic
  sigma: 0.01
  epochs: 3
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.016
  weight_decay: 0.2
posterior: {epochs: 1, optimizer: sgd, schedule: constant}

experiments:
  - posterior: {epochs: 0}
  # A low learning rate, and three of paper B's
  - posterior: {learning_rate: [0.01, 0.1, 0.5, 1.5]}
  # The highest learning rate, decaying to zero
  - posterior: {learning_rate: 1.5, schedule: cosine}

measure: {passes: 1, units_per_draw: 20, fixed_passes: 1, test_passes: 1}
sigma: {images: 2000, mean_views: 1, views: 1}
