"""Count the work that each planned job has left, as images that pass through its encoder."""

import json
import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from safetensors import SafetensorError, safe_open

from pacssl.evaluation.sample import (
    FOLDS,
    MAX_HEAD_IMAGES,
    MAX_REFERENCE_ROWS,
    MAX_VALIDATION_UNITS,
    count_pilot_images,
)
from pacssl.store.kept import KeptResults
from pacssl.store.layout import STAGES
from pacssl.store.records import StageRecord
from pacssl.study.runs import Run
from pacssl.study.study import Study
from pacssl.study.tasks import Task
from pacssl.training.fit_settings import ShrunkViews
from pacssl.training.halving import plan_rounds, shorten
from pacssl.utils.storage import Record

# Rough seconds on one core, for the work that is done outside the encoder.
_START_SECONDS = 0.3
_DECODE_SECONDS = 2e-4  # for each image
_FIT_SECONDS = 4e-4  # for each image on which a classifier is fitted
_PROBE_SECONDS = 2e-5  # for each image and epoch of the papers' linear probes
_LIGHT_STAGE_SECONDS = {"certificate": 0.6, "figure": 1.5, "ratio_sweep": 1.5, "report": 0.9}


@dataclass(frozen=True)
class Work:
    """The work that one job has left."""

    other: float
    """Seconds spent outside the encoder."""
    trained: float = 0
    """Views that pass forward and backward. A view of reduced size counts by its area."""
    forward: float = 0
    """Views and unaugmented images that only pass forward."""
    draws: float = 0
    """Draws of the weights, beyond the usual one for each batch."""

    def nominal_seconds(self, run: Run | None) -> float:
        """Return the time on one core with the papers' encoders. It serves only to compare jobs."""
        pixels = math.prod(run.data.survey.shape) if run else 0
        return self.other + 5e-7 * pixels * (3 * self.trained + self.forward)


def work_left(study: Study, tasks: Collection[Task]) -> dict[Task, Work]:
    """Return the work of each of these tasks, listed after its inputs.

    A result that the job can reuse from its kept results counts as no work, and neither do the
    training steps in a checkpoint.
    """
    asked = set(tasks)
    work: dict[Task, Work] = {}
    results: dict[Task, StageRecord] = {}  # those that exist, and will be used
    for task in study.in_order(study.tasks.values()):
        if task.up_to_date and task.stored:
            results[task] = task.stored
        elif kept := _reusable_result(task, results):
            results[task] = kept
        if task in asked:
            # A current result is scheduled only if it is forced, and training is never repeated.
            forced = task.up_to_date and not STAGES[task.stage].trains
            reused = task in results and not forced
            work[task] = Work(_START_SECONDS) if reused else _full_work(study, task)
    return work


def _reusable_result(task: Task, results: dict[Task, StageRecord]) -> StageRecord | None:
    """Return the kept result that a job will reuse, given the `results` of earlier jobs."""
    if not STAGES[task.stage].costly or not results.keys() >= set(task.inputs.values()):
        return None
    inputs = {label: results[other] for label, other in task.inputs.items()}
    return KeptResults(task.record).find(task.settings, task.code, inputs)


def _full_work(study: Study, task: Task) -> Work:
    if task.stage == "data":
        survey = next(data.survey for data in study.datasets.values() if data.folder == task.name)
        return Work(_START_SECONDS + _DECODE_SECONDS * sum(survey.sizes.values()))
    if not (task.run and STAGES[task.stage].costly) or task.original:
        return Work(_LIGHT_STAGE_SECONDS.get(task.stage, _START_SECONDS))
    run, survey = task.run, task.run.data.survey
    if task.rule == "encode":
        return Work(_START_SECONDS, forward=sum(survey.sizes.values()) if survey.classes else 0)
    if task.stage == "search":
        return _search_work(task, run)
    if task.stage == "finetune":
        return _finetuning_work(task, run)
    if task.stage in ("validation", "winner"):
        return _classifying_work(task.stage, run)
    if run.classifier_alone:
        return Work(_START_SECONDS + _FIT_SECONDS * survey.sizes["prior"])
    if task.trains:
        return _training_work(task, run)
    if task.stage == "pilot":
        return _pilot_work(run)
    if task.stage in ("probe", "sigma"):
        return _downstream_work(task.stage, task.settings[task.stage], run)
    return _measuring_work(task.stage, task.settings, run)


def _training_work(task: Task, run: Run) -> Work:
    recipe, survey, prior = run.recipe, run.data.survey, run.recipe.prior
    views = prior.views if task.stage == "prior" else ShrunkViews()
    if task.stage == "posterior":
        batches = (survey.prior_training + survey.sizes["certificate"]) // recipe.batch_size
        steps = batches * recipe.posterior.epochs
    else:
        batches = survey.prior_training // recipe.batch_size
        steps = 0 if prior.kind == "random" else batches * prior.epochs
    return Work(_START_SECONDS, trained=2 * recipe.batch_size * _steps_left(task, steps, views))


