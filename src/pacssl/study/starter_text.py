"""The words of a first config: its frame, and a recipe for each kind of encoder."""

TEMPLATE = """\
# Run with: pacssl run THIS_FILE
# A list in place of a value is a grid axis: `seed: [0, 1, 2]` makes three runs.
study: {name}  # results go to results/<study>

datasets:
  - {source}
    prior_fraction: {prior_fraction}  # of the training {unit}; the rest certify
    # size: 32  # side that images are resized to

seed: 0
batch_size: {batch_size}  # {limiting}

loss:
  name: vicreg  # or bt, scl, or simclr with tau
  {weights}

augment:
  crop: true
  flip_probability: 0.5  # 0 if left and right matter

{recipe}
certificate:
  delta: 0.04  # the probability that a certificate fails
  joint: false  # true: all claims about a run hold together
"""

RECIPES = {
    "compact": """\
encoder:
  name: compact  # or small, resnet18, or your own as module:Class
  arguments: {{width: {compact_width}}}  # of `compact`; remove with it
  dim: {dim}

prior:  # does nearly all of the learning
  kind: deterministic
  sigma: 0.001
  epochs: {compact_epochs}
  optimizer: muon
  schedule: trapezoid
  learning_rate: {rate}
  weight_decay: 0.2
  views: {views}  # easier and cheaper than the certified ones

posterior:
  epochs: 1
  learning_rate: 0.00001

measure:
  passes: {few_passes}  # more make `certified.*` tighter; 0 leaves only the fixed networks' bounds

sigma: {{mean_views: 2, views: 2, images: 10000}}
""",
    "small": """\
encoder:
  name: small  # or compact, mnist, cifar10, resnet18, or your own as module:Class
  arguments: {{width: {width}}}  # of `small`; remove with it
  dim: {dim}

prior:  # does nearly all of the learning
  epochs: {epochs}
  learning_rate: 0.002
  sigma: 0.01

posterior:
  epochs: 1

measure:
  passes: {passes}  # more make `certified.*` tighter; 0 leaves only the fixed networks' bounds
""",
    "pretrained": """\
encoder:  # several are candidates, and share delta
{encoders}

prior:  # adapts those with `frozen: false`
  kind: deterministic
  sigma: 0.0001
  epochs: 3
  learning_rate: 0.00002

posterior:
  epochs: 0

measure:
  passes: 0  # of the posterior's average, which no one deploys
  fixed_passes: 1
  test_passes: 1

sigma: {{mean_views: 1, views: 1}}
""",
}
