"""The stages of a frozen encoder: encode the images, fit a classifier, and score with it.

The encoder's weights and features are cached for all studies of an output folder, and torch is
imported only once an image is new to it. `stages.evaluation` shares the public helpers here.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from pacssl.config.recipe import PriorRecipe
from pacssl.data.store import Dataset, Split, open_dataset, read_names
from pacssl.evaluation.pilot import Pilot, predict, with_mistakes
from pacssl.evaluation.probe_fitting import fit_classifier
from pacssl.evaluation.sample import Sample
from pacssl.evaluation.scores import Predictions
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.stages.running import StageContext
from pacssl.store.behaviour import behaviour_label
from pacssl.store.contents import Fitted, MeasurementRecord
from pacssl.store.evaluation_files import load_pilot, lost_in_validation, record_pilot, write_scores
from pacssl.store.features import Encode, cached_features
from pacssl.store.fingerprints import fingerprint_frozen_encoding
from pacssl.store.kept import link_or_copy
from pacssl.store.layout import weights_of
from pacssl.store.records import StageRecord
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import digest, file_digest, read_record, write_record

_CACHE_FOLDER = ".features"  # in `results/`


def encode_images(
    out: StageContext,
    data: StageRecord,
    recipe: PriorRecipe,
    source_checksum: str,
    weights_checksum: str = "",
) -> Fitted:
    """In place of training a prior, store a frozen encoder and cache the features of all images.

    The checksums are settings, so that a change reruns the stage. `source_checksum` covers the
    images and the statement `unseen`, and `weights_checksum` the file `encoder.weights`.
    """
    dataset, settings = open_dataset(data.path.parent), recipe.encoder
    _check_weights_origin(settings, dataset)
    origin = [weights_checksum, out.provenance.code.get(behaviour_label(settings.name))]
    seed = recipe.seed if settings.random_weights else None
    decoding = dataset.manifest.decoding.model_dump(mode="json")
    cache = _cache_path(out, settings, origin, seed, decoding).with_suffix(".json")
    encode = None
    if not out.options.recompute and (fitted := _read_cached_encoder(cache)):
        link_or_copy(weights_of(cache), out.weights)
    else:
        from pacssl.stages.frozen_network import build_frozen_encoder

        fitted, encode = build_frozen_encoder(out.options, out.weights, dataset.manifest, recipe)
        if fitted.encoder and (settings.folder or settings.named_files):
            # An edited config.json changes the features, though the tensors stay the same.
            fitted.encoder["files"] = digest(origin)
        link_or_copy(out.weights, weights_of(cache))
        content = {"fitted": fitted.model_dump(), "file": file_digest(out.weights)}
        write_record(cache, "encoder", content)
    if dataset.classes:
        _features(out, out.weights, fitted, recipe, dataset.everything.images, encode)
    return fitted


def fit_probe(
    out: StageContext, data: StageRecord, prior: StageRecord, recipe: PriorRecipe
) -> Fitted:
    """Choose and fit a probe on the prior split's features. It is the pilot of a classifier."""
    dataset = open_dataset(data.path.parent)
    sample = sample_with_features(out, dataset, dataset.prior, prior, recipe)
    return record_pilot(out.weights, fit_classifier(sample, dataset.classes))


def score_images(
    out: StageContext,
    data: StageRecord,
    prior: StageRecord,
    pilot: StageRecord,
    recipe: PriorRecipe,
    other_pilots: Sequence[StageRecord] = (),
) -> MeasurementRecord:
    """Classify the certificate split, unless another encoder did better in validation."""
    weights = input_weights(out)
    if lost_in_validation(pilot, other_pilots):
        return MeasurementRecord(measurement=None, weights=weights, quantities={})
    dataset, fitted_pilot = open_dataset(data.path.parent), load_pilot(pilot)
    _check_weights_origin(recipe.encoder, dataset)  # again, since the prior may be a kept result
    held_out, test = sample_with_features(out, dataset, dataset.certificate, prior, recipe), None
    if len(dataset.test):
        test = sample_with_features(out, dataset, dataset.test, prior, recipe)
    predictions = predict(fitted_pilot, held_out, test)
    weights["scores"] = save_predictions(out, data, dataset, fitted_pilot, predictions)
    check_values = None
    if recipe.encoder.custom:
        from pacssl.stages.frozen_network import frozen_check_values

        check_values = frozen_check_values(weights_of(prior.path), prior.content_as(Fitted), recipe)
    return MeasurementRecord(
        measurement=None, weights=weights, check_values=check_values, quantities={}
    )


