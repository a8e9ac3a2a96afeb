"""A user's own loss: the example of docs/extending.md, and those that would void a certificate."""

import itertools
import math
import sys
import textwrap
from importlib import import_module
from statistics import fmean

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from core_support import blocks, on_sphere

import pacssl
from pacssl import InputError
from pacssl.cli.main import main
from pacssl.evaluation.terms import check_custom_loss
from pacssl.jobs.planning import plan_study
from pacssl.losses.joint_embedding import VICReg
from pacssl.losses.registry import LossSettings, build_loss

EXAMPLE = blocks("extending.md", "python")[0]
INVARIANCE = "2 * self.beta * (1 - pairs.positive)"
NAMED = {"name": "my_loss:Quartic"}


@pytest.fixture
def write(folder):
    """Writes the example, with one piece of it replaced."""

    def edited(old="", new=""):
        assert old in EXAMPLE
        (folder / "my_loss.py").write_text(EXAMPLE.replace(old, new))

    return edited


def test_the_example_is_its_formula(write):
    write()
    quartic, views = import_module("my_loss").Quartic, on_sphere(2, 5, 4)
    pairs = pacssl.Pairs(views.flatten(0, 1))
    images = itertools.permutations(range(5), 2)
    cosines = [x @ y for i, j in images for x in views[:, i] for y in views[:, j]]
    expected = 0.5 * fmean((views[0] - views[1]).square().sum(1))
    expected += 5 * (fmean(c**2 for c in cosines) - 1 / 4)
    expected += 10 * (fmean(c**4 for c in cosines) - 3 / 24)
    assert float(quartic(beta=0.5, dim=4, batch_size=5).value(pairs)) == pytest.approx(expected)
    plain, vicreg = quartic(fourth=0, dim=4, batch_size=5), VICReg(lam=5, dim=4, batch_size=5)
    torch.testing.assert_close(plain.value(pairs), vicreg.value(pairs))


def test_the_example_is_trained_certified_tabulated_and_verified(write, folder, train, images):
    members = textwrap.indent(blocks("extending.md", "py")[0], "    ")
    write("    def constant", f"{members}\n    def constant")
    config = yaml.safe_load(blocks("extending.md", "yaml")[0])
    study = train(folder, images, "table", prior={"epochs": 3, "learning_rate": 0.01}, **config)
    (folder / "my_loss.py").unlink()
    del sys.modules["my_loss"]

    assert main(["verify", str(study)]) == 0
    results = pd.read_csv(study / "results.csv")
    weights = set()
    for run in study.glob("runs/*"):
        values = results[results.run == run.name].set_index("quantity").value
        record = pacssl.load(run, "drawn").certificates["drawn.loss"]
        weights.add(fourth := record.statistics["loss"]["fourth"])
        assert f"quartic loss (β = 1, second = 4, fourth = {fourth:g})" in record.claim
        assert record.statistics["own_loss"]["stated_ranges"]["moments"] == [0, 4 + fourth]
        assert [term["size"] for term in record.statistics["terms"].values()] in ([50, 25], [25])
        assert values["test.drawn.loss"] < values["untrained_test_loss"]
        assert values["test.drawn.loss"] < values["drawn.loss"] == pytest.approx(record.bound)
        assert {"holdout.loss", "certified.loss", "certified.squared_loss"} < set(values.index)
        assert values["empirical_loss"] < values["published.mcdiarmid"]
        assert values["test_supje"] < values["published.transfer"]
        assert values["test.drawn.probe_supje"] < values["drawn.probe_supje"]
        dim, mcdiarmid = record.statistics["dim"], run / "certificates/certified.mcdiarmid.json"
        assert values["certified.supje"] <= values["trivial.supje"] == pytest.approx(2 - 4 / dim)
        assert f"at most {12 + 2 * fourth}/n" in " ".join(pacssl.verify(mcdiarmid).assumptions)
    assert weights == {0, 20} and "my_loss" not in sys.modules
    tables = "".join(path.read_text() for path in (study / "tables").glob("*.md"))
    assert "fourth = 0" in tables and "fourth = 20" in tables


def test_a_frozen_encoder_takes_it_too(write):
    write()
    a, b = on_sphere(2, 3000, 4).numpy()
    np.savez("stored.npz", a=a, b=b)
    assert main(["certify", "stored.npz", "--loss", "my_loss:Quartic", "--beta", "0.5"]) == 0
    # Uniform, unrelated views: both moments are at their least, and E‖a − b‖² = 2.
    assert 1 < pacssl.verify("certificates/holdout.loss.json").bound < 1.2


@pytest.mark.parametrize(
    ("term", "message", "trains"),
    [
        ("pairs.positive", r"invariance is not finite, or out of its range \[0, 4.0\]", False),
        ("(pairs.a - pairs.a.mean(0)).square().sum(1)", "depends on the rest of its batch", False),
        # Only the views of real images are this close without being equal.
        (f"{INVARIANCE} - ((pairs.positive - 0.97).abs() < 0.02) * 1.0", "out of its range", True),
    ],
    ids=["range", "batch statistic", "range on real images"],
)
def test_an_unsound_term_stops_the_study(term, message, trains, write, folder, train, images):
    write(INVARIANCE, term)
    with pytest.raises(InputError, match=message):
        train(folder, images, loss=NAMED)
    assert any(folder.rglob("prior.safetensors")) == trains
    assert not any(folder.rglob("holdout.*.json"))


def test_a_faulty_loss_is_refused_while_the_workflow_plans(write, folder):
    write(INVARIANCE, "pairs.positive")
    with pytest.raises(InputError, match="out of its range"):
        plan_study({"datasets": ["mnist-5k"], "loss": NAMED}, folder / "results" / "study")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("4 * self.beta)", "3.99 * self.beta)", "invariance .* out of its range"),
        ("(0, 4 *", "(0.01, 4 *", "invariance .* out of its range"),
        ("self.second + self.fourth)", "14.9)", "moments .* out of its range"),
        ("(0, self.second", "(1e-2, self.second", "moments .* out of its range"),
        (INVARIANCE, "(1 - pairs.positive).log().abs()", "invariance is not finite"),
        (INVARIANCE, "pairs.positive.softmax(0)", "rest of its batch"),
        (INVARIANCE, f"{INVARIANCE} / pairs.size", "rest of its batch"),
        (INVARIANCE, "pairs.positive.clone().uniform_()", "is random"),
        ("moments.mean((0, 2))", "moments.mean((0, 2, 3))", "moments .* rest of its batch"),
        ("moments.mean((0, 2))", "moments.mean()", r"shape \(r,\) or \(r, r\)"),
        ("pairs.gram", "pairs.grams", r"terms\(\) failed"),
        ('"moments": (', '"other": (', "must name the same terms"),
        ('"moments"', '"zero_one"', "Rename yours"),
        ("4 * self.beta)", f'float("{math.inf}"))', "a finite"),
        ("4 * self.beta)", "0)", "low < high"),
        ("def ranges", "def limits", "must define ranges"),
        ("(pacssl.Loss)", "", "must be a subclass of pacssl.Loss"),
        ("fourth: float", "forth: float", "loss.fourth: unknown key. Did you mean forth"),
        ("ge=0", "le=1", "loss.fourth: must be less than"),
    ],
)
def test_mistakes_are_explained(old, new, message, write):
    write(old, new)
    with pytest.raises(InputError, match=message):
        check_custom_loss(build_loss(LossSettings(**NAMED, fourth=10), dim=8, batch_size=10))
