"""The hold-out of a classifier alone: its scores on the certificate split, if it won the trial."""

from collections.abc import Sequence

from pacssl.data.store import open_dataset
from pacssl.measure.predictions import Scorer, predictions_of
from pacssl.settings.recipe import PriorRecipe
from pacssl.stages.classifying import has_lost, pilot_in, recorded, save_predictions
from pacssl.stages.frozen import check_origin, check_values_of, labelled
from pacssl.stages.running import Output
from pacssl.store.contents import Measurement
from pacssl.store.records import Stored


def run(
    out: Output,
    data: Stored,
    prior: Stored,
    pilot: Stored,
    recipe: PriorRecipe,
    rivals: Sequence[Stored] = (),
) -> Measurement:
    if has_lost(pilot, rivals):
        return recorded(out, None, {})
    dataset, fitted = open_dataset(data.path.parent), pilot_in(pilot)
    check_origin(recipe.encoder, dataset)  # the prior may be a kept one
    splits = [split for split in (dataset.certificate, dataset.test) if len(split)]
    scorers = [Scorer(fitted, labelled(out, dataset, split, prior, recipe)) for split in splits]
    scores = save_predictions(out, data, dataset, fitted, predictions_of(fitted, *scorers))
    return recorded(out, None, {}, check_values_of(prior, recipe), scores=scores)
