"""What a job's work takes on this machine. Jobs that differ in nothing costly are timed once."""

from pathlib import Path

import torch

from pacssl.runtime.device import pick_device, tune_process
from pacssl.settings.recipe import PriorSettings, Recipe, TrainingViews
from pacssl.settings.study import StudySettings
from pacssl.stages.stopwatch import Stopwatch, Trial
from pacssl.storage import digest
from pacssl.study.cost import Costed, Work
from pacssl.study.forecast import Capacity

# In runs of `Stopwatch.interpreter`.
_LIGHT_START, _DECODING = 50, 0.05
# The pilot's regressions: how many, and how many steps over all rows they amount to.
_REGRESSIONS, _ITERATIONS = 6, 60
# Vectors of float32 that a stage stores.
_VECTORS = {"prior": 2, "posterior": 2, "drawn": 1}
_PILOT_PROBES = 12


class Pricing:
    def __init__(self, study: StudySettings, cores: int, scratch: Path) -> None:
        tune_process()
        self._device = pick_device(study.device)
        self._watch, threads = Stopwatch(scratch, self._device), min(study.threads, cores)
        self._python, self._steps = self._watch.interpreter(), dict[str, float]()
        self._trials: dict[str, Trial] = {}
        name, at_once, crowding = "cpu", cores // threads, 1.0
        if self._device.type == "cuda":
            name = torch.cuda.get_device_name(self._device)
            at_once = min(at_once, torch.cuda.device_count())
        elif at_once > 1:  # two logical cores may be one real one
            crowding = min(max(self._product(at_once * threads) / self._product(threads), 1), 2)
        torch.set_num_threads(threads)
        self.capacity = Capacity(
            name, cores, threads, at_once, crowding, _LIGHT_START * self._python
        )

    def __call__(self, cost: Costed) -> tuple[float, float]:
        """Its seconds, and the bytes of its tensors."""
        work, recipe, survey, light = cost.work, cost.recipe, cost.survey, self.capacity.light_start
        if not (recipe and survey):
            return work.seconds(Work(light_starts=light, decoded=_DECODING * self._python)), 0
        key = digest([recipe.encoder.model_dump(), recipe.batch_size, survey.shape, survey.classes])
        if key not in self._trials:
            self._trials[key] = Trial(recipe, survey, self._watch, self._device)
        trial = self._trials[key]
        prices = {
            k: getattr(trial, k) for k in ("views", "clean", "draws", "probed") if vars(work)[k]
        }
        for kind in (kind for kind in ("trained", "shrunk") if vars(work)[kind]):
            settings = _like(recipe, cost.stage, shrunk=kind == "shrunk")
            if (step := f"{key} {settings}") not in self._steps:
                self._steps[step] = trial.trained(settings)
            prices[kind] = self._steps[step]
        start = light + trial.build_seconds
        numbers = _VECTORS.get(cost.stage, 0) * len(trial.network.initial)
        if cost.stage in _VECTORS:
            numbers += sum(tensor.numel() for tensor in trial.network.constants().values())
        if work.fitted:
            start += _REGRESSIONS * trial.regression[0]
            prices["fitted"] = _ITERATIONS * trial.regression[1]
            numbers += _PILOT_PROBES * trial.width * len(survey.classes)
        return work.seconds(Work(starts=start, **prices)), 4 * numbers

    def _product(self, threads: int) -> float:
        """Seconds for a product of matrices that has equal work for each thread."""
        torch.set_num_threads(threads)
        left, right = torch.ones(1024 * threads, 512), torch.ones(512, 512)
        return self._watch.call(lambda: left @ right)


def _like(recipe: Recipe, stage: str, shrunk: bool) -> PriorSettings:
    """A prior's training whose steps cost what this stage's do, and which cannot diverge."""
    return PriorSettings(
        epochs=1,
        learning_rate=1e-6,
        optimizer=getattr(recipe, stage).optimizer,
        kind=recipe.prior.kind if stage == "prior" else "probabilistic",
        views=TrainingViews(size=recipe.prior.views.size if shrunk else None, share=1),
    )
