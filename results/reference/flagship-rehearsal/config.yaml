# Chooses the flagship's recipe. All three splits come from the flagship's prior split.
study: flagship-rehearsal
budget: "A rehearsal on 9,600 images of MNIST's prior split, with 14 epochs."
threads: 1

datasets:
  - {name: mnist, rehearsal: true, limit: 12000}

loss: {name: vicreg, beta: 1, lambda: 10}
encoder: {name: mnist, dim: 256}
prior: {epochs: 14, learning_rate: [0.0005, 0.001]}
posterior: {epochs: 0}
experiments:
  - prior: {kind: probabilistic, sigma: 0.01}
  - prior: {kind: deterministic, sigma: 0.001}

measure: {passes: 2, test_passes: 1}
sigma: {mean_views: 1, views: 1, images: 1000}
