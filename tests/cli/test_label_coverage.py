"""With unlabelled images and with requested labels, the commands' bounds miss at most δ.

PACSSL_TEST_REPEATS sets the number of simulated data sets, for a longer run than the suite's.
"""

import csv
import json
import os
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file
from scenes import looks, pixels
from scipy.stats import binom

from pacssl import verify
from pacssl.cli.main import main
from pacssl.data import picking, unlabelled
from pacssl.data.image_table import shares_with

REPEATS = int(os.environ.get("PACSSL_TEST_REPEATS", "2"))
DELTA = 0.02 if REPEATS < 20 else 0.1
ALLOWED = binom.ppf(0.95, REPEATS, DELTA)  # an exact bound misses this often by chance


def count_misses(simulate, repeats, parent):
    """Run `simulate(rng)` in a new folder for each seed, and count the true results."""
    misses = 0
    for seed in range(repeats):
        (parent / str(seed)).mkdir(parents=True)
        with chdir(parent / str(seed)):
            misses += simulate(np.random.default_rng(seed))
    print(f"{parent.name}: {misses} of {repeats} miss at δ = {DELTA}", file=sys.stderr)
    return misses


def certified_bound(*arguments):
    assert main(["certify", *arguments, "--delta", str(DELTA), "--out", "out"]) == 0
    return verify("out/holdout.top1_error.json").bound


@pytest.mark.parametrize("grouped", [False, True])
def test_unlabelled_copies_of_certifying_images(grouped, tmp_path, capsys, monkeypatch):
    """The worst learner is right on whatever it trained on, and guesses on all other images."""

    def misses(rng):
        count = 200
        images, labels = (
            rng.integers(256, size=(count, 8, 8), dtype="u1"),
            rng.integers(2, size=count),
        )
        arrays = {"x": np.r_[images, images[:, :, ::-1]], "y": np.r_[labels, [np.nan] * count]}
        flags = []
        if grouped:  # each mirrored copy lies in another group
            arrays["subject"], flags = np.arange(2 * count), ["--group", "subject"]
        np.savez("data.npz", **arrays)
        capsys.readouterr()
        assert main(["inspect", "data.npz", "--json", *flags]) == 0
        roles = np.array(list(json.loads(capsys.readouterr().out)["roles"].values())).reshape(2, -1)
        predicted = np.where((roles == "prior").any(0), labels, rng.integers(2, size=count))
        rows = np.c_[labels, predicted][roles[0] == "certificate"]
        np.savetxt("table.csv", rows, "%d", ",", header="label,prediction", comments="")
        return certified_bound("table.csv") < 0.5

    assert count_misses(misses, REPEATS, tmp_path / "sound") <= ALLOWED
    ignoring_copies = lambda table, chosen: shares_with(table.units, chosen) & grouped  # noqa: E731
    monkeypatch.setattr(unlabelled, "is_related", ignoring_copies)
    assert count_misses(misses, 1, tmp_path / "unsound") == 1


def test_rounds_of_requested_labels(tmp_path, monkeypatch):
    """A miss in any round counts, since the attempts share δ."""
    encoder = ["--encoder", "torch.nn:Flatten"]

    def draw(rng, count):
        labels = rng.integers(2, size=count)
        return pixels(looks(rng, labels, np.where(rng.random(count) < 0.55, 0, 2))), labels

    def logits(images):
        probe = load_file("out/probe.safetensors")["probe"]
        return images.reshape(len(images), -1) / 255 @ probe[:-1] + probe[-1]

    def misses(rng, rounds=(40, 160)):
        (images, labels), (fresh, truth) = draw(rng, 500), draw(rng, 20_000)
        Path("photos").mkdir()
        for row, image in enumerate(images):
            Image.fromarray(image).save(f"photos/{row}.png")
        missed = False
        for number, count in enumerate(rounds, 1):
            run = ["--run", "out"] if number > 1 else []
            assert main(["label", "photos", "--count", str(count), *encoder, *run]) == 0
            request = Path(f"photos/requested-labels-{number}.csv")
            header, *rows = csv.reader(request.read_text("utf-8-sig").splitlines())
            filled = [[name, labels[int(name[:-4])], *rest] for name, _, *rest in rows]
            with request.open("w", newline="") as file:
                csv.writer(file).writerows([header, *filled])
            bound = certified_bound("photos", *encoder)
            missed |= bool(bound < np.mean(logits(fresh).argmax(1) != truth))
        return missed

    assert count_misses(misses, REPEATS, tmp_path / "sound") <= ALLOWED

    in_hash_order = picking._order_for_certifying

    def most_certain_first(table, *arguments):
        rows, preferred = in_hash_order(table, *arguments)
        if Path("out").exists():
            images = np.array([Image.open(f"photos/{table.names[row]}") for row in rows])
            rows = rows[np.argsort(-np.ptp(logits(images), axis=1))]
        return rows, preferred

    monkeypatch.setattr(picking, "_order_for_certifying", most_certain_first)
    assert count_misses(misses, 1, tmp_path / "unsound") == 1
