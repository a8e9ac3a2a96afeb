"""What every stage that runs the encoder starts from: device, data, recipe and weights."""

import logging
from functools import partial

from torch import Tensor

from pacssl.augment.augmenter import Augmenter
from pacssl.config.recipe import PriorRecipe
from pacssl.data.store import Split, open_dataset
from pacssl.evaluation.outputs import ImageOutputs
from pacssl.losses.registry import loss_of
from pacssl.models.encoder import Encoder, build_encoder
from pacssl.models.gaussian import Gaussian
from pacssl.models.network import Network
from pacssl.models.weights import Weights, check_values, new_network, normalisation, write_weights
from pacssl.runtime.checkpoint import Checkpoint
from pacssl.runtime.device import claim_device, pick_precision, tune_process
from pacssl.runtime.float32 import set_strict
from pacssl.runtime.seeds import derive
from pacssl.stages.running import StageContext
from pacssl.stages.vouching import refuse_unvouched_parts
from pacssl.store.contents import Fitted
from pacssl.store.kept import KeptResults
from pacssl.store.layout import checkpoint_of, stage_of, weights_of
from pacssl.store.precision import agreed_precision, left_to_hardware
from pacssl.store.records import StageRecord, checkpoint_key, may_resume
from pacssl.utils.storage import Record

log = logging.getLogger(__name__)


class EncoderRun:
    def __init__(self, out: StageContext, data: StageRecord, recipe: PriorRecipe) -> None:
        tune_process()
        self.out, self.recipe, self.loss = out, recipe, loss_of(recipe)
        self.dataset = open_dataset(data.path.parent)
        manifest = self.dataset.manifest
        refuse_unvouched_parts(recipe, manifest)  # in each stage, since a prior may be a kept one
        self.device, self._claim = claim_device(out.options.device, out.options.gpu_assigned)
        self.augmenter = Augmenter(
            recipe.augment, *normalisation(recipe.encoder, manifest), self.device
        )
        self.checkpoint = _checkpoint(out)
        log.info("Running on %s", self.device)

    def new_network(self) -> Network:
        encoder, device = self._encoder(), self.device
        if not left_to_hardware(encoder.settings):
            return new_network(encoder, device)
        own = pick_precision("auto", device)
        agreed = agreed_precision(self.out.study, own)
        if agreed != own:
            log.warning("Computing in %s like the study's other runs, and not in %s", agreed, own)
        return Network(encoder, pick_precision(agreed, device), device)

    def load(self, fitted: StageRecord, fixed: bool = False) -> tuple[Network, Gaussian]:
        """A `fixed` network computes as it will when it is deployed."""
        weights = weights_in(fitted)
        network = weights.network(self._encoder(weights.header), self.device, fixed=fixed)
        # A frozen encoder's width is known only now.
        self.loss = self.loss.model_copy(update={"dim": network.encoder.dim})
        return network, weights.gaussian(network)

    def outputs(self, network: Network, weights: Gaussian | Tensor, split: Split) -> ImageOutputs:
        return ImageOutputs(network, weights, self.augmenter, split)

    def save(self, network: Network, weights: Gaussian | Tensor) -> str:
        return write_weights(self.out.weights, network, weights, self.dataset.manifest)

    def check_values(self, network: Network, mean: Tensor) -> list[float] | None:
        """By which loading knows a user's module as the one that was measured."""
        own = self.recipe.encoder.own_module
        return check_values(network, mean, self.dataset.manifest.shape) if own else None

    def _encoder(self, stored: Record | None = None) -> Encoder:
        seed = derive(self.recipe.seed, "initialisation")
        shape = self.dataset.manifest.shape
        encoder = build_encoder(self.recipe.encoder, shape, seed, stored=stored)
        set_strict()  # all of the user's modules have been imported
        return encoder


def weights_in(fitted: StageRecord) -> Weights:
    return Weights.read(weights_of(fitted.path), fitted.content_as(Fitted).weights)


def _checkpoint(out: StageContext) -> Checkpoint:
    made = out.provenance
    code = None if out.options.keep_weights else made.code
    accepts = partial(may_resume, stage_of(out.record), made.settings, code, out.inputs)
    key = checkpoint_key(stage_of(out.record), made.settings, made.code, out.inputs)
    return Checkpoint(checkpoint_of(out.record), key, KeptResults(out.record).folder, accepts)
