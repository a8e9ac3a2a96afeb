# All of MNIST at a budget for two cores. docs/results.md has the results.
study: mnist-cpu
budget: "Reduced budget: the small encoder; 10 epochs of the prior and 1 of the posterior (4 and 0 in the sweep)."
threads: 1

datasets:
  - {name: mnist}

encoder: {name: small, dim: 256}
prior: {epochs: 10, learning_rate: 0.003}
posterior: {epochs: 1}

experiments:
  # Paper A, Tables 4 and 5
  - loss: {name: vicreg, beta: [0.1, 0.5, 1], ratio: sl}
    augment: {crop: [true, false]}
  - loss: {name: [scl, bt, vicreg], beta: 1, lambda: 1}
  # Paper B, Tables 4 to 6
  - loss: {name: simclr, tau: [1, 0.7, 0.5, 0.2]}
    encoder: {dim: 128}

# Paper A, Figure 1
sweep:
  experiments:
    - loss: {name: [vicreg, bt, scl]}
      prior: {epochs: 4}
      posterior: {epochs: 0}

measure: {passes: 100}
sigma: {mean_views: 2}
