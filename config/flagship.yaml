# Paper A's main MNIST cell, with its encoder and its 100 epochs of the prior.
study: flagship
budget: "The posterior trains for 1 epoch instead of 100."

datasets:
  - {name: mnist}

loss: {name: vicreg, beta: 1, lambda: 10}
encoder: {name: mnist, dim: 256}
prior: {epochs: 100, learning_rate: 0.001, sigma: 0.01}
posterior: {epochs: 1}
measure: {passes: 100}
