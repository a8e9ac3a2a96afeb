"""`pacssl certify` on images, without a network."""

import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from scipy.stats import beta

from pacssl import load, verify
from pacssl.cli.main import main
from pacssl.models.encoder import build_backbone
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.store.output_folder import lock_output_folder
from pacssl.utils.plugins import seed_globally

MODULES = """
import torch
from torch import nn

def normed(track=True):
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8, track_running_stats=track), nn.Dropout()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2))

class Centred(nn.Module):
    def forward(self, images):
        return images - images.mean(0)

class Noisy(nn.Module):
    def forward(self, images):
        return images + torch.randn_like(images)

class Broken(nn.Module):
    def forward(self, images):
        return images / 0

class Scaled(nn.Module):
    def forward(self, images):
        return images / images.std((1, 2, 3), keepdim=True)

class Loaded(nn.Module):
    def __init__(self):
        super().__init__()
        self.factor = nn.Parameter(torch.tensor(float(open("factor.txt").read())))

    def forward(self, images):
        return images.mean((2, 3)) * self.factor + 1

class Pair(nn.Module):
    def forward(self, images):
        return images, images
"""
PIXELS, NORMED = "--encoder torch.nn:Flatten", "--encoder frozen_modules:normed"
COLOURS = '--encoder torch.nn:AdaptiveAvgPool2d --arguments {"output_size":2}'
PROBE = "certificates/probe.safetensors"


@pytest.fixture(autouse=True)
def data(folder, images):
    Path("frozen_modules.py").write_text(MODULES)
    np.savez("images.npz", **images)


def certify(command, out="certificates", status=0):
    assert main(["certify", *command.split(), "--out", out]) == status
    return {path.stem[8:]: verify(path) for path in Path(out).glob("holdout.*.json")}


def test_certifies_a_module_with_fixed_batch_statistics(capsys):
    with seed_globally(5):
        module = build_backbone(EncoderSettings(name="frozen_modules:normed")).module
    torch.save({"state_dict": module.state_dict()}, "w.pt")
    save_file(module.state_dict(), "w.safetensors")
    command = "images.npz --encoder frozen_modules:normed --size 16 --limit 50 --unseen --weights"
    records = certify(f"{command} w.pt")
    assert set(records) > {"loss", "zero_one", "top1_error", "probe_squared_loss"}
    assert "must not have seen these images" in capsys.readouterr().out
    assert records["loss"].n == 50 and "16 × 16" in records["loss"].predictor
    assert records["top1_error"].bound < 0.2
    again = certify(f"{command} w.safetensors")
    assert all(again[name].statistics == record.statistics for name, record in records.items())
    assert set(load("certificates", backbone=module).certificates) == {
        f"holdout.{n}" for n in again
    }


def test_the_probe_and_centres_ignore_the_certificate_images(images):
    def fitted(test, labels):
        x, y = images["images"][:60], images["labels"][:60]
        np.savez("split.npz", x_train=x, y_train=y, x_test=test, y_test=labels)
        centre = certify(f"split.npz {COLOURS}")["loss"].statistics["terms"]["loss_kernel"][
            "centre"
        ]
        return centre, Path(PROBE).read_bytes(), load_file(PROBE)["probe"]

    test, labels = images["images"][60:], images["labels"][60:]
    centre, file, probe = fitted(test, labels)
    assert fitted(255 - test, labels[::-1])[:2] == (centre, file)
    assert fitted(test, ["white", *labels[1:]])[:2] == (centre, file) and probe.shape == (13, 3)
    assert verify("certificates/holdout.top1_error.json").statistics["errors"] == 1
    assert not Path("certificates/holdout.squared_loss.json").exists()


def test_unlabelled_images_leave_no_earlier_top1_record(images, capsys):
    assert "top1_error" in certify(f"images.npz {COLOURS}")
    np.savez("bare.npz", images=images["images"])
    records = certify(f"bare.npz {PIXELS} --no-crop --candidates 2")
    assert set(records) == {"loss", "zero_one"} and records["loss"].n > 96
    assert records["loss"].statistics["candidates"] == 2
    assert "top-1 error is not certified" in capsys.readouterr().out


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def test_an_earlier_result_is_moved_and_other_files_stay(capsys):
    a, b = np.random.default_rng(0).normal(size=(2, 40, 3))
    np.savez("labelled.npz", clean=a, labels=a.argmax(1))
    np.savez("bare.npz", a=a, b=b)
    certify("labelled.npz")
    first = files_in("certificates")
    certify("bare.npz")
    second = files_in("certificates")
    assert {"probe.safetensors", "report.html", "predictions.csv"} < set(first) and len(second) == 3
    Path("certificates/notes.txt").write_text("mine")
    certify("bare.npz --seed 1")
    assert [files_in(f"certificates/earlier/{number}") for number in (1, 2)] == [first, second]
    assert set(files_in("certificates")) == {*second, "notes.txt"}
    assert "certificates/earlier/2" in capsys.readouterr().out

    third = files_in("certificates")
    assert main(["certify", "missing.npz"]) == 1 and files_in("certificates") == third
    assert main(["verify", "certificates"]) == 0
    assert capsys.readouterr().out.count("verified") == 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("probe.safetensors", "pacssl did not write it"),
        ("report.html", "pacssl did not write it"),
        ("predictions.csv", "pacssl did not write it"),
        ("holdout.loss.json", "pacssl did not write it"),
        ("drawn.loss.json", "a trained run's"),
    ],
)
def test_a_foreign_file_is_refused_before_any_work(name, message, capsys):
    Path("certificates").mkdir()
    save_file({"probe": torch.ones(3, 2)}, f"certificates/{name}")
    before = files_in("certificates")
    assert main(["certify", "images.npz", "--encoder", "missing:Encoder"]) == 1
    assert message in capsys.readouterr().err
    assert files_in("certificates") == before and not Path("certificates/earlier").exists()


