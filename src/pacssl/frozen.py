"""A frozen encoder is a run with nothing to train: its pilot, measurement and certificates."""

import math
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import torch

from pacssl.augment.augmenter import Augmenter
from pacssl.bounds.certificate import Certificate
from pacssl.bounds.claims import certify
from pacssl.bounds.evidence import Circumstances
from pacssl.data.locate import list_files, read_source
from pacssl.data.prepare import prepare
from pacssl.data.shape import SIDES, choose_shape
from pacssl.data.store import Dataset, open_dataset
from pacssl.errors import InputError
from pacssl.losses.registry import build_loss
from pacssl.measure.measurement import measure_predictor
from pacssl.measure.meter import Meter
from pacssl.measure.outputs import ImageOutputs, Outputs
from pacssl.measure.own_loss import refuse_unsound
from pacssl.measure.pilot import fit_pilot
from pacssl.measure.probe_file import Pilot
from pacssl.models.encoder import frozen_encoder
from pacssl.models.network import Network
from pacssl.models.resolver import Backbone
from pacssl.runtime.tensors import checksum
from pacssl.settings.augment import AugmentSettings
from pacssl.settings.data import DataSettings
from pacssl.settings.stages import CertificateSettings, FrozenSettings
from pacssl.storage import Record

_LARGEST_BATCH = 256


@dataclass(frozen=True)
class FrozenRun:
    fitting: Outputs
    held_out: Outputs
    dim: int
    classes: list[str]
    about: Circumstances
    provenance: Record

    def certify(self, settings: FrozenSettings) -> tuple[dict[str, Certificate], Pilot]:
        loss, units = (
            build_loss(settings.loss, self.dim, settings.batch_size),
            len(self.held_out.units),
        )
        if not settings.loss.built_in:
            refuse_unsound(loss)
        # Equal, even batches leave out at most two units each.
        size = units // math.ceil(units / _LARGEST_BATCH) // 2 * 2
        meter = Meter(loss, size, settings.seed, whole_groups=self.about.population.unit == "group")
        pilot = fit_pilot(meter, self.fitting, self.classes, units, [settings.passes])
        measured = measure_predictor(
            "holdout", settings.loss, meter, pilot, self.held_out, settings.passes
        )
        provenance = self.provenance | {
            "seed": settings.seed,
            "fitting_images": len(self.fitting.units.rows),
            "probe": checksum(pilot.tensors) if pilot.probes else None,
            "versions": {package: version(package) for package in ("pacssl", "torch", "numpy")},
        }
        asked = CertificateSettings(delta=settings.delta)
        issued = certify(
            [measured], self.about, asked, settings.candidates, {"holdout": provenance}
        )
        return {certificate.quantity: certificate for certificate in issued}, pilot


def read_images(settings: DataSettings, backbone: Backbone, folder: Path) -> Dataset:
    """Decode into `folder`. The test split will certify, and the rest fit the pilot."""
    source = read_source(list_files(settings), settings)
    # Small images are stored as they are, and enlarged a batch at a time.
    side = max(choose_shape(source, settings.model_copy(update={"size": None}))[:2])
    fitted = {
        "size": None if side < min(SIDES[-1], backbone.size or 0) else backbone.size,
        "channels": backbone.channels,
        "prior_fraction": 0.5,
        "test_fraction": 0.5 if source.classes else 0.9,
    }
    prepare(settings.model_copy(update=fitted), folder, folder, {})
    return open_dataset(folder)


def run_on_images(
    name: str, backbone: Backbone, dataset: Dataset, augment: AugmentSettings, device: torch.device
) -> FrozenRun:
    manifest, (height, width, channels) = dataset.manifest, dataset.manifest.shape
    mean, std = (
        list(v) * channels if len(v) == 1 else list(v) for v in (backbone.mean, backbone.std)
    )
    if not len(mean) == len(std) == channels:
        raise InputError(
            f"--mean and --std take one value, or one for each of {channels} channels."
        )
    size, weights = (backbone.size or height, backbone.size or width), backbone.checksum()
    encoder = frozen_encoder(name, backbone, (*size, channels))
    network, augmenter = Network(encoder, "float32", device), Augmenter(augment, mean, std, device)
    fitting, held_out = (
        ImageOutputs(network, network.initial, augmenter, split)
        for split in (dataset.train, dataset.test)
    )
    about = Circumstances(
        population=manifest.population,
        views=augment.description,
        frozen=f"The fixed encoder {name}, in evaluation mode and float32, on images of "
        f"{size[0]} × {size[1]} pixels.",
    )
    inputs = {
        "stored_shape": list(manifest.shape),
        "size": list(size),
        "levels": manifest.levels,
        "mean": mean,
        "std": std,
    }
    provenance = {
        "encoder": {"name": name, "weights": weights, **inputs},
        "augment": augment.model_dump(),
        "data_checksum": manifest.checksum,
        "warnings": manifest.warnings + manifest.test_warnings,
    }
    return FrozenRun(fitting, held_out, encoder.settings.dim, manifest.classes, about, provenance)
