"""The stage that chooses among a cell's candidates by successive halving.

It reads no image of the certificate split, so the choice costs no δ. Each candidate trains briefly
without the validation units, which are the last of the prior split, and is then scored on those.
"""

import logging
import math
from collections.abc import Container
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from scipy.special import log_softmax

from pacssl.config.recipe import Recipe
from pacssl.data.store import Split
from pacssl.evaluation.encoded import EncodedSample, pick_rows
from pacssl.evaluation.finetuned import validation_error
from pacssl.evaluation.pilot import check_finite, probe_logits
from pacssl.evaluation.probe_fitting import fit_logistic, unit_weights
from pacssl.evaluation.sample import MAX_HEAD_IMAGES, Sample, Units, finetuning_images, last_fold
from pacssl.losses.loss import Pairs
from pacssl.models.encoder import Encoder
from pacssl.models.gaussian import GaussianModule
from pacssl.runtime.reproducibility import Checkpoint, stream
from pacssl.runtime.tensors import Tensors
from pacssl.stages.encoding import EncoderRun
from pacssl.stages.finetuning import HEAD_PENALTY, features_of, fit_network, head_of
from pacssl.stages.running import StageContext
from pacssl.stages.training import fit_posterior, fit_prior
from pacssl.store.contents import SearchRecord, SearchRound
from pacssl.store.records import StageRecord
from pacssl.training import objectives
from pacssl.training.fit_settings import OptimizerSettings
from pacssl.training.halving import plan_rounds, shorten
from pacssl.utils.errors import DivergenceError, InputError

log = logging.getLogger(__name__)

Score = tuple[float, float]
"""What a candidate is ranked by, and what breaks a tie. Lower is better."""
_DIVERGED: Score = (math.inf, math.inf)
_Settings = TypeVar("_Settings", bound=OptimizerSettings)


def search_by_halving(
    out: StageContext,
    data: StageRecord,
    recipes: dict[str, Recipe],
    by_error: bool,
    weights_checksums: list[str],
    prior: StageRecord | None = None,
) -> SearchRecord:
    """Choose one of the runs that have these `recipes`, and record every score.

    `prior` is given if they all share it. With `by_error` they are ranked by their top-1 error, and
    otherwise by their posterior's bound on the loss. `weights_checksums` is a setting so that a
    changed file of weights makes the search stale.
    """
    # Sorted, since a checkpoint holds scores by position, and its key ignores the config's order.
    names, plan = sorted(recipes), plan_rounds(len(recipes))
    job = EncoderRun(out, data, recipes[names[0]])
    state = _SearchState(job.checkpoint, trials=sum(count for count, _ in plan))
    rounds, number = [], 0
    for count, share in plan:
        scores = {}
        for name in names[:count]:
            if number == state.finished:
                trial = _Trial(job.with_recipe(recipes[name]), recipes[name], share, state)
                state.finish_trial(trial.score(prior, by_error))
            scores[name] = state.score(number)
            log.info("%s scores %.6g with %.3g of its steps", name, scores[name][0], share)
            number += 1
        names = sorted(scores, key=scores.__getitem__)
        if scores[names[0]] == _DIVERGED:
            raise InputError("Every candidate's training diverged. Lower the learning rates.")
        finite = {name: None if s == _DIVERGED else s[0] for name, s in scores.items()}
        rounds.append(SearchRound(share=share, scores=finite))
    return SearchRecord(winner=names[0], rounds=rounds)


class _SearchState:
    """The scores so far, and the trainings of the present trial, in the job's one checkpoint."""

    def __init__(self, checkpoint: Checkpoint, trials: int) -> None:
        self.checkpoint = checkpoint
        self.tensors = {"scores": torch.zeros(trials, 2, dtype=torch.float64)}
        self.finished = checkpoint.restore(self.tensors)

    def score(self, trial: int) -> Score:
        first, second = self.tensors["scores"][trial].tolist()
        return first, second

    def finish_trial(self, score: Score) -> None:
        self.tensors = {"scores": self.tensors["scores"]}
        self.tensors["scores"][self.finished] = torch.tensor(score, dtype=torch.float64)
        self.finished += 1
        self.save()

    def save(self) -> None:
        self.checkpoint.save(self.tensors, self.finished)


class _TrainingCheckpoint:
    """The `Checkpoint` of one training in a trial. Its tensors join those of the search."""

    def __init__(self, search: _SearchState, name: str) -> None:
        self._search, self._name = search, name
        self._done, self._steps = torch.zeros((), dtype=torch.int64), 0

    @property
    def due(self) -> bool:
        return self._search.checkpoint.due

    def restore(self, state: Tensors, optional: Container[str] = ()) -> int:
        self._steps = len(state["history"])
        own = {f"{self._name}.{key}": t for key, t in (state | {"done": self._done}).items()}
        self._search.tensors |= own
        self._search.checkpoint.restore(own, optional=own)
        return int(self._done)

    def save(self, state: Tensors, done: int) -> None:
        self._done.fill_(done)
        self._search.save()

    def mark_finished(self) -> None:
        """Call this before another training saves the tensors, which are now the final ones."""
        self._done.fill_(self._steps)


