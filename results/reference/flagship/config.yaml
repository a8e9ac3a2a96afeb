# Paper A's main MNIST cell, with its encoder and its 100 epochs of the prior.
study: flagship
budget: "The prior's means are learnt without noise, and the posterior trains for 1 epoch, not 100."

datasets:
  - {name: mnist}

loss: {name: vicreg, beta: 1, lambda: 10}
encoder: {name: mnist, dim: 256}
# The candidate of flagship-rehearsal.yaml with the lowest loss.
prior: {epochs: 100, kind: deterministic, sigma: 0.001, learning_rate: 0.001}
# A hundredth of sigma, as in the defaults.
posterior: {epochs: 1, learning_rate: 1.0e-5}
measure: {passes: 100}
sigma: {mean_views: 2}
