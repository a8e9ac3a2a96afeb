# CIFAR-10 with 10% of its training labels: a probe on a self-supervised encoder, that encoder
# fine-tuned, and the same network trained on the labels alone.
study: cifar10-labels-10
budget: >-
  Reduced budget: one seed, the compact encoder at width 16, and 6 epochs of self-supervision on
  smaller views with milder crops.
threads: 1
only: [certificates]

datasets:
  - {name: cifar10, label_limit: 5000}

# The self-supervised recipe is that of cifar10-fast.yaml, with more epochs.
encoder: {name: compact, dim: 256, arguments: {width: 16}}
loss: {name: vicreg, beta: 1, lambda: 10}
prior:
  kind: deterministic
  sigma: 0.0001
  epochs: 6
  optimizer: muon
  schedule: trapezoid
  learning_rate: 0.004
  weight_decay: 0.2
  views: {min_crop_area: 0.25, size: 24, share: 0.9}
posterior: {epochs: 0}

experiments:
  - {}
  - prior: {kind: [deterministic, random]}
    finetune:
      epochs: 40
      learning_rate: 0.003
      views: {flip: true, jitter: 0.2}
      mirror_average: true

measure: {passes: 0, fixed_passes: 1, test_passes: 1}
probe: {images: 2000}
sigma: {images: 2000, mean_views: 1, views: 1}
