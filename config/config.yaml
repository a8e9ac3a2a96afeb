# The demo: a small version of both papers' MNIST experiments, which needs no download.
# docs/configuration.md lists every key. A list in place of a value is a grid axis.
study: demo
budget: "Demo-sized: 5,000 digits, a small encoder, a few epochs and a reduced sweep."
threads: 1

datasets:
  - {name: mnist-5k, test_fraction: 0.2, prior_fraction: 0.75}

batch_size: 100
encoder: {name: small, dim: 64}
prior: {epochs: 10, learning_rate: 0.003}
posterior: {epochs: 1}

experiments:
  # Paper A, Tables 4 and 5
  - loss: {name: vicreg, beta: [0.1, 0.5, 1], ratio: sl}
    augment: {crop: [true, false]}
  - loss: {name: [scl, bt, vicreg], beta: 1, lambda: 1}
  # Paper B, Tables 4 to 6
  - loss: {name: simclr, tau: [1, 0.7, 0.5, 0.2]}

# Paper A, Figure 1
sweep:
  alphas: [0.1, 1, 10]
  experiments:
    - loss: {name: [vicreg, bt, scl]}

measure: {passes: 30, test_passes: 2}
probe: {epochs: 10}
sigma: {mean_views: 3, views: 3}
