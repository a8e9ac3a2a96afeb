"""`EncoderRun`: the device, data, loss, views and weights of any stage that runs the encoder."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import partial
from pathlib import Path
from typing import Self

from torch import Tensor

from pacssl.augment.augmenter import Augmenter
from pacssl.config.recipe import PriorRecipe, loss_of
from pacssl.data.store import open_dataset
from pacssl.models.encoder import Encoder, Model, build_encoder
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.models.gaussian import GaussianModule
from pacssl.runtime.arithmetic import pick_precision, set_strict
from pacssl.runtime.devices import claim_device, tune_process
from pacssl.runtime.reproducibility import derive_seed
from pacssl.stages.pretraining_checks import check_custom_parts
from pacssl.stages.running import StageContext
from pacssl.store.contents import Fitted
from pacssl.store.kept import KeptResults
from pacssl.store.layout import STAGES, checkpoint_of, stage_of, weights_of
from pacssl.store.records import StageRecord, checkpoint_key, may_resume, read_stage_record
from pacssl.store.tensor_files import CheckpointFile
from pacssl.store.weights_file import Weights, compute_check_values, normalisation, write_weights
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import Record, file_lock, read_record, write_record

log = logging.getLogger(__name__)

PRECISION_FILE = Path(".stamps/precision.json")
"""Where a study notes what `precision: auto` means for all of its runs."""


class EncoderRun:
    """Sets a job up to run a recipe's encoder, and builds, loads and saves its models."""

    def __init__(self, out: StageContext, data: StageRecord, recipe: PriorRecipe) -> None:
        tune_process()
        self.out, self.dataset = out, open_dataset(data.path.parent)
        self.device, self._gpu_lock = claim_device(out.options.device, out.options.gpu_assigned)
        self._set_recipe(recipe)
        self.checkpoint = _checkpoint_file(out)
        log.info("Running on %s", self.device)

    def with_recipe(self, recipe: PriorRecipe) -> Self:
        """Return a copy that runs another recipe, on the same device and data."""
        other = copy(self)
        other._set_recipe(recipe)
        return other

    def _set_recipe(self, recipe: PriorRecipe) -> None:
        self.recipe, self.loss, manifest = recipe, loss_of(recipe), self.dataset.manifest
        # In every stage, since the prior may be a kept one from before the user's code changed.
        check_custom_parts(recipe, manifest, self.out.provenance.code)
        self.normalisation = normalisation(recipe.encoder, manifest)
        self.augmenter = Augmenter(recipe.augment, *self.normalisation, self.device)

    def untrained_encoder(self) -> Encoder:
        """Return the encoder with its initial weights."""
        return self._build().place(self.device, self._training_precision())

    def untrained_prior(self) -> GaussianModule[Encoder]:
        """Return the Gaussian around the initial weights, where the prior's training starts."""
        sigma = self.recipe.prior.sigma
        return self._build().into_gaussian(sigma, self.device, self._training_precision())

    def load_gaussian(
        self, fitted: StageRecord, prior: StageRecord | None = None
    ) -> GaussianModule[Encoder]:
        """Load the distribution that a training stage stored. Its KL needs the `prior`'s record."""
        weights = _read_weights(fitted)
        prior_weights = _read_weights(prior) if prior else None
        return weights.load_gaussian(self._build(weights.header), self.device, prior_weights)

    def load_mean(self, prior: StageRecord) -> Encoder:
        """Load the prior's mean, or a frozen or fine-tuned encoder, in its deployed precision."""
        weights = _read_weights(prior)
        return weights.load_mean(self._build(weights.header), self.device, deployed=True)

    def save(self, model: Model, weights: Tensor | None = None) -> str:
        """Write the stage's weights file as `write_weights` does, and return its checksum."""
        return write_weights(self.out.weights, model, self.dataset.manifest, weights)

    def check_values(self, model: Model, weights: Tensor | None = None) -> list[float] | None:
        """Return the values by which loading recognises a custom module, or None for any other."""
        if not self.recipe.encoder.custom:
            return None
        return compute_check_values(model, self.dataset.manifest.shape, weights)

    def _build(self, stored: Record | None = None) -> Encoder:
        seed = derive_seed(self.recipe.seed, "initialisation")
        shape = self.dataset.manifest.shape
        encoder = build_encoder(self.recipe.encoder, shape, seed, stored=stored)
        set_strict()  # only now, since importing the user's modules may have changed the switches
        # A frozen encoder's width is known only once it is built.
        self.loss = self.loss.model_copy(update={"dim": encoder.dim})
        return encoder

    def _training_precision(self) -> str | None:
        """Return the study's precision if the encoder leaves it to the hardware, and else None."""
        if not self.recipe.encoder.precision_follows_hardware:
            return None
        native = pick_precision("auto", self.device)
        shared = _study_precision(self.out.study, native)
        if shared != native:
            log.warning(
                "Computing in %s like the study's other runs, and not in %s", shared, native
            )
        return shared


def _read_weights(fitted: StageRecord) -> Weights:
    return Weights.read(weights_of(fitted.path), fitted.content_as(Fitted).weights)


def _checkpoint_file(out: StageContext) -> CheckpointFile:
    stage, settings, code = stage_of(out.record), out.provenance.settings, out.provenance.code
    return CheckpointFile(
        checkpoint_of(out.record),
        key=checkpoint_key(stage, settings, code, out.inputs),
        kept=KeptResults(out.record).folder,
        accepts=partial(may_resume, stage, settings, out.required_code, out.inputs),
    )


def _study_precision(study: Path, native: str) -> str:
    """Return what `auto` means in this study, so that its runs agree across machines.

    The first job to ask decides. The file is no input of any stage, so it makes nothing stale.
    """
    path = study / PRECISION_FILE
    with file_lock(path.with_suffix(".lock")):
        if not path.exists():
            write_record(path, "precision", {"precision": next(_prior_precisions(study), native)})
        return read_record(path, "precision")["precision"]


def _prior_precisions(study: Path) -> Iterator[str]:
    """Yield what `auto` meant for each stored prior. An upgraded study has these, but no file."""
    for path in sorted(study.glob(STAGES["prior"].record.format(name="*"))):
        with suppress(InputError):
            prior = read_stage_record(path)
            encoder = validate_as(EncoderSettings, prior.provenance.settings["recipe"]["encoder"])
            if encoder.precision_follows_hardware and (precision := prior.content.get("precision")):
                yield precision
