"""What every stage that runs the encoder starts from: device, data, recipe and weights."""

import logging

from torch import Tensor

from pacssl.augment.augmenter import Augmenter
from pacssl.data.store import Split, open_dataset
from pacssl.losses.registry import loss_of
from pacssl.measure.outputs import ImageOutputs
from pacssl.models.encoder import Encoder, build_encoder
from pacssl.models.gaussian import Gaussian
from pacssl.models.network import Network
from pacssl.models.weights import Weights, new_network, normalisation, write_weights
from pacssl.runtime.checkpoint import Checkpoint
from pacssl.runtime.device import claim_device, pick_precision, tune_process
from pacssl.runtime.float32 import set_strict
from pacssl.runtime.seeds import derive
from pacssl.storage import Record
from pacssl.study.agreed_precision import agreed_precision, left_to_hardware
from pacssl.study.archive import weights_of
from pacssl.study.job import Job
from pacssl.study.records import Fitted
from pacssl.study.resumption import checkpoint_key, may_resume

log = logging.getLogger(__name__)


class Workbench:
    def __init__(self, job: Job) -> None:
        tune_process()
        self.job = job
        self.device, self._claim = claim_device(job.machine.device, job.machine.counted)
        self.recipe, self.loss = job.settings.recipe, loss_of(job.settings.recipe)
        self.dataset = open_dataset(job.paths["data"].parent)
        manifest = self.dataset.manifest
        self.recipe.check_fits({"prior": manifest.sizes["prior"]}, manifest.title)
        self.augmenter = Augmenter(
            self.recipe.augment, *normalisation(self.recipe.encoder, manifest), self.device
        )
        path, key = job.output.with_suffix(".checkpoint"), checkpoint_key(job)
        self.checkpoint = Checkpoint(path, key, job.archive.folder, lambda k: may_resume(job, k))
        log.info("Running on %s", self.device)

    def new_network(self) -> Network:
        encoder, device = self._encoder(), self.device
        if not left_to_hardware(encoder.settings):
            return new_network(encoder, device)
        own = pick_precision("auto", device)
        agreed = agreed_precision(self.job.paths["data"].parents[2], own)
        if agreed != own:
            log.warning("Computing in %s like the study's other runs, and not in %s", agreed, own)
        return Network(encoder, pick_precision(agreed, device), device)

    def load(self, stage: str) -> tuple[Network, Gaussian]:
        weights = self.weights(stage)
        network = weights.network(self._encoder(weights.header), self.device)
        # A frozen encoder's width is known only now.
        self.loss = self.loss.model_copy(update={"dim": network.encoder.dim})
        return network, weights.gaussian(network)

    def weights(self, stage: str) -> Weights:
        return Weights.read(weights_of(self.job.paths[stage]), self.job.read(stage, Fitted).weights)

    def outputs(self, network: Network, weights: Gaussian | Tensor, split: Split) -> ImageOutputs:
        return ImageOutputs(network, weights, self.augmenter, split)

    def save(self, network: Network, weights: Gaussian | Tensor) -> str:
        return write_weights(self.job.archive.new_weights, network, weights, self.dataset.manifest)

    def _encoder(self, stored: Record | None = None) -> Encoder:
        seed = derive(self.recipe.seed, "initialisation")
        shape = self.dataset.manifest.shape
        encoder = build_encoder(self.recipe.encoder, shape, seed, stored=stored)
        set_strict()  # all of the user's modules have been imported
        return encoder
