"""Recipes that differ by a constant factor in the loss train once."""

import shutil
from collections import Counter

import pytest
import torch
from miniature import CONFIG, run_in_process, watch_training, write_images
from safetensors.torch import load_file

from pacssl import InputError, load, verify
from pacssl.cli.main import main
from pacssl.stages.running import run_tasks
from pacssl.store import fingerprints
from pacssl.store.layout import weights_of
from pacssl.study import study as planning
from pacssl.study.study import Study


def config(*betas, **more):
    quick = {"prior": {"epochs": 1, "learning_rate": 0.01}, "measure": {"passes": 0}}
    quick["encoder"] = CONFIG["encoder"] | {"precision": "float32"}  # where rounding shows
    return CONFIG | quick | {"loss": {"beta": list(betas), "ratio": "sl"}} | more


def waiting(config):
    tasks = Study(config).tasks.values()
    return Counter(t.rule for t in tasks if t.stage in ("prior", "posterior") and not t.up_to_date)


def stage(config, name):
    return [task for task in Study(config).tasks.values() if task.stage == name]


@pytest.fixture(autouse=True)
def trained(folder, monkeypatch):
    """The stages that have trained."""
    write_images(folder / "stripes.npz", 200)
    return watch_training(monkeypatch)


def train_apart(folder, config, until="posterior"):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planning, "share_trainings", lambda *_: None)
        run_in_process(folder, config, until, skip=("pilot", "holdout"))


@pytest.mark.parametrize("objective", ["classic", "bernstein"])
def test_a_copy_is_what_its_own_training_gives(folder, trained, objective):
    # Adam would hide a factor in the gradient.
    both = config(0.125, 1, training={"optimizer": "sgd"}, posterior={"objective": objective})
    train_apart(folder, both | {"study": "apart"})
    trained.clear()
    run_in_process(folder, both, "posterior", skip=("pilot", "holdout"))
    assert trained == ["prior", "posterior"]
    for name in ("prior", "posterior"):
        (first, copy), (_, own) = stage(both, name), stage(both | {"study": "apart"}, name)
        assert copy.stored.provenance.copied_from == first.name
        assert weights_of(copy.record).samefile(weights_of(first.record))
        torch.testing.assert_close(*(load_file(weights_of(t.record)) for t in (copy, own)))
        assert copy.stored.content["curve"][0] == pytest.approx(own.stored.content["curve"][0])


def test_multiples_of_a_loss_that_is_not_normalised_train_apart(folder):
    only_posterior = config(0.125, 1, posterior={"normalise_loss": False})
    assert waiting(only_posterior) == {"prior": 1, "twin_prior": 1, "posterior": 2}
    both = config(0.125, 1, training={"optimizer": "sgd", "normalise_loss": False})
    assert waiting(both) == {"prior": 2, "posterior": 2}
    run_in_process(folder, both, "posterior", skip=("pilot", "holdout"))
    small, large = (task.stored.content["curve"][-1]["kl"] for task in stage(both, "prior"))
    assert large > 2 * small  # the KL is about the square of the steps' length
    assert not waiting(both)


def test_only_multiples_of_one_loss_are_equivalent_and_each_cell_keeps_its_candidates():
    others = [{"loss": {"beta": 1, "lambda": 4}}, {"loss": "scl"}, {"seed": 1}]
    assert waiting(config(1, experiments=[{}, *others])) == {"prior": 4, "posterior": 4}
    search = config(0.1, 0.5, 1, prior={"sigma": [0.01, 0.1]})
    assert waiting(search) == {"prior": 2, "posterior": 2, "twin_prior": 4, "twin_posterior": 4}
    assert {run.candidates for run in Study(search | {"datasets": ["mnist"]}).runs} == {2}
    sweep = {"alphas": [1, 1 / 7], "experiments": [{"loss": {"beta": [0.1, 1 / 3, 1]}}]}
    assert waiting(config(1, sweep=sweep))["prior"] == 2


def test_equivalent_runs_come_and_go_without_training(folder, trained):
    study = run_in_process(folder, config(0.1), "posterior")
    trained.clear()
    run_in_process(folder, config(1, 0.1), "certificate")
    new, old = (study / "runs" / run.name for run in Study(config(1, 0.1)).runs)
    assert not trained and verify(new / "certificates" / "drawn.loss.json").bound > 5 * (
        verify(old / "certificates" / "drawn.loss.json").bound
    )
    for gone in study.glob("*/*-b0.1-*"):
        shutil.rmtree(gone)
    assert main(["prune", str(study), "--delete"]) == 0
    assert not waiting(config(1))
    assert "drawn.loss" in load(new, "drawn").certificates
    assert waiting(config(0.5, 1)) == {"twin_prior": 1, "twin_posterior": 1}


def test_priors_that_trained_apart_stay_and_their_posteriors_are_their_own(folder):
    train_apart(folder, config(0.1, 1), "prior")
    assert waiting(config(0.1, 1)) == {"posterior": 2}
    assert waiting(config(0.1, 0.5, 1)) == {"twin_prior": 1, "posterior": 2, "twin_posterior": 1}


def test_the_run_with_a_checkpoint_is_the_one_that_trains():
    _, second = stage(config(0.1, 1), "prior")
    second.record.parent.mkdir(parents=True)
    second.record.with_suffix(".checkpoint").touch()
    assert [task.trains for task in stage(config(0.1, 1), "prior")] == [False, True]


def test_a_prior_of_other_images_is_not_taken(folder):
    run_in_process(folder, config(0.1), "prior")
    write_images(folder / "stripes.npz", 210)
    run_in_process(folder, config(0.1), "data")
    plan = Study(config(0.1, 1))
    (copy,) = (task for task in plan.tasks.values() if task.rule == "twin_prior")
    with pytest.raises(InputError, match="no longer the result of this training"):
        run_tasks(plan, [copy])


def test_a_copy_of_kept_weights_names_the_code_that_trained_them(folder, monkeypatch):
    run_in_process(folder, config(0.1), "prior")

    def edited(stage, function, real=fingerprints._fingerprint_function):
        return real(stage, function) | ({"a.py": ""} if function == "train_prior" else {})

    monkeypatch.setattr(fingerprints, "_fingerprint_function", edited)
    run_in_process(folder, config(0.1, 1, keep_weights=True), "prior")
    assert [t.changes for t in stage(config(0.1, 1), "prior")] == [["the code changed in a.py"]] * 2
