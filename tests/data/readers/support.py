"""What the tests of the readers share."""

import json

import numpy as np

from pacssl.config.data_settings import DataSettings
from pacssl.data.readers.detection import list_files, read_images

TREES = ["ash", "elm", "oak"]
TRUTH = {f"leaf ({i:02}).png": TREES[i % 3] for i in range(24)}
NUMBERS = {name: TREES.index(tree) for name, tree in TRUTH.items()}
RELABELLED = TRUTH | {"leaf (00).png": "oak"}
STORAGE, CLASS_FOLDERS, FLAT = "card{half}/{name}", "{tree}/{name}", "my shots/{name}"

PACKED_LABELS = np.arange(24) % 3
PACKED_SPLITS = {"train": slice(20), "test": slice(20, None)}
ANIMALS = ["zebra", "ant", "moth"]


def read(path, **settings):
    return read_images(list_files(DataSettings(name="own", path=str(path), **settings)))


def labels_by_file(path, **settings):
    """Return each image's class by its file name, without the folders."""
    table = read(path, **settings)
    rows = zip(table.names, table.labels, strict=True)
    return {name.rpartition("/")[2]: table.classes[label] for name, label in rows if label >= 0}


def write_leaves(root, pattern, other_files=None):
    """Write the images of TRUTH as empty files, which is all that finding their labels takes."""
    images = [pattern.format(name=x, tree=TRUTH[x], half=i // 12) for i, x in enumerate(TRUTH)]
    for name, content in (dict.fromkeys(images, "") | (other_files or {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content if isinstance(content, str) else json.dumps(content))


def csv(cells, header="file,label", name=str):
    return "\n".join([header, *(f"{name(file)},{cell}" for file, cell in cells.items())])


def assert_holds(dataset, images, classes):
    """Check that a prepared data set has the 24 images that were packed, with their labels."""
    assert dataset.classes == classes
    for split, rows in zip((dataset.train, dataset.test), PACKED_SPLITS.values(), strict=True):
        stored = {x.tobytes(): y for x, y in zip(split.images, split.labels, strict=True)}
        packed = zip(images[rows], PACKED_LABELS[rows], strict=True)
        assert stored == {x.tobytes(): y for x, y in packed}
