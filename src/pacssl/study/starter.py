"""Write a commented starter config for a user's images.

It is fitted to the number and shape of the images, and never to their content.
"""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path

from pacssl.config.data_settings import DataSettings
from pacssl.data.preparing import Survey, survey
from pacssl.data.readers.detection import list_files, read_images
from pacssl.data.readers.named import KNOWN
from pacssl.models.encoder_settings import EncoderSettings, Preprocessing
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import Record

_MIN_IMAGES = 50

_HEADER = """\
# Run this with: pacssl run THIS_FILE
# A list in place of a value is a grid axis: `seed: [0, 1, 2]` makes three runs.
study: {name}  # results go to results/<study>

datasets:
{datasets}

seed: 0
"""

_BATCH_SIZE = """\
batch_size: {batch_size}  # at most the number of images that train the prior
"""

_LOSS = """\
loss:
  name: vicreg  # or bt, scl, or simclr with its temperature tau
  {weights}

augment:
  crop: true
  flip_probability: 0.5  # set this to 0 if mirroring an image changes its meaning
"""

_NO_LOSS = """\
# To certify a self-supervised loss as well as the classifier, uncomment the next line.
# loss: {name: vicreg}
"""

_FROM_SCRATCH = """\
encoder:
  name: compact  # or small, resnet18, or your own as module:Class
  arguments: {{width: {width}}}  # remove this line if you choose another encoder
  dim: {dim}

prior:  # this stage does nearly all of the learning
  kind: deterministic
  sigma: 0.001
  epochs: {epochs}
  optimizer: muon
  schedule: trapezoid
  learning_rate: {rate}
  weight_decay: 0.2
  # The prior trains on views that are easier and cheaper than the certified ones.
  views: {views}

posterior:
  epochs: 1
  learning_rate: 0.00001

measure:
  # More passes tighten the bounds `certified.*`. With 0, only `holdout.*` and `drawn.*` are made.
  passes: {passes}

sigma: {{mean_views: 2, views: 2, images: 10000}}
"""

_PRETRAINED = """\
encoder:  # of several frozen encoders, the one that does best in validation is certified
{encoders}

measure:
  passes: 0  # skip the bounds on the posterior's average, since a single network is deployed
  fixed_passes: 1
  test_passes: 1
"""

_ADAPTATION = """\
prior:  # this stage trains the encoders that have `frozen: false`
  kind: deterministic
  sigma: 0.0001
  epochs: 3
  learning_rate: 0.00002

posterior:
  epochs: 0

sigma: {mean_views: 1, views: 1}
"""

_FINETUNE = """\
finetune:  # the run certifies this network or the probe, whichever does better in validation
  epochs: {epochs}
  views: {{flip: false}}  # true helps if mirroring an image keeps its class
"""

_CERTIFICATE = """\
certificate:
  delta: {delta}  # the probability that a certificate does not hold
  joint: false  # if true, all claims about a run hold together
"""


def name_dataset(dataset: Record) -> Record:
    """Return the keys of a data set with a `name` made from its path, unless it has one."""
    stem = re.sub(r"[^A-Za-z0-9]+", "-", Path(dataset.get("path", "")).resolve().stem).strip("-")
    name = stem[:40] or "images"
    # A benchmark is not checked for groups and copies, so a folder's name alone must not make one.
    if (benchmark := KNOWN.get(name)) and "path" in dataset:
        settings = validate_as(DataSettings, dataset | {"name": "own"}, "--")
        images = read_images(list_files(settings))
        counts = len(images.classes), *images.pool_sizes()
        if counts != (len(benchmark.classes), benchmark.train, benchmark.test):
            name = f"own-{name}"
    return {"name": name} | dataset


def dataset_for_encoder(dataset: Record, preprocessing: Preprocessing) -> Record:
    """Return a data set's keys, set to store the images at the size from which an encoder crops."""
    keys = dataset | preprocessing.storage(dataset.get("fit"))
    if preprocessing.resized_side:
        keys |= {"size": preprocessing.resized_side, "shrink_only": True}
    if preprocessing.channels:
        keys["channels"] = preprocessing.channels
    return {key: value for key, value in keys.items() if value is not None}


