"""`search: halving`, from the plan of its rounds to the certificate of its winner."""

import json
import shutil
from contextlib import chdir
from dataclasses import replace

import numpy as np
import pytest
from core_support import Killed
from miniature import CONFIG, ROOT, Project, stripes, write_images

from pacssl import InputError, load, verify
from pacssl.config.loading import read_config
from pacssl.data.store import open_dataset
from pacssl.report.pages.summary import summarise_study
from pacssl.runner.forecast import outdated_tasks
from pacssl.runner.journal import Journal
from pacssl.runner.work import work_left
from pacssl.stages import encoding
from pacssl.stages.running import run_study, run_tasks
from pacssl.store.records import read_stage_record
from pacssl.store.tensor_files import CheckpointFile
from pacssl.study.study import Study
from pacssl.training.halving import plan_rounds, shorten
from pacssl.training.loop import BaseTrainer

# In order, these learn nothing, diverge, learn, and learn nothing.
RATES = [1e-30, 1e30, 0.01, 1e-29]
HALVING = CONFIG | {
    "search": "halving",
    "prior": {"epochs": 9, "learning_rate": RATES},
    "only": ["certificates"],
    "measure": {"passes": 1, "test_passes": 1},
}


@pytest.fixture
def here(tmp_path):
    with chdir(tmp_path):
        write_images("stripes.npz")
        yield tmp_path


def search(config):
    """Run just the one search of a config, and return the study and the search's record."""
    study = Study(config)
    (task,) = (task for task in study.tasks.values() if task.stage == "search")
    run_tasks(study, study.with_inputs([task]))
    return study, read_stage_record(task.record).content


@pytest.fixture
def steps(monkeypatch):
    """A list that gets an entry for each step of training."""
    taken, descend = [], BaseTrainer.descend
    monkeypatch.setattr(BaseTrainer, "descend", lambda *given: taken.append(descend(*given)))
    return taken


def test_a_third_of_the_candidates_go_on_to_three_times_the_steps():
    rounds = np.array(plan_rounds(48))
    assert rounds == pytest.approx(np.array([[48, 1 / 81], [16, 1 / 27], [6, 1 / 9], [2, 1 / 3]]))
    assert [count for count, _ in plan_rounds(2)] == [2] and not plan_rounds(1)


@pytest.mark.parametrize("epochs", [1, 9, 100])
@pytest.mark.parametrize("share", [1 / 81, 1 / 9, 1 / 3])
def test_a_short_training_takes_its_share_of_the_images(epochs, share):
    short_epochs, images = shorten(epochs, 45_000, 250, share)
    assert short_epochs * images == pytest.approx(share * epochs * 45_000, rel=1e-3)
    assert 250 <= images <= 45_000 and shorten(epochs, 300, 250, share)[1] >= 250


def test_paper_b_takes_a_tenth_of_its_steps_at_most(tmp_path):
    paper = read_config(ROOT / "config" / "paper.yaml")
    paper |= {"experiments": paper["experiments"][2:], "sweep": None}

    def trained(config):
        study = Study(config, tmp_path)
        return sum(work.trained for work in work_left(study, outdated_tasks(study)).values())

    full = trained(paper)
    assert full / 48 < trained(paper | {"search": "halving"}) < full / 10


def test_only_the_winner_trains_in_full_and_it_has_the_whole_delta(here, steps):
    study = Study(HALVING)
    run_study(study)
    (winner,) = study.folder.glob("runs/*")
    assert winner.name == study.runs[2].name and len(list(study.folder.glob("priors/*"))) == 1
    assert verify(winner / "certificates" / "certified.loss.json").delta == 0.04
    assert load(study.folder, "prior-mean").certificates["holdout.top1_error"].delta == 0.04
    (path,) = study.folder.glob("searches/*/search.json")
    first, second = json.loads(path.read_bytes())["rounds"]
    assert (len(first["scores"]), len(second["scores"])) == (4, 2)
    assert first["scores"][study.runs[1].name] is None
    assert "Of 4 candidates, “prior.learning_rate = 0.01”" in summarise_study(study.folder)
    assert not outdated_tasks(Study(HALVING))

    loser = Study(HALVING)
    with pytest.raises(InputError, match="lost its search"):
        run_tasks(loser, loser.with_inputs([loser.tasks["certificate", loser.runs[0].name]]))

    alone, before = HALVING | {"prior": {"epochs": 9, "learning_rate": 0.01}}, len(steps)
    run_study(Study(alone))
    assert len(steps) == before  # the winner is the run that a config would name outright


