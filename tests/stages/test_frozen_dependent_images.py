"""`pacssl certify` on images that are no independent draws, against the error on fresh ones."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from safetensors.numpy import load_file

from pacssl import verify
from pacssl.cli.main import main

SHAPE = (10, 10, 3)
pytestmark = pytest.mark.usefixtures("folder")


def certify(command, out="out"):
    """The top-1 record of an encoder whose features are the pixels."""
    arguments = [*command.split(), "--encoder", "torch.nn:Flatten", "--out", out]
    assert main(["certify", *arguments]) == 0
    return verify(f"{out}/holdout.top1_error.json")


def refusal(command, capsys):
    assert main(["certify", *command.split(), "--encoder", "torch.nn:Flatten"]) == 1
    return capsys.readouterr().err


def true_error(images, labels, out="out"):
    probe = load_file(f"{out}/probe.safetensors")["probe"]
    features = images.transpose(0, 3, 1, 2).reshape(len(images), -1) / 255
    return np.mean((features @ probe[:-1] + probe[-1]).argmax(1) != labels)


def coloured(count, seed, strength=100):
    """Noise, whose strongest colour is its class."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=count)
    pixels = rng.integers(150, size=(count, *SHAPE)) + strength * np.eye(3)[labels, None, None]
    return pixels.astype("u1"), labels


def shots(specimens, seed):
    """Three of each specimen. They show which specimen it is, and little of its class."""
    images, labels = (array.repeat(3, 0) for array in coloured(specimens, seed, strength=3))
    return images + np.random.default_rng(seed).integers(100, size=images.shape, dtype="u1"), labels


def save(images, names):
    for pixels, name in zip(images, names, strict=True):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(name)


def test_three_shots_of_each_specimen(capsys):
    (images, labels), fresh = shots(200, 0), shots(3000, 1)
    names = [f"s{row // 3}_{row % 3}.png" for row in range(600)]
    save(images, [f"shots/{name}" for name in names])
    table = {"file": names, "label": labels, "specimen_id": np.arange(600) // 3}
    pd.DataFrame(table).to_csv("shots/labels.csv", index=False)

    assert "--group specimen_id" in refusal("shots", capsys)
    ungrouped = certify("shots --independent", "stated")
    assert ungrouped.bound < true_error(*fresh, "stated") - 0.1

    grouped = certify("shots --group specimen_id")
    assert 75 < grouped.n < 125 and 0 < grouped.bound - true_error(*fresh) < 0.2
    assert "a random image of a new group (by specimen_id)" in grouped.claim


def with_blanks(count, seed):
    images, labels = coloured(count, seed)
    blank = np.random.default_rng([seed, 1]).random(count) < 0.3
    images[blank] = 0
    return images, labels, blank


def test_three_images_in_ten_are_one_blank_frame(capsys):
    images, labels, _ = with_blanks(600, 0)
    np.savez("frames.npz", images=images, labels=labels)
    fresh, truth, _ = with_blanks(9000, 1)

    assert "--copies keep" in refusal("frames.npz", capsys)
    files = certify("frames.npz --copies keep")
    assert "a new image" in files.claim
    assert true_error(fresh, truth) == pytest.approx(0.3 * 2 / 3, abs=0.02)
    assert 0 < files.bound - true_error(fresh, truth) < 0.1


def test_some_images_are_filed_under_two_classes():
    images, labels = coloured(600, 0)
    twice = np.flatnonzero(np.random.default_rng(2).random(600) < 0.3)
    save(images, [f"filed/{label}/{row}.png" for row, label in enumerate(labels)])
    save(images[twice], [f"filed/{(labels[row] + 1) % 3}/{row}.png" for row in twice])
    record = certify("filed --copies group")
    assert "a new distinct image" in record.claim
    # A new image is filed twice with probability 0.3, and then has either label.
    fresh, truth = coloured(9000, 1)
    error = 0.85 * true_error(fresh, truth) + 0.15 * true_error(fresh, (truth + 1) % 3)
    assert 0.149 < error < record.bound < error + 0.1


def test_a_given_test_split_certifies():
    for seed, split in enumerate(["train", "val", "test"]):
        images, labels = coloured(12, seed)
        save(images, [f"given/{split}/{label}/{row}.png" for row, label in enumerate(labels)])
    assert certify("given").n == 12
    assert pd.read_csv("out/predictions.csv")["file"].str.startswith("test/").all()