def sample_of(dataset: Dataset, split: Split, seed: int) -> Sample:
    """Describe one split of a data set for measuring."""
    whole_groups = dataset.manifest.population.unit == "group"
    return Sample.of(
        split.labels, split.groups, split.forced_errors, whole_groups=whole_groups, seed=seed
    )


def sample_with_features(
    out: StageContext, dataset: Dataset, split: Split, prior: StageRecord, recipe: PriorRecipe
) -> Sample:
    """Describe one split together with the frozen encoder's features, from the cache."""
    fitted = prior.content_as(Fitted)
    features = _features(out, weights_of(prior.path), fitted, recipe, split.images)
    return replace(sample_of(dataset, split, recipe.seed), features=features.__getitem__)


def save_predictions(
    out: StageContext, data: StageRecord, dataset: Dataset, pilot: Pilot, predictions: Predictions
) -> str:
    """Store predictions, with examples of mistakes, as the stage's tensors. Return the checksum."""
    names = read_names(data.path.parent, dataset.manifest)
    return write_scores(out.weights, with_mistakes(predictions, pilot, names, dataset.prior.images))


def input_weights(out: StageContext) -> dict[str, str]:
    """Return the checksums of the tensors that the stage reads, by the stage that made each."""
    stages = [stage for stage in ("prior", "pilot", "posterior") if stage in out.inputs]
    return {stage: out.inputs[stage].content_as(Fitted).weights for stage in stages}


def _cache_path(out: StageContext, settings: EncoderSettings, *inputs: object) -> Path:
    """Return a path that depends on the encoder's settings, its code, and `inputs`."""
    encoder = settings.model_dump(mode="json", exclude={"weights"})
    code = fingerprint_frozen_encoding(encoder)
    return out.study.parent / _CACHE_FOLDER / digest([encoder, code, *inputs])


def _read_cached_encoder(record: Path) -> Fitted | None:
    """Return what an earlier job stored about the encoder, unless a file is missing or damaged."""
    with suppress(InputError, OSError):
        stored = read_record(record, "encoder")
        if stored["file"] == file_digest(weights_of(record)):
            return validate_as(Fitted, stored["fitted"])
    return None


def _features(
    out: StageContext,
    weights: Path,
    fitted: Fitted,
    recipe: PriorRecipe,
    images: np.ndarray,
    encode: Encode | None = None,
) -> np.ndarray:
    """Return the images' features. For new ones, `weights` is loaded unless `encode` is given."""

    def load_encoder() -> Encode:
        from pacssl.stages.frozen_network import load_frozen_encoder

        return encode or load_frozen_encoder(out.options, weights, fitted, recipe)

    settings, files = recipe.encoder, (fitted.encoder or {}).get("files")
    behaviour = out.provenance.code.get(behaviour_label(settings.name)) if settings.custom else None
    key = fitted.weights, fitted.precision, files, behaviour, images.shape[1:]
    return cached_features(_cache_path(out, settings, *key), images, load_encoder)


def _check_weights_origin(settings: EncoderSettings, dataset: Dataset) -> None:
    """If a user's module brings weights, require the statement that they never saw the images."""
    if settings.custom:
        from pacssl.stages.pretraining_checks import check_custom_encoder

        check_custom_encoder(settings, dataset.manifest)