@pytest.mark.parametrize(
    "candidates",
    [
        {"prior": {"epochs": 3, "sigma": [0.01, 0.1]}},
        {"posterior": {"epochs": 3, "learning_rate": [0.001, 0.01]}},
        {"finetune": {"epochs": 3, "batch_size": 20, "learning_rate": [0.001, 0.01]}},
        {"loss": {"name": "vicreg", "lambda": [1, 3]}, "search_loss": True},
    ],
    ids=["priors", "posteriors", "finetuning", "losses"],
)
def test_no_score_depends_on_the_certificate_split(here, monkeypatch, candidates):
    images, labels = stripes(400)
    labels[::3] = 0  # so that no classifier is perfect
    np.savez("stripes.npz", images=images, labels=labels)
    config = CONFIG | candidates | {"search": "halving"}
    study, record = search(config)
    assert {run.candidates for run in study.runs} == {1}

    def larger_groups(manifest):
        sizes = manifest.sizes | {"certificate": manifest.sizes["certificate"] + 10}
        return manifest.model_copy(update={"sizes": sizes})

    def search_without(rows):
        def blanked(folder):
            dataset = open_dataset(folder)
            images, labels = dataset.everything.images.copy(), dataset.everything.labels.copy()
            images[rows], labels[rows] = 0, 1
            everything = replace(dataset.everything, images=images, labels=labels)
            return replace(dataset, everything=everything, manifest=larger_groups(dataset.manifest))

        monkeypatch.setattr(encoding, "open_dataset", blanked)
        shutil.rmtree(study.folder / "searches")
        return search(config)[1]

    prior = study.runs[0].data.survey.sizes["prior"]
    assert search_without(slice(prior, None)) == record
    assert search_without(slice(prior - 30, prior)) != record


def test_the_fine_tuning_that_learns_is_the_only_one_to_run(here):
    finetune = {"epochs": 12, "batch_size": 20, "learning_rate": [1e-30, 0.02, 1e-29]}
    study = Study(HALVING | {"prior": {"kind": "random"}, "finetune": finetune})
    run_study(study)
    (winner,) = study.folder.glob("runs/*")
    assert winner.name == study.runs[1].name
    images, labels = stripes(20, seed=1)
    assert load(study.folder).classify(images) == list(map(str, labels))


@pytest.mark.parametrize("saves", [3, 14, 27])  # in a prior, in its posterior, and in a later trial
def test_a_killed_search_resumes_to_the_same_scores(here, monkeypatch, steps, saves):
    config = HALVING | {"prior": {"epochs": 3, "sigma": [0.01, 0.1]}, "posterior": {"epochs": 3}}
    expected, all_steps = search(config | {"study": "whole"})[1], len(steps)
    monkeypatch.setenv("PACSSL_CHECKPOINT_SECONDS", "0")
    save, left = CheckpointFile.save, iter(range(saves, -1, -1))

    def save_and_die(*arguments):
        save(*arguments)
        if next(left, None) == 0:
            raise Killed

    monkeypatch.setattr(CheckpointFile, "save", save_and_die)
    with pytest.raises(Killed):
        search(config)
    config["prior"]["sigma"].reverse()
    assert search(config)[1] == expected and len(steps) == 2 * all_steps


def test_an_edit_outside_the_prior_split_repeats_no_search(here, steps):
    config = HALVING | {"prior": {"epochs": 3, "sigma": [0.01, 0.1]}}
    (study, record), before = search(config), len(steps)
    (folder,) = study.folder.glob("data/*")
    images, labels = stripes(400)
    certifying = (images == open_dataset(folder).certificate.images[0, ..., 0]).all((1, 2))
    np.savez("stripes.npz", images=images, labels=np.where(certifying, (labels + 1) % 3, labels))
    assert certifying.any() and search(config)[1] == record and len(steps) == before


def test_the_winner_is_selected_though_no_bound_ranks_it(here):
    study, _ = search(HALVING)
    partial = Study(HALVING | {"partial": True})
    run_study(partial, until="results")
    runs = json.loads((study.folder / "study.json").read_bytes())["runs"]
    assert [run["selected"] for run in runs] == [False, False, True, False]


def test_a_search_that_cannot_work_names_the_cause(here):
    with pytest.raises(InputError, match="Every candidate's training diverged"):
        search(HALVING | {"prior": {"learning_rate": [1e30, 1e31]}})
    without_prior = {"datasets": [CONFIG["datasets"][0] | {"prior_fraction": 0}]}
    with pytest.raises(InputError, match="validates on the prior split"):
        Study(HALVING | without_prior)


def test_snakemake_trains_the_winners_in_the_same_call(tmp_path):
    project = Project.create(tmp_path)
    config = HALVING | {"seed": [0, 1], "datasets": [CONFIG["datasets"][0] | {"limit": 400}]}
    project.run("--logger", "pacssl", **config)
    runs = json.loads((project.study / "study.json").read_bytes())["runs"]
    finished = [run for run in runs if run["status"] == "complete"]
    assert finished == [run for run in runs if run["selected"]]
    assert [run["recipe"]["prior"]["learning_rate"] for run in finished] == [0.01, 0.01]
    jobs = Journal(project.study).status()
    assert {job.state for job in jobs} == {"done"}
    assert [job.weight > 0 for job in jobs if job.stage == "posterior"] == [True, True]
    assert "Nothing to be done" in project.run(**config)
