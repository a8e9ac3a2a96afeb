"""A frozen encoder is a run with nothing to train: its pilot, measurement and certificates."""

import math
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

from pacssl.augment.augmenter import Augmenter
from pacssl.bounds.certificate import Certificate
from pacssl.bounds.claims import certify
from pacssl.bounds.classifier import shortfalls
from pacssl.bounds.evidence import Circumstances
from pacssl.bounds.scores import Predictions
from pacssl.data.locate import list_files, read_source
from pacssl.data.shape import SIDES, choose_shape
from pacssl.data.store import Manifest, open_dataset, read_names
from pacssl.errors import InputError
from pacssl.losses.registry import build_loss
from pacssl.measure.measurement import measure_holdout
from pacssl.measure.meter import Meter
from pacssl.measure.outputs import ImageOutputs, Outputs
from pacssl.measure.own_loss import refuse_unsound
from pacssl.measure.pilot import fit_pilot
from pacssl.measure.probe_file import Pilot
from pacssl.models.network import Network
from pacssl.models.pretrained import Backbone
from pacssl.models.weights import normalisation
from pacssl.runtime.float32 import set_strict, strict
from pacssl.runtime.tensors import checksum
from pacssl.settings.architecture import Preprocessing
from pacssl.settings.augment import AugmentSettings
from pacssl.settings.data import DataSettings
from pacssl.settings.evaluation import FrozenSettings
from pacssl.storage import Record

_LARGEST_BATCH = 256


@dataclass(frozen=True)
class Outcome:
    certificates: dict[str, Certificate]
    pilot: Pilot
    predictions: Predictions | None
    shortfalls: list[str]
    """What was asked and could not be certified."""


@dataclass(frozen=True)
class FrozenRun:
    fitting: Outputs
    held_out: Outputs
    dim: int
    classes: list[str]
    about: Circumstances
    provenance: Record
    names: list[str]
    """Of the certifying rows."""
    images: np.ndarray | None = None
    manifest: Manifest | None = None

    @strict
    def certify(self, settings: FrozenSettings) -> Outcome:
        refuse_unlabelled(settings, self.classes)
        loss, units = (
            build_loss(settings.loss, self.dim, settings.batch_size),
            len(self.held_out.units),
        )
        if not settings.loss.built_in:
            refuse_unsound(loss)
        set_strict()  # the loss's module has been imported
        # Equal, even batches leave out at most two units each.
        size = units // math.ceil(units / _LARGEST_BATCH) // 2 * 2
        meter = Meter(loss, size, settings.seed, whole_groups=self.about.population.unit == "group")
        pilot = fit_pilot(meter, self.fitting, self.classes, units, [settings.passes])
        measured, predictions = measure_holdout(
            settings.loss, meter, pilot, self.held_out, self.images, settings.passes
        )
        provenance = self.provenance | {
            "seed": settings.seed,
            "fitting_images": len(self.fitting.units.rows),
            "probe": checksum(pilot.tensors) if pilot.probes else None,
            "files": self.provenance.get("files", {})
            | ({"pilot": checksum(pilot.tensors)} if pilot.probes else {}),
            "versions": {package: version(package) for package in ("pacssl", "torch", "numpy")},
        }
        about, candidates = self.about, settings.candidates
        issued = certify(
            [measured],
            about,
            settings,
            candidates,
            {"holdout": provenance},
            predictions,
            self.classes,
        )
        unmet = shortfalls(issued, predictions, about, settings) if predictions else []
        return Outcome({record.quantity: record for record in issued}, pilot, predictions, unmet)


def refuse_unlabelled(settings: FrozenSettings, classes: list[str]) -> None:
    if (settings.max_error or settings.coverage) and not classes:
        flag = "--max-error" if settings.max_error else "--coverage"
        raise InputError(f"{flag} needs labels, and this data has none. Add them, or leave it out.")


def stored_like(settings: DataSettings, steps: Preprocessing) -> DataSettings:
    """At the side from which the model crops. Small images are enlarged a batch at a time."""
    source = read_source(list_files(settings), settings)
    side = max(choose_shape(source, settings.model_copy(update={"size": None}))[:2])
    small = side < min(SIDES[-1], steps.resized_side or 0)
    fitted = {"size": None if small else steps.resized_side, "interpolation": steps.interpolation}
    return settings.model_copy(update=fitted | {"channels": steps.channels or settings.channels})


def halved(settings: DataSettings, asked: FrozenSettings) -> DataSettings:
    """The test split will certify, and the rest fit the pilot: little without labels."""
    labelled = read_source(list_files(settings), settings).classes
    refuse_unlabelled(asked, labelled)
    return settings.model_copy(
        update={"prior_fraction": 0.5, "test_fraction": 0.5 if labelled else 0.9}
    )


def run_on_images(
    network: Network, backbone: Backbone, folder: Path, augment: AugmentSettings
) -> FrozenRun:
    """`folder` holds the prepared images."""
    dataset, encoder = open_dataset(folder), network.encoder
    manifest, steps = dataset.manifest, backbone.preprocessing
    augmenter = Augmenter(augment, *normalisation(encoder.settings, manifest), network.device)
    fitting, held_out = (
        ImageOutputs(network, network.initial, augmenter, split)
        for split in (dataset.train, dataset.test)
    )
    frozen = encoder.described(network.precision, manifest.shape)
    about = Circumstances(population=manifest.population, views=augment.description, frozen=frozen)
    inputs = steps.model_dump() | {
        "size": [steps.size or side for side in manifest.shape[:2]],
        "stored_shape": list(manifest.shape),
        "levels": manifest.levels,
    }
    name = encoder.settings.name + " with random weights" * encoder.settings.random_weights
    provenance = {
        "encoder": {
            "name": name,
            "arguments": encoder.settings.arguments,
            "weights": backbone.checksum(),
        }
        | inputs,
        "augment": augment.model_dump(),
        "data_checksum": manifest.checksum,
        "warnings": manifest.warnings + manifest.test_warnings,
    }
    names = read_names(folder, manifest)[len(dataset.train) :]
    return FrozenRun(
        fitting,
        held_out,
        encoder.dim,
        manifest.classes,
        about,
        provenance,
        names,
        dataset.test.images,
        manifest,
    )
