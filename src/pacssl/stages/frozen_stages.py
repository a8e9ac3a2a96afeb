"""The stages of a frozen encoder and its classifier."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pacssl.config.recipe import PriorRecipe
from pacssl.data.store import open_dataset
from pacssl.evaluation.predictions import Scorer, fit_alone, predictions_of
from pacssl.stages.classifying import has_lost, pilot_in, recorded, save_pilot, save_predictions
from pacssl.stages.frozen import (
    check_origin,
    check_values_of,
    features_of,
    kept_under,
    labelled,
    stored_encoder,
)
from pacssl.stages.running import StageContext
from pacssl.store.behaviour import behaviour_label
from pacssl.store.contents import Fitted, MeasurementRecord
from pacssl.store.kept import link_or_copy
from pacssl.store.layout import weights_of
from pacssl.store.records import StageRecord
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import digest, file_digest, read_record, write_record


def encode_images(
    out: StageContext,
    data: StageRecord,
    recipe: PriorRecipe,
    source_checksum: str,
    weights_checksum: str = "",
) -> Fitted:
    """In place of a prior: store a frozen encoder as it is, and the features of all images.

    The checksums stand for the images with `unseen`, and for `encoder.weights`.
    """
    dataset, encoder, built = open_dataset(data.path.parent), recipe.encoder, None
    check_origin(encoder, dataset)
    seed = recipe.seed if encoder.random_weights else None
    decoding = dataset.manifest.decoding.model_dump(mode="json")
    origin = [weights_checksum, out.provenance.code.get(behaviour_label(encoder.name))]
    record = kept_under(out, encoder, origin, seed, decoding).with_suffix(".json")
    if out.options.recompute or not (fitted := _kept(record)):
        from pacssl.stages.frozen_network import build_frozen_encoder

        fitted, built = build_frozen_encoder(out.options, out.weights, dataset.manifest, recipe)
        if fitted.encoder and (encoder.folder or encoder.named_files):
            fitted.encoder["files"] = digest(origin)  # a new config gives the same tensors
        link_or_copy(out.weights, weights_of(record))
        write_record(
            record, "encoder", {"fitted": fitted.model_dump(), "file": file_digest(out.weights)}
        )
    else:
        link_or_copy(weights_of(record), out.weights)
    if dataset.classes:
        features_of(
            out,
            fitted,
            encoder,
            dataset.everything.images,
            lambda: built or stored_encoder(out, out.weights, fitted, recipe),
        )
    return fitted


def _kept(record: Path) -> Fitted | None:
    with suppress(InputError, OSError):
        stored = read_record(record, "encoder")
        if stored["file"] == file_digest(weights_of(record)):
            return validate_as(Fitted, stored["fitted"])
    return None


def fit_probe(
    out: StageContext, data: StageRecord, prior: StageRecord, recipe: PriorRecipe
) -> Fitted:
    """The pilot of a classifier alone: choose and fit its probe, on the prior split's features."""
    dataset = open_dataset(data.path.parent)
    split = labelled(out, dataset, dataset.prior, prior, recipe)
    return save_pilot(out, fit_alone(split, dataset.classes))


def score_images(
    out: StageContext,
    data: StageRecord,
    prior: StageRecord,
    pilot: StageRecord,
    recipe: PriorRecipe,
    rivals: Sequence[StageRecord] = (),
) -> MeasurementRecord:
    """Classify the certificate split, unless another encoder did better in validation."""
    if has_lost(pilot, rivals):
        return recorded(out, None, {})
    dataset, fitted = open_dataset(data.path.parent), pilot_in(pilot)
    check_origin(recipe.encoder, dataset)  # the prior may be a kept one
    splits = [split for split in (dataset.certificate, dataset.test) if len(split)]
    scorers = [Scorer(fitted, labelled(out, dataset, split, prior, recipe)) for split in splits]
    scores = save_predictions(out, data, dataset, fitted, predictions_of(fitted, *scorers))
    return recorded(out, None, {}, check_values_of(prior, recipe), scores=scores)
