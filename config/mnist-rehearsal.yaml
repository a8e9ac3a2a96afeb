# Chooses the small encoder's rate for Muon. All three splits come from the prior split.
study: mnist-rehearsal
budget: "A rehearsal on MNIST's prior split, with the small encoder and 3 epochs."
threads: 1
only: [a6]

datasets:
  - {name: mnist, rehearsal: true}

encoder: {name: small, dim: 256}
loss: {name: vicreg, beta: 1, lambda: 10}
prior: {kind: probabilistic, sigma: 0.01, epochs: 3, schedule: trapezoid}
posterior: {epochs: 0}

experiments:
  - prior: {optimizer: muon, learning_rate: [0.004, 0.008, 0.016, 0.032], weight_decay: 0.2}
  - prior: {optimizer: adamw, learning_rate: 0.003}

probe: {images: 10000}