def test_a_killed_certify_mixes_nothing_and_runs_again(monkeypatch):
    clean = np.random.default_rng(0).normal(size=(40, 3))
    np.savez("rows.npz", clean=clean, labels=clean.argmax(1))
    first, copy = certify("rows.npz"), shutil.copyfile

    def dying(source, target):
        if Path(source).name == "holdout.top1_error.json":
            raise KeyboardInterrupt
        copy(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", dying)
        assert main(["certify", "rows.npz", "--seed", "1"]) == 130
    assert not Path("certificates/holdout.top1_error.json").exists()
    assert certify("rows.npz") == first


def test_a_second_certify_waits_for_the_first():
    np.savez("rows.npz", clean=np.random.default_rng(0).random((40, 3)), labels=np.arange(40) % 2)
    with ThreadPoolExecutor(1) as pool:
        with lock_output_folder(Path("certificates")):
            waiting = pool.submit(main, ["certify", "rows.npz"])
            assert not wait([waiting], timeout=0.5).done and not files_in("certificates")
        assert waiting.result() == 0


def test_a_module_that_loads_its_own_weights_is_built_again_and_must_be_stated_unseen(capsys):
    bounds = []
    for factor in (1, 0):
        Path("factor.txt").write_text(str(factor))
        bounds.append(
            certify("images.npz --encoder frozen_modules:Loaded --unseen")["top1_error"].bound
        )
    assert bounds[0] < 0.2 < 0.5 < bounds[1]
    assert main(["certify", "images.npz", "--encoder", "frozen_modules:Loaded"]) == 1
    assert "--unseen" in capsys.readouterr().err


def test_more_passes_tighten_the_loss_on_the_same_images():
    one, four = (
        certify(f"images.npz {COLOURS} --passes {n}", f"passes-{n}")["loss"] for n in (1, 4)
    )
    assert four.n == one.n and four.bound < one.bound


def test_stored_groups_count_once_by_their_mean():
    """Every group has three rows that any probe gets right, and a fourth with the other label."""
    rng, kinds = np.random.default_rng(0), np.arange(800) // 400
    clean = np.eye(3)[kinds] + 0.01 * rng.normal(size=(800, 3))
    arrays = {
        "clean": clean,
        "labels": kinds ^ (np.arange(800) % 4 == 0),
        "groups": np.arange(800) // 4,
    }
    order = rng.permutation(800)
    np.savez("grouped.npz", **{name: array[order] for name, array in arrays.items()})
    record = certify("grouped.npz")["top1_error"]
    assert record.statistics["tally"]["rows"] == [[1, 0, 4, record.n]] and 75 < record.n < 125
    assert 0.25 < record.bound < 0.3 and "a new group (by `groups`)" in record.claim


def test_stored_embeddings_get_the_exact_binomial_bound_and_keep_their_splits():
    def certifying(count):
        np.savez("stored.npz", clean=clean[:count], labels=labels[:count])
        record = certify("stored.npz")["top1_error"]
        return record, set(pd.read_csv("certificates/predictions.csv")["file"])

    labels = np.tile([3, 7], 150)
    clean = np.eye(8)[labels] + 0.05 * np.random.default_rng(0).normal(size=(300, 8))
    record, rows = certifying(200)
    assert record.n == len(rows) and load_file(PROBE)["probe"].shape == (9, 2)
    assert record.bound == pytest.approx(beta.ppf(1 - 0.8 * 0.04, 1, record.n))
    more, others = certifying(300)
    assert others & {f"row {row}" for row in range(200)} == rows and "removed" not in more.claim
    assert "removed" in certifying(280)[0].claim


def test_repeated_rows_with_random_labels_certify_nothing(capsys):
    rng = np.random.default_rng(0)
    clean, labels = rng.normal(size=(200, 256)).repeat(4, 0), rng.integers(2, size=200).repeat(4)
    np.savez("repeated.npz", clean=clean + 1e-4 * rng.normal(size=clean.shape), labels=labels)
    assert main(["certify", "repeated.npz"]) == 1 and "--copies" in capsys.readouterr().err
    assert certify("repeated.npz --copies group")["top1_error"].bound > 0.45


def test_no_set_covers_a_long_tail_of_classes():
    rng = np.random.default_rng(0)
    common = rng.integers(3, size=400)
    labels = np.where(np.arange(400) % 8, common, 3 + np.arange(400))
    np.savez("tail.npz", clean=np.eye(3)[common] + 0.2 * rng.normal(size=(400, 3)), labels=labels)
    records = certify("tail.npz --coverage 0.95", status=3)
    assert "set_miss" not in records and records["top1_error"].bound > 0.125


def test_a_table_of_predictions_is_certified_whole_and_a_second_one_gets_a_looser_bound():
    def bound(errors):
        predicted = ["b"] * errors + ["a"] * (100 - errors)
        pd.DataFrame({"label": ["a"] * 100, "prediction": predicted}).to_csv(
            "predicted.csv", index=False
        )
        return certify("predicted.csv")["top1_error"].bound

    for errors, share in ((9, 0.8), (7, 0.1), (9, 0.8)):
        assert bound(errors) == pytest.approx(beta.ppf(1 - share * 0.04, errors + 1, 100 - errors))


@pytest.mark.parametrize(
    ("name", "size", "width"),
    [("torchvision/squeezenet1_1", 224, 512), ("timm/test_resnet.r160_in1k", 160, 96)],
)
def test_published_models_lose_their_classifier(name, size, width):
    library, _, model = name.partition("/")
    module = pytest.importorskip(library)
    whole = module.create_model(model) if library == "timm" else module.models.get_model(model)
    torch.save(whole.state_dict(), "w.pt")
    encoder = build_backbone(EncoderSettings(name=name, weights="w.pt"))
    assert encoder.preprocessing.size == size and len(encoder.preprocessing.mean) == 3
    assert torch.equal(next(encoder.module.parameters()), next(whole.parameters()))
    record = certify(f"images.npz --encoder {name} --random-weights --size 32 --limit 8")["loss"]
    assert record.statistics["dim"] == width and "random weights" in record.predictor
    assert record.provenance["encoder"]["mean"] == list(encoder.preprocessing.mean)


def test_a_failed_download_never_falls_back_to_random_weights(monkeypatch, capsys):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", offline)
    assert main(["certify", "images.npz", "--encoder", "torchvision/squeezenet1_1"]) == 1
    assert "--weights" in capsys.readouterr().err


class Copier:
    def __reduce__(self):
        return shutil.copy, ("images.npz", "code-ran")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"images.npz {NORMED}", "has random weights"),
        (f'images.npz {NORMED} --random-weights --arguments {{"track":false}}', "couples"),
        ("images.npz --encoder frozen_modules:Centred", "couples"),
        ("images.npz --encoder frozen_modules:Noisy", "is random"),
        ("images.npz --encoder frozen_modules:Broken", "not finite"),
        ("blank.npz --encoder frozen_modules:Scaled --copies keep", "not finite"),
        ("images.npz --encoder frozen_modules:Pair", "one tensor"),
        (f"images.npz {NORMED} --unseen --weights other.pt", "another architecture"),
        (f"images.npz {NORMED} --unseen --weights code.pt", "more than tensors"),
        (f"images.npz {NORMED} --unseen --weights frozen_modules.py", "damaged"),
        ("images.npz --encoder resnet18", "timm/NAME"),
        ("images.npz --encoder torchvision/resnet19", "no image classifier"),
        (f"images.npz {PIXELS} --mean 0 1", "each of 3 channels"),
        (f"images.npz {PIXELS} --loss bt --lambda 3", "bt has lambda"),
        (f"images.npz {PIXELS} --limit 1", "at least 4"),
        ("images.npz", "name an --encoder"),
        (".", "name an --encoder"),
        (f". {PIXELS} --out .", "another folder"),
        (f"images.npz {NORMED} --weights other.pt", "--unseen"),
        (f"images.npz {PIXELS} --negative pink --sensitivity 0.9", "the classes are"),
        ("plain.npz --loss simclr", "needs two views"),
        ("missing.npz", "does not exist"),
        ("short.npz", "one integer or string"),
        ("short.npz --size 32", "is for images"),
        ("short.npz --group id", "store an array `groups`"),
        ("short.npz --passes 2", "--passes is for images"),
        (f"images.npz {PIXELS} --group id", "no such column"),
    ],
)
def test_refuses(command, message, images, capsys):
    np.savez(
        "blank.npz", **images | {"images": images["images"] * np.uint8([[[[0]]], [[[1]]]] * 60)}
    )
    torch.save({"weight": torch.ones(1)}, "other.pt")
    torch.save({"weight": Copier()}, "code.pt")
    np.savez("short.npz", a=np.eye(9), b=np.eye(9), clean=np.eye(9), labels=np.arange(8))
    np.savez("plain.npz", clean=np.eye(9), labels=np.arange(9))
    assert main(["certify", *command.split()]) == 1
    assert message in capsys.readouterr().err
    assert not Path("code-ran").exists() and not list(Path().glob("certificates/*.json"))
