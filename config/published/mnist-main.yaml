# Paper A's main MNIST experiment, with its encoder and its method. Each pass of the measurement
# draws the weights many times.
study: mnist-main
budget: >-
  Reduced budget: one seed. The prior takes 24 epochs of Muon and the posterior 2 of SGD; the papers
  train each for 100.
threads: 1

datasets:
  - {name: mnist}

encoder: {name: mnist, dim: 256}
loss: {name: vicreg, beta: 1, lambda: 10}
# The learning rate is that of mnist-fast.yaml.
prior:
  kind: probabilistic
  sigma: 0.01
  epochs: 24
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.008
  weight_decay: 0.2
# A decaying learning rate leaves a smaller KL divergence, as mnist-kl.yaml shows.
posterior: {epochs: 2, optimizer: sgd, schedule: cosine, learning_rate: 0.1}

# This makes 2,400 draws of the weights. On 12,000 images, more would hardly tighten the bound.
measure: {passes: 2, units_per_draw: 10, fixed_passes: 1, test_passes: 1}
sigma: {images: 5000, mean_views: 2, views: 1}