@dataclass(frozen=True)
class _Trial:
    """One candidate, trained for a `share` of its steps."""

    job: EncoderRun
    recipe: Recipe
    share: float
    state: _SearchState

    def score(self, shared_prior: StageRecord | None, by_error: bool) -> Score:
        """Train the candidate and score it. One whose training diverges is last."""
        try:
            if not by_error:
                prior = self.job.load_gaussian(shared_prior) if shared_prior else self._prior()
                score = self._loss_bound(self._posterior(prior)), 0.0
            elif shared_prior:
                score = self._errors(self.job.load_mean(shared_prior))
            elif self.recipe.encoder.frozen:
                score = self._errors(self.job.untrained_encoder())
            else:
                score = self._errors(self._prior().mean_module())
        except DivergenceError as error:
            log.info("%s", error)
            return _DIVERGED
        return score if all(map(math.isfinite, score)) else _DIVERGED

    def _shorten(
        self, settings: _Settings, split: Split, batch_size: int
    ) -> tuple[_Settings, Split]:
        """The settings and images of a short training, which leaves out the validation units."""
        images = finetuning_images(Units.of(split.groups))
        epochs, images = shorten(settings.epochs, images, batch_size, self.share)
        return settings.model_copy(update={"epochs": epochs}), split[:images]

    def _prior(self) -> GaussianModule[Encoder]:
        job, whole = self.job, self.job.dataset.prior_training
        settings, split = self._shorten(self.recipe.prior, whole, self.recipe.batch_size)
        prior, checkpoint = job.untrained_prior(), _TrainingCheckpoint(self.state, "prior")
        recipe = self.recipe.model_copy(update={"prior": settings})
        fit_prior(recipe, prior, job.augmenter, split, checkpoint, n=len(whole))
        checkpoint.mark_finished()
        return prior

    def _posterior(self, prior: GaussianModule[Encoder]) -> GaussianModule[Encoder]:
        job, dataset, posterior = self.job, self.job.dataset, prior.posterior()
        whole, batch_size = dataset.prior_training, self.recipe.batch_size
        settings, split = self._shorten(self.recipe.posterior, whole, batch_size)
        recipe = self.recipe.model_copy(update={"posterior": settings})
        checkpoint = _TrainingCheckpoint(self.state, "posterior")
        fit_posterior(recipe, posterior, job.augmenter, dataset, checkpoint, part=split)
        return posterior

    @torch.no_grad()
    def _loss_bound(self, posterior: GaussianModule[Encoder]) -> float:
        """Estimate `certified.loss` by its leading terms, with the validation units' moments."""
        job, loss, split = self.job, self.job.loss, self.job.dataset.prior_training
        sample = Sample.of(split.labels, split.groups)
        encoded = EncodedSample.of_images(sample, split.images, posterior, job.augmenter)
        units, n = last_fold(sample.units), job.dataset.manifest.units["certificate"]
        generator = stream(job.device, self.recipe.seed, "search")
        kl, (low, high) = torch.tensor(posterior.exact_kl(), device=job.device), loss.range
        bounds = []
        for batch in units.batches(min(loss.batch_size, len(units))):
            encoded.redraw(generator)
            pairs = Pairs(encoded.views(pick_rows(batch, generator), generator, 2))
            risk = (loss.value(pairs) - low) / (high - low)
            bounds.append(objectives.bernstein(risk, kl, n, loss=loss, pairs=pairs))
        return float(torch.stack(bounds).mean()) * (high - low)

    def _errors(self, encoder: Encoder) -> Score:
        """The validation error and cross-entropy of the fine-tuned encoder, or else of a probe."""
        job, split, classes = self.job, self.job.dataset.prior, len(self.job.dataset.classes)
        units = Units.of(split.groups)
        if settings := self.recipe.finetune:
            settings, part = self._shorten(settings, split, settings.batch_size)
            network, _ = fit_network(
                self.recipe.model_copy(update={"finetune": settings}),
                encoder,
                job.normalisation,
                part,
                classes,
                encoder.precision,
                _TrainingCheckpoint(self.state, "finetune"),
            )
            encoder = network.module_with(network.mean)
            features, head = features_of(encoder, job.augmenter, split), head_of(encoder)
        else:
            features = features_of(encoder, job.augmenter, split)
            rows = np.arange(min(finetuning_images(units), MAX_HEAD_IMAGES))
            check_finite(fitting := features(rows))
            head = fit_logistic(fitting, split.labels[rows], classes, penalty=HEAD_PENALTY)
        rows = last_fold(units).rows
        logits, labels = probe_logits(head, features(rows)), split.labels[rows]
        losses = -log_softmax(logits, axis=1)[np.arange(len(rows)), labels]
        weights = unit_weights(units, rows)
        return validation_error(logits.argmax(1), labels, weights), float(weights @ losses)