def _finetuning_work(task: Task, run: Run) -> Work:
    assert run.recipe.finetune
    settings, images = run.recipe.finetune, run.data.survey.sizes["prior"] - _validation_images(run)
    batch_size = min(settings.batch_size, images)
    steps = _steps_left(task, images // batch_size * settings.epochs, settings.views)
    for_head = min(images, MAX_HEAD_IMAGES) if run.recipe.has_learnt_features else 0
    return Work(_START_SECONDS, trained=batch_size * steps, forward=for_head)


def _search_work(task: Task, run: Run) -> Work:
    """The work of all short trainings, if the other candidates cost as much as this one."""
    recipe, survey, by_error = run.recipe, run.data.survey, task.settings["by_error"]
    pairs = survey.prior_training - min(survey.prior_training // FOLDS, MAX_VALIDATION_UNITS)
    trainings = []  # the epochs, images, batch size, and views of an image
    if recipe.trains_prior and "prior" not in task.inputs:
        trainings.append((recipe.prior.epochs, pairs, recipe.batch_size, 2))
    if finetune := recipe.finetune:
        images = survey.sizes["prior"] - _validation_images(run)
        trainings.append((finetune.epochs, images, finetune.batch_size, 1))
    elif not by_error:
        trainings.append((recipe.posterior.epochs, pairs, recipe.batch_size, 2))
    rounds = plan_rounds(len(task.settings["recipes"]))
    shares = [share for count, share in rounds for _ in range(count)][_steps_in_checkpoint(task) :]
    trained = sum(
        views * math.prod(shorten(epochs, images, batch_size, share))
        for share in shares
        for epochs, images, batch_size, views in trainings
    )
    forward = 2 * _validation_images(run) * len(shares)
    return Work(_START_SECONDS * (1 + len(shares)), trained=trained, forward=forward)


def _classifying_work(stage: str, run: Run) -> Work:
    """The work of `validation` or of `winner`, if the fine-tuned network wins."""
    assert run.recipe.finetune
    sizes, passes = run.data.survey.sizes, 2 if run.recipe.finetune.mirror_average else 1
    if stage == "winner":
        return Work(_START_SECONDS, forward=passes * (sizes["certificate"] + sizes["test"]))
    _, fitted = count_pilot_images(sizes["prior"], labelled=True)
    forward = passes * min(_validation_images(run) + MAX_REFERENCE_ROWS, sizes["prior"])
    forward += 0 if run.recipe.encoder.frozen else fitted
    return Work(_START_SECONDS + _FIT_SECONDS * fitted, forward=forward)


def _validation_images(run: Run) -> int:
    return min(run.data.survey.sizes["prior"] // FOLDS, MAX_VALIDATION_UNITS)


def _steps_left(task: Task, steps: int, views: ShrunkViews) -> float:
    """Count the steps that no checkpoint holds. A step on shrunk views counts by their area."""
    assert task.run
    done = min(_steps_in_checkpoint(task), steps)
    area = min(views.size / max(task.run.data.survey.shape[:2]), 1) ** 2 if views.size else 1
    return steps - done - (1 - area) * max(round(views.share * steps) - done, 0)


def _steps_in_checkpoint(task: Task) -> int:
    if task.checkpoint.exists() and all(other.up_to_date for other in task.inputs.values()):
        with suppress(OSError, SafetensorError, ValueError, LookupError, TypeError):
            with safe_open(task.checkpoint, "np") as file:
                header = json.loads(file.metadata()["pacssl"])
            if task.resumes(header["key"]):
                return header["done"]
    return 0


def _pilot_work(run: Run) -> Work:
    survey = run.data.survey
    views, images = count_pilot_images(survey.sizes["prior"], bool(survey.classes))
    # A frozen encoder's features of the unaugmented images are stored already.
    forward = views if run.recipe.encoder.frozen else views + images
    return Work(_START_SECONDS + _FIT_SECONDS * images, forward=forward)


def _downstream_work(stage: str, settings: Record, run: Run) -> Work:
    sizes = run.data.survey.sizes
    train, test = min(sizes["prior"] + sizes["certificate"], settings["images"]), sizes["test"]
    if stage == "probe":
        fitting = _PROBE_SECONDS * train * settings["epochs"]
        return Work(_START_SECONDS + fitting, forward=train + test)
    views = train * settings["mean_views"] + 2 * test * settings["views"]
    return Work(_START_SECONDS, forward=views + train + test)


def _measuring_work(stage: str, settings: Record, run: Run) -> Work:
    """A pass takes two views of one image of each unit. The probes take unaugmented images too."""
    survey, encoder, batch_size = run.data.survey, run.recipe.encoder, run.recipe.batch_size
    passes, test_passes, draws = settings["passes"], settings["test_passes"], 0
    if stage == "measure":
        if units_per_draw := settings["units_per_draw"]:  # each pass is repeated in small batches
            draws = passes * (survey.units["certificate"] // units_per_draw)
            passes *= 2
        images = survey.sizes["certificate"] * passes + survey.sizes["test"] * test_passes
    else:  # a fixed network needs to see each unaugmented image only once
        images = survey.sizes["certificate"] + survey.sizes["test"]
        test_passes = min(passes, test_passes)
        if stage == "holdout" and not encoder.pretrained:
            test_passes += 1  # for the untrained network
    if encoder.frozen or not survey.classes:  # their features are stored, or there is no probe
        images = 0
    # Only whole batches are measured, unless a split is smaller than one batch.
    units = {split: count - count % batch_size or count for split, count in survey.units.items()}
    views = 2 * (units["certificate"] * passes + units["test"] * test_passes)
    return Work(_START_SECONDS, forward=views + images, draws=draws)