def starter_config(
    datasets: Sequence[Record],
    encoders: Sequence[Record],
    certificate: Record,
    downloads: Path,
    finetune: bool = False,
) -> str:
    """Return the YAML text of a starter config.

    `datasets` holds the keys of the data set: once for each of the pretrained `encoders`, or just
    once if there is none, in which case a built-in encoder is trained. `certificate` holds the
    keys of that block which the user has asked for. With `finetune`, the config has that block.
    """
    default_encoders = _encoders_of(datasets[0], datasets, encoders)
    settings = validate_as(DataSettings, datasets[0])
    settings = settings.for_encoders(validate_as(EncoderSettings, e) for e in default_encoders)
    images = survey(settings, downloads)
    if images.distinct < _MIN_IMAGES:
        raise InputError(
            f"Too little data: {settings.path} has {images.distinct} distinct images, and a "
            f"run needs at least {_MIN_IMAGES}. A useful certificate takes a thousand or more."
        )
    trains = not (encoders and all(encoder["frozen"] for encoder in encoders))
    batch_size = _batch_size(images, 32 if encoders else 250)  # a large model needs small batches

    listed = _dataset_entries(datasets, encoders)
    blocks = [_HEADER.format(name=_yaml(settings.name), datasets=listed)]
    if trains:
        blocks.append(_BATCH_SIZE.format(batch_size=batch_size))
    if not images.classes:
        blocks.append(_LOSS.format(weights="lambda: 10"))
    elif trains:
        blocks.append(_LOSS.format(weights="ratio: sl  # sets lambda = beta × number of classes"))
    else:
        blocks.append(_NO_LOSS)
    if encoders:
        entries = "\n".join(f"  - {_yaml(encoder)}" for encoder in default_encoders)
        blocks.append(_PRETRAINED.format(encoders=entries))
        if trains:
            blocks.append(_ADAPTATION)
    else:
        blocks.append(_from_scratch_blocks(images, batch_size))
    if finetune:
        blocks.append(_FINETUNE.format(epochs=_finetuning_epochs(images, bool(encoders))))
    return "\n".join([*blocks, _certificate_block(certificate)])


def _encoders_of(
    dataset: Record, datasets: Sequence[Record], encoders: Sequence[Record]
) -> list[Record]:
    return [encoder for encoder, keys in zip(encoders, datasets, strict=False) if keys == dataset]


def _dataset_entries(datasets: Sequence[Record], encoders: Sequence[Record]) -> str:
    """Encoders that need the images stored differently get an entry each, with the same splits."""
    first, *others = (keys for index, keys in enumerate(datasets) if keys not in datasets[:index])
    entries = [first]
    for number, keys in enumerate(others, 2):
        defaults = {"encoder": _encoders_of(keys, datasets, encoders)}
        entries.append(keys | {"name": f"{keys['name']}-{number}", "defaults": defaults})
    blocks = ("\n    ".join(f"{k}: {_yaml(v)}" for k, v in entry.items()) for entry in entries)
    return "\n".join(f"  - {block}" for block in blocks)


def _batch_size(images: Survey, limit: int) -> int:
    """Cut the certificate split into as few equal batches as possible, to leave few units over."""
    largest = min(max(images.prior_training // 4, 2), limit)
    units = images.units["certificate"]
    # A single batch is measured whole, however large batch_size is. If labels may yet be added,
    # another size would train the prior again.
    if units <= largest or images.unlabelled:
        return largest
    return max(units // math.ceil(units / largest), 2)


def _from_scratch_blocks(images: Survey, batch_size: int) -> str:
    prior_images, side = images.prior_training, max(images.shape[:2])
    batches = max(images.units["certificate"] // batch_size, 1)
    views = {"min_crop_area": 0.25} | ({"size": side * 3 // 4, "share": 0.9} if side >= 24 else {})
    return _FROM_SCRATCH.format(
        width=16 if images.shape[2] == 1 or prior_images < 500 else 32,
        dim="auto  # twice the number of classes, at most 1024" if len(images.classes) > 32 else 64,
        epochs=min(max(round(200_000 / prior_images), 3), 50),
        rate=round(max(0.004 * math.sqrt(batch_size / 250), 0.001), 4),
        views=_yaml(views),
        passes=min(max(math.ceil(200 / batches), 4), 100),
    )


def _finetuning_epochs(images: Survey, pretrained: bool) -> int:
    views, fewest, most = (2_000, 2, 10) if pretrained else (300_000, 5, 100)
    return min(max(round(views / max(images.sizes["prior"], 1)), fewest), most)


def _certificate_block(asked: Record) -> str:
    values = {key: _yaml(value) for key, value in asked.items()}
    block = _CERTIFICATE.format(delta=values.pop("delta", 0.04))
    return block + "".join(f"  {key}: {value}\n" for key, value in values.items())


def _yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
