"""What every stage that runs the encoder starts from: device, data, recipe and weights."""

import logging

from pacssl.augment.augmenter import Augmenter
from pacssl.data.store import open_dataset
from pacssl.models.encoder import Encoder, build_encoder
from pacssl.models.gaussian import Gaussian
from pacssl.models.network import Network
from pacssl.models.weights import Weights, write_weights
from pacssl.runtime.checkpoint import Checkpoint
from pacssl.runtime.device import pick_device, pick_precision, tune_process
from pacssl.runtime.seeds import derive
from pacssl.settings.recipe import Recipe
from pacssl.storage import Record, digest
from pacssl.study.job import Job

log = logging.getLogger(__name__)


class Workbench:
    def __init__(self, job: Job) -> None:
        tune_process()
        self.job, self.device = job, pick_device(job.machine["device"])
        self.recipe = Recipe.model_validate(job.settings["recipe"])
        self.dataset = open_dataset(job.paths["data"].parent)
        manifest = self.dataset.manifest
        self.recipe.check_fits(manifest["sizes"], manifest["title"])
        self.augmenter = Augmenter(
            self.recipe.augment, manifest["mean"], manifest["std"], self.device
        )
        key = digest([job.provenance["stamp"], job.provenance["inputs"]])
        self.checkpoint = Checkpoint(job.output.with_suffix(".checkpoint"), key)
        log.info("Running on %s", self.device)

    def new_network(self) -> Network:
        settings = self.recipe.encoder
        # A user's module may mix in float32 tensors of its own, so it must ask for bfloat16.
        untried = settings.precision == "auto" and not settings.built_in
        precision = "float32" if untried else pick_precision(settings.precision, self.device)
        return Network(self._encoder(), precision, self.device)

    def load(self, stage: str) -> tuple[Network, Gaussian]:
        weights = self.weights(stage)
        network = weights.network(self._encoder(), self.device)
        return network, weights.gaussian(network)

    def weights(self, stage: str) -> Weights:
        path = self.job.paths[stage].with_suffix(".safetensors")
        return Weights.read(path, self.job.inputs[stage]["weights"])

    def save(self, network: Network, gaussian: Gaussian, curve: list[Record]) -> None:
        path = self.job.output.with_suffix(".safetensors")
        checksum = write_weights(path, network, gaussian, self.dataset.manifest)
        self.finish({"weights": checksum, "precision": network.precision, "curve": curve})

    def finish(self, content: Record) -> None:
        self.job.finish(content)
        self.checkpoint.discard()

    def _encoder(self) -> Encoder:
        seed = derive(self.recipe.seed, "initialisation")
        return build_encoder(self.recipe.encoder, self.dataset.manifest["shape"], seed)
