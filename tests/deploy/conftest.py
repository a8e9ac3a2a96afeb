import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from miniature import ROOT
from PIL import Image

from pacssl.cli.main import main

CLASSES = ("=red", "green", "blue")


def write_photos(folder, count, seed, renamed=0, shade=128):
    """JPEG files, some on their side, whose tint shows their class. A fifth have none."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        tint = shade + 60 * np.eye(3)[number % 3] * bool(number % 5) + rng.normal(0, 4, 3)
        image = Image.fromarray((tint + rng.normal(0, 10, (20, 30, 3))).clip(0, 255).astype("u1"))
        (exif := image.getexif())[0x0112] = 6 if number % 2 else 1
        (home := Path(folder, CLASSES[(number + renamed) % 3])).mkdir(parents=True, exist_ok=True)
        image.save(home / f"{number}.jpg", exif=exif)
    return Path(folder)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), 300, seed=0)


@pytest.fixture
def new_photos():
    return write_photos


@pytest.fixture(scope="session")
def project(tmp_path_factory, photos, train):
    """A study that trained in bfloat16, beside its own copy of the photos."""
    home = tmp_path_factory.mktemp("project")
    shutil.copytree(photos, home / "photos")
    data = {"name": "photos", "path": "photos", "size": 12, "interpolation": "bicubic"}
    train(
        home,
        {},
        datasets=[data | {"prior_fraction": 0.45}],
        batch_size=24,
        encoder={"name": "compact", "dim": 8, "arguments": {"width": 4}, "precision": "bfloat16"},
        certificate={"max_error": 0.1, "coverage": 0.9, "negative": "green", "sensitivity": 0.8},
    )
    return home


@pytest.fixture
def release(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/release-1", tmp_path / "release")


@pytest.fixture
def predict(capsys):
    def run(*arguments):
        capsys.readouterr()
        assert main(["predict", *map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run
