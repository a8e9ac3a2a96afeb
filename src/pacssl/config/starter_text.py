"""The words of a first config."""

DATA = """\
# Run with: pacssl run THIS_FILE
# A list in place of a value is a grid axis: `seed: [0, 1, 2]` makes three runs.
study: {name}  # results go to results/<study>

datasets:
{datasets}

seed: 0
"""

BATCHES = """\
batch_size: {batch_size}  # the prior split must fill a batch
"""

LOSS = """\
loss:
  name: vicreg  # or bt, scl, or simclr with tau
  {weights}

augment:
  crop: true
  flip_probability: 0.5  # 0 if left and right matter
"""

NO_LOSS = """\
# loss: {name: vicreg}  # to certify a loss on views of the images too, beside the classifier
"""

FROM_SCRATCH = """\
encoder:
  name: compact  # or small, resnet18, or your own as module:Class
  arguments: {{width: {width}}}  # of `compact`; remove with it
  dim: {dim}

prior:  # does nearly all of the learning
  kind: deterministic
  sigma: 0.001
  epochs: {epochs}
  optimizer: muon
  schedule: trapezoid
  learning_rate: {rate}
  weight_decay: 0.2
  views: {views}  # easier and cheaper than the certified ones

posterior:
  epochs: 1
  learning_rate: 0.00001

measure:
  passes: {passes}  # more make `certified.*` tighter; 0 leaves only the fixed networks' bounds

sigma: {{mean_views: 2, views: 2, images: 10000}}
"""

PRETRAINED = """\
encoder:  # of several frozen ones, the best on the trial is certified
{encoders}

measure:
  passes: 0  # of the posterior's average, which no one deploys
  fixed_passes: 1
  test_passes: 1
"""

ADAPTED = """\
prior:  # adapts those with `frozen: false`
  kind: deterministic
  sigma: 0.0001
  epochs: 3
  learning_rate: 0.00002

posterior:
  epochs: 0

sigma: {mean_views: 1, views: 1}
"""

CERTIFICATE = """\
certificate:
  delta: 0.04  # the probability that a certificate fails
  joint: false  # true: all claims about a run hold together
"""
