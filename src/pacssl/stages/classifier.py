"""The pilot of a classifier alone: choose and fit its probe, on the prior split's features."""

from pacssl.data.store import open_dataset
from pacssl.measure.predictions import fit_alone
from pacssl.settings.recipe import PriorRecipe
from pacssl.stages.classifying import save_pilot
from pacssl.stages.frozen import labelled
from pacssl.stages.running import Output
from pacssl.store.contents import Fitted
from pacssl.store.records import Stored


def run(out: Output, data: Stored, prior: Stored, recipe: PriorRecipe) -> Fitted:
    dataset = open_dataset(data.path.parent)
    split = labelled(out, dataset, dataset.prior, prior, recipe)
    return save_pilot(out, fit_alone(split, dataset.classes))
