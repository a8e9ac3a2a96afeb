"""What each planned job has to do, counted in images, and what that costs at given prices."""

import math
from dataclasses import astuple, dataclass
from typing import NamedTuple

from pacssl.data.survey import Survey
from pacssl.measure.pilot_sizes import pilot_images
from pacssl.settings.recipe import Recipe
from pacssl.study.places import STAGES
from pacssl.study.plan import Plan
from pacssl.study.task import Task


@dataclass(frozen=True)
class Work:
    """Amounts of each kind of work; or as prices, the seconds that one of each takes."""

    starts: float = 0
    """Jobs that build an encoder."""
    light_starts: float = 0
    """Those that do not. Drawing figures counts as several."""
    decoded: float = 0
    trained: float = 0
    """Views that go forward and back, with their share of the optimiser's step."""
    shrunk: float = 0
    """Likewise, at `prior.views.size`."""
    views: float = 0
    """Views that go forward only."""
    clean: float = 0
    draws: float = 0
    """Of all the weights, outside training."""
    fitted: float = 0
    """Rows of features that the pilot fits its probes to."""
    probed: float = 0
    """Rows of features in the epochs of the papers' probes."""

    def seconds(self, prices: "Work") -> float:
        return sum(n * price for n, price in zip(astuple(self), astuple(prices), strict=True))


class Costed(NamedTuple):
    work: Work
    stage: str
    survey: Survey | None = None
    recipe: Recipe | None = None
    """Of a job that runs an encoder."""

    @property
    def nominal_seconds(self) -> float:
        """Roughly, for one core and the papers' encoders. Good for comparing, not for promising."""
        if not (self.recipe and self.survey):
            return self.work.seconds(Work(light_starts=0.2, decoded=2e-4))
        view, fit = 5e-7 * math.prod(self.survey.shape), getattr(self.recipe, self.stage, None)
        muon = 3 * view if fit and fit.optimizer == "muon" else 0  # at worst it doubles a step
        side = max(self.survey.shape[:2])
        area = min((self.recipe.prior.views.size or side) / side, 1) ** 2
        training = Work(trained=3 * view + muon, shrunk=3 * view * area + muon)
        reading = Work(1, views=view, clean=view, draws=100 * view, fitted=4e-4, probed=2e-5)
        return self.work.seconds(training) + self.work.seconds(reading)


_LIGHT_STARTS = {"certificate": 2, "tables": 2, "figures": 20, "ratio_sweep": 5, "report": 3}


def costs(plan: Plan) -> dict[Task, Costed]:
    """Of every task from its start, whether or not it is settled."""
    runs = {name: run for run in plan.runs for name in (run.name, run.prior_name)}
    surveys = {data.folder: data.survey for data in plan.datasets.values()}

    def costed(task: Task) -> Costed:
        stage = STAGES[task.stage]
        if task.stage == "data":
            survey = surveys[task.name]
            return Costed(Work(light_starts=2, decoded=sum(survey.sizes.values())), "data", survey)
        if not stage.costly or (stage.trains and not task.trains):
            return Costed(Work(light_starts=_LIGHT_STARTS.get(task.stage, 1)), task.stage)
        recipe, survey = runs[task.name].recipe, runs[task.name].data.survey
        work = (_training if task.trains else _reading)(task, recipe, survey)
        return Costed(work, task.stage, survey, recipe)

    return {task: costed(task) for task in plan.tasks.values()}


def _training(task: Task, recipe: Recipe, survey: Survey) -> Work:
    sizes, batch, prior = survey.sizes, recipe.batch_size, recipe.prior
    if task.stage == "posterior":
        batches = (sizes["prior"] + sizes["certificate"]) // batch
        return Work(starts=1, trained=2 * batch * batches * recipe.posterior.epochs)
    epochs = 0 if recipe.encoder.frozen or prior.kind == "random" else prior.epochs
    views = 2 * batch * (sizes["prior"] // batch) * epochs
    share = prior.views.share if prior.views.size else 0
    return Work(starts=1, trained=views * (1 - share), shrunk=views * share)


def _reading(task: Task, recipe: Recipe, survey: Survey) -> Work:
    """A pass takes two views of one image of each unit, and for the probes, clean images."""
    sizes, units, given, labelled = survey.sizes, survey.units, task.settings, bool(survey.classes)
    if task.stage == "pilot":
        views, clean = pilot_images(sizes["prior"], labelled)
        draws = (views + clean) / (2 * recipe.batch_size)
        return Work(starts=1, views=views, clean=clean, draws=draws, fitted=clean)
    if own := given.get(task.stage):  # `probe` and `sigma` have settings of their own
        train, test = min(sizes["prior"] + sizes["certificate"], own["images"]), sizes["test"]
        if task.stage == "probe":
            return Work(starts=1, clean=train + test, probed=train * own["epochs"])
        views = train * own["mean_views"] + 2 * test * own["views"]
        return Work(starts=1, views=views, clean=train + test)
    passes, test_passes = given["passes"], given["test_passes"]
    units = {split: n - n % recipe.batch_size or n for split, n in units.items()}  # whole batches
    if task.stage == "measure":
        clean = sizes["certificate"] * passes + sizes["test"] * test_passes
    else:  # one network sees each clean image once
        untrained = task.stage == "holdout" and not recipe.encoder.pretrained
        clean, test_passes = (
            sizes["certificate"] + sizes["test"],
            min(passes, test_passes) + untrained,
        )
    views = 2 * (units["certificate"] * passes + units["test"] * test_passes)
    draws = views / (2 * recipe.batch_size) if task.stage == "measure" else 0
    return Work(starts=1, views=views, clean=clean * labelled, draws=draws)
