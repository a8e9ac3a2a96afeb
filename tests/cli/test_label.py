"""`pacssl label`: what it picks, and how its table is read back."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from miniature import CONFIG, run_in_process, stripes, watch_training
from PIL import Image
from scipy.special import softmax

from pacssl import verify
from pacssl.cli.main import main
from pacssl.config.data_settings import DataSettings
from pacssl.data.picking import pick_images, read_for_labelling
from pacssl.data.readers.labels.requests import write_request
from pacssl.deploy.deployed import DeployedModel

pytestmark = pytest.mark.usefixtures("folder")
CLASSES = ["ash", "elm", "oak"]


def write_photos(count, name):
    """Save images as `photos/` + name(row, label), and return each one's label by that name."""
    truth = {}
    for row, (pixels, label) in enumerate(zip(*stripes(count), strict=True)):
        file = Path("photos", name(row, CLASSES[label]))
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(file)
        truth[name(row, CLASSES[label])] = CLASSES[label]
    return truth


def in_folders(labelled):
    return lambda row, label: f"{label if row < labelled else 'unlabelled'}/{row}.png"


def fill_in(number, truth, rows=None):
    """Label the first rows of a request, and return the purposes of those by their files."""
    path = Path(f"photos/requested-labels-{number}.csv")
    header, *body = csv.reader(path.read_text("utf-8-sig").splitlines())
    for row in body[:rows]:
        row[1] = truth[row[0].removeprefix("./")]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=";").writerows([header, *body])
    return {row[0].removeprefix("./"): row[2] for row in body[:rows]}


@pytest.fixture
def call(capsys):
    def run(command, *flags, status=0):
        capsys.readouterr()
        assert main([command, "photos", *map(str, flags)]) == status
        output = capsys.readouterr()
        return json.loads(output.out) if "--json" in flags and not status else output.err

    return run


@pytest.mark.parametrize("layout", ["flat", "storage", "folders", "table", "named", "empty table"])
def test_partly_filled_rounds_are_read_back_with_their_purposes(layout, call):
    names = {"folders": in_folders(30), "storage": lambda row, _: f"images/{row}.png"}
    truth = write_photos(100, names.get(layout, lambda row, _: f"{'=+-@é,'[row % 6]}{row}.png"))
    known = 30 if layout in ("folders", "table", "named") else 0
    flags = ["--labels", "mine.csv", "--label-column", "tree"] if layout == "named" else []
    if "table" in layout or flags:
        rows = [(name, truth[name] * (row < known), "park") for row, name in enumerate(truth)]
        with Path("photos/mine.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("file", "tree" if flags else "class", "site"), *rows])

    call("label", "--count", 20, *flags)
    first = Path("photos/requested-labels-1.csv")
    assert not any(line[0] in "=+-@" for line in first.read_text("utf-8-sig").splitlines())
    purposes = fill_in(1, truth, rows=15)
    filled = first.read_bytes()
    call("label", "--count", 20, *flags)
    purposes |= fill_in(2, truth)
    call("label", "--count", 5, *flags)  # left empty
    assert first.read_bytes() == filled and len(purposes) == 35

    for encoder in ([], ["--encoder", "timm/resnet18"]):
        found = call("inspect", "--json", *flags, *encoder)
        assert found["classes"] == CLASSES and sum(found["counts"].values()) == known + 35
        roles = {(purpose, found["roles"][name]) for name, purpose in purposes.items()}
        assert roles == {("certify", "certificate"), ("fit", "prior")}


def test_requested_labels_may_not_contradict_others(call):
    truth = write_photos(40, in_folders(20))
    name = next(name for name in truth if name.startswith("ash"))
    Path("photos/requested-labels-1.csv").write_text(f"file,label\n{name},oak\n")
    assert f"{name} is oak in it, and ash elsewhere" in call("inspect", status=1)


def test_bad_requests_are_refused(call):
    write_photos(40, in_folders(40))
    assert "Every image in photos has a label" in call("label", "--count", 5, status=1)
    assert "at least one" in call("label", "--count", 0, status=1)


def test_certifying_picks_spread_over_the_groups_unless_whole_ones_are_wanted(call):
    write_photos(240, lambda row, _: f"p{row // 8}_{row % 8}.png")

    def group_sizes(count, *flags):
        picks = call("label", "--count", count, "--json", "--group-pattern", r"(p\d+)_", *flags)
        groups = [pick["file"].split("_")[0] for pick in picks if pick["purpose"] == "certify"]
        assert len(picks) == count
        return set(np.unique(groups, return_counts=True)[1].tolist())

    assert group_sizes(10) == {1} and group_sizes(100) == {3}
    assert group_sizes(32, "--whole-groups") == {8}
    assert not list(Path("photos").glob("*.csv"))


def test_lookalikes_with_the_least_margin_do_not_fill_the_list():
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(120, 8, 8))
    images[:60] = images[0] // 2 + np.arange(60)[:, None, None] + rng.integers(20, size=(60, 8, 8))
    np.savez("photos.npz", images=images.astype("u1"))
    settings = DataSettings(name="own", path="photos.npz", copies="keep", purpose="frozen")

    def classifier(pictures):
        margins = [1 - abs(np.corrcoef(x.ravel(), images[0].ravel())[0, 1]) for x in pictures]
        return 0.5 + np.outer(margins, [0.5, -0.5])

    picks = pick_images(read_for_labelling(settings), settings, 20, classifier).picks
    rows = [int(pick.file.split("[")[1][:-1]) for pick in picks if pick.purpose == "fit"]
    assert len(rows) == 10 and rows[0] < 60 and sum(row < 60 for row in rows) == 1


