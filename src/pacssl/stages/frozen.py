"""A frozen encoder's weights and features, kept for all studies of an output folder.

Nothing here imports torch before an image is new to the encoder.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from pacssl.config.recipe import PriorRecipe
from pacssl.data.store import Dataset, Split
from pacssl.evaluation.predictions import Labelled
from pacssl.evaluation.units import Units
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.stages.running import StageContext
from pacssl.store.behaviour import behaviour_label
from pacssl.store.contents import Fitted
from pacssl.store.features import Encode, kept_features
from pacssl.store.fingerprints import stage_code
from pacssl.store.layout import weights_of
from pacssl.store.records import StageRecord
from pacssl.utils.storage import digest

FEATURES = ".features"
"""A folder in `results/`."""


def kept_under(out: StageContext, encoder: EncoderSettings, *more: object) -> Path:
    """A name for what this encoder, with today's code, makes of `more`."""
    stated = encoder.model_dump(mode="json", exclude={"weights"})
    code = stage_code("frozen_network", {"recipe": {"encoder": stated}})
    return out.study.parent / FEATURES / digest([stated, code, *more])


def features_of(
    out: StageContext,
    fitted: Fitted,
    encoder: EncoderSettings,
    images: np.ndarray,
    load_frozen_encoder: Callable[[], Encode],
) -> np.ndarray:
    made_by = fitted.weights, fitted.precision, (fitted.encoder or {}).get("files")
    own = out.provenance.code.get(behaviour_label(encoder.name)) if encoder.custom else None
    return kept_features(
        kept_under(out, encoder, *made_by, own, images.shape[1:]), images, load_frozen_encoder
    )


def stored_encoder(out: StageContext, weights: Path, fitted: Fitted, recipe: PriorRecipe) -> Encode:
    from pacssl.stages.frozen_network import load_frozen_encoder

    return load_frozen_encoder(out.options, weights, fitted, recipe)


def check_origin(encoder: EncoderSettings, dataset: Dataset) -> None:
    """Refuse a user's module that brings weights which nobody has vouched for."""
    if encoder.custom:
        from pacssl.stages.pretraining_checks import check_custom_encoder

        check_custom_encoder(encoder, dataset.manifest)


def check_values_of(prior: StageRecord, recipe: PriorRecipe) -> list[float] | None:
    """By which loading knows a user's module as the one that was measured."""
    if not recipe.encoder.custom:
        return None
    from pacssl.stages.frozen_network import frozen_check_values

    return frozen_check_values(weights_of(prior.path), prior.content_as(Fitted), recipe)


def labelled(
    out: StageContext, dataset: Dataset, split: Split, prior: StageRecord, recipe: PriorRecipe
) -> Labelled:
    fitted, weights = prior.content_as(Fitted), weights_of(prior.path)
    features = features_of(
        out,
        fitted,
        recipe.encoder,
        split.images,
        lambda: stored_encoder(out, weights, fitted, recipe),
    )
    grouped = dataset.manifest.population.unit == "group"
    units = Units.of(split.groups)
    return Labelled(features.__getitem__, split.labels, split.faults, units, grouped, recipe.seed)