def request_by_margin(count):
    """Request labels by random margins, and return the picks and all true labels."""
    truth = write_photos(240, in_folders(40))
    settings, rng = DataSettings(name="own", path="photos"), np.random.default_rng(0)
    guess = lambda pictures: rng.dirichlet([1, 1], len(list(pictures)))  # noqa: E731
    picks = pick_images(read_for_labelling(settings), settings, count, guess).picks
    write_request(Path("photos"), picks)
    return picks, truth


def test_picks_by_margin_never_certify(call):
    picks, truth = request_by_margin(100)
    fill_in(1, truth)
    found = call("inspect", "--json", "--encoder", "timm/resnet18")
    assert not found["warnings"]
    assert {found["roles"][pick.file] for pick in picks if pick.picked_by == "margin"} == {"prior"}
    regrouped = call("inspect", "--json", "--group-pattern", r"(\d+)\.png")
    assert any("by a model's margin" in warning for warning in regrouped["warnings"])


def test_margins_are_remembered_after_their_images_have_moved(call):
    picks, truth = request_by_margin(20)
    for pick in picks:
        Path("photos", pick.file).rename(Path("photos", truth[pick.file], Path(pick.file).name))
    roles, offered = call("inspect", "--json")["roles"], call("label", "--count", 60, "--json")
    assert not any(roles[pick["file"]] for pick in offered if pick["purpose"] == "certify")


def test_rounds_with_a_trained_encoder(call, monkeypatch):
    truth = write_photos(240, in_folders(40))
    config = CONFIG | {
        "datasets": [{"name": "photos", "path": "photos", "reserve": 0.1}],
        "prior": {"epochs": 1},
        "posterior": {"epochs": 1},
        "measure": {"passes": 0, "fixed_passes": 1, "test_passes": 1},
        "batch_size": 50,  # more than there are labels
        "keep_weights": True,
    }
    trained = watch_training(monkeypatch)

    def run():
        trained.clear()
        study = run_in_process(Path(), config, "certificate", skip=("probe", "sigma"))
        return verify(next(study.glob("runs/*/certificates/holdout.top1_error.json")))

    first, roles = run(), call("inspect", "--json", "--reserve", 0.1)["roles"]
    assert "like the labelled ones" in first.claim

    without_run = call("label", "--count", 20, "--json", "--reserve", 0.1)
    assert "--reserve differs" in call(
        "label", "--count", 1, "--run", ".", "--reserve", 0, status=1
    )
    call("label", "--count", 20, "--run", ".")
    purposes = fill_in(1, truth)
    certifying = [name for name, purpose in purposes.items() if purpose == "certify"]
    assert certifying == [pick["file"] for pick in without_run if pick["purpose"] == "certify"]
    assert len(certifying) == 8 and not any(roles[name] for name in certifying)

    fitting = [Path("photos", name) for name in purposes if name not in certifying]
    others = [Path("photos", name) for name in roles if name.startswith("unlabelled")]
    model = DeployedModel(Path())

    def margins(files):
        logits = model.classify(np.stack([model.decoding.pixels(file) for file in files]))[0]
        return np.diff(np.sort(softmax(logits.astype(float), axis=1)))[:, -1]

    picked, overall = margins(fitting), margins(others)
    assert picked[0] == pytest.approx(picked.min(), abs=1e-6) and np.median(picked) < np.median(
        overall
    )

    second = run()
    assert "prior" not in trained and second.n == first.n + 8
    assert second.evidence.attempt.number == 2 and not second.evidence.attempt.labels_changed

    # Once margins have picked labels, only the reserve is offered, with the run or without it.
    assert "reserve is used up" in call("label", "--count", 100, "--reserve", 0.1)
    offered = fill_in(2, truth)
    assert not any(roles[name] for name, purpose in offered.items() if purpose == "certify")
    Path("photos/requested-labels-2.csv").unlink()

    # The user labels images that the encoder has seen, and some of them come to certify.
    for name in [name for name in truth if roles[name] and name not in purposes][-20:]:
        Path("photos", name).rename(Path("photos", truth[name], Path(name).name))
    assert "Repeat `pacssl run` first" in call("label", "--count", 5, "--run", ".", status=1)
    assert run().n > second.n and "prior" in trained
