"""Measure the certified error against the number of labels, for two ways of picking images.

python -m benchmarks.labelling RUN FEATURES.npy

RUN is a finished run of a frozen encoder on images that all have labels, such as the tutorial's.
Their features are computed once, and cached in FEATURES.npy. The labels are then hidden, and
revealed in rounds: at random, or as `pacssl label --run` picks them with the latest classifier.
Each bound has the whole δ, as if its round were the only one that is certified.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax

from pacssl.certificates.claims import EvaluatedModel, certify
from pacssl.certificates.evidence import ClaimContext
from pacssl.certificates.request import CertificateSettings
from pacssl.config.data_settings import DataSettings
from pacssl.data.image_table import ImageTable
from pacssl.data.picking import Classifier, pick_images
from pacssl.data.pipeline import complete_table
from pacssl.data.readers.detection import list_files, read_images
from pacssl.data.splits import assign_splits, population_of
from pacssl.deploy.deployed import DeployedModel
from pacssl.evaluation.pilot import predict, probe_logits
from pacssl.evaluation.probe_fitting import fit_classifier
from pacssl.evaluation.sample import Sample
from pacssl.evaluation.scores import labels_among
from pacssl.models.inference import FeatureExtractor
from pacssl.store.finished_runs import read_data_settings
from pacssl.utils.progress import progress

RANDOM, PICKED = "At random", "`pacssl label`"


def load_features(model: DeployedModel, table: ImageTable, cache: Path) -> np.ndarray:
    """Return the encoder's features for each row of the table."""
    if not cache.exists():
        rows, extract = [], FeatureExtractor(model.module.encoder)
        with progress("features", len(table), unit="images") as bar:
            for picture in table.pictures():
                pixels = torch.tensor(model.decoding.pixels(picture)[None])
                rows.append(extract(model.module.normalise(pixels), False)[0].float().numpy())
                bar.update()
        np.save(cache, rows)
    if len(features := np.load(cache)) != len(table):
        raise SystemExit(f"{cache} holds the features of other images. Delete it.")
    return features


def split_with_labels(table: ImageTable, known: np.ndarray, settings: DataSettings) -> ImageTable:
    """Split the table as if only the `known` rows had labels."""
    table = replace(table, labels=np.where(known, table.labels, -1))
    table = replace(table, unlabelled=~known) if known.any() else replace(table, classes=[])
    return assign_splits(table, settings)


def fit_and_certify(
    table: ImageTable, features: np.ndarray, settings: DataSettings
) -> tuple[float, Classifier]:
    """Return the bound on the top-1 error, and the classifier, which takes features."""

    def sample(split: str) -> Sample:
        rows = table.rows_of(split)
        names = (table.classes[label] for label in table.labels[rows])
        return Sample.of(
            labels_among(names, table.prior_classes),
            table.units[rows],
            table.leaked[rows],
            whole_groups=table.has_groups,
            features=features[rows].__getitem__,
        )

    pilot = fit_classifier(sample("prior"), table.prior_classes)
    model = EvaluatedModel(
        context=ClaimContext(population=population_of(table, settings), frozen="A frozen encoder."),
        predictions=predict(pilot, sample("certificate")),
        classes=table.prior_classes,
    )
    bound = certify(model, CertificateSettings())["holdout.top1_error"].bound
    probe = pilot.probes["top1_error"]
    return bound, lambda rows: softmax(probe_logits(probe, np.array(list(rows))), axis=1)


def bounds_by_round(
    table: ImageTable, features: np.ndarray, settings: DataSettings, totals: list[int], way: str
) -> Iterator[float]:
    """Yield the bound after each round, which brings the number of labels to one of `totals`."""
    row_of = {name: row for row, name in enumerate(table.names)}
    random_order = np.random.default_rng(settings.split_seed).permutation(len(table))
    known, classifier = np.zeros(len(table), bool), None
    current = split_with_labels(table, known, settings)
    for total in totals:
        if way == RANDOM:
            known[random_order[:total]] = True
        else:
            as_features = replace(current, pictures=lambda: features)
            picks = pick_images(as_features, settings, total - int(known.sum()), classifier).picks
            known[[row_of[pick.file] for pick in picks]] = True
        current = split_with_labels(table, known, settings)
        bound, classifier = fit_and_certify(current, features, settings)
        yield bound


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("features", type=Path)
    parser.add_argument("--encoder", metavar="MODULE:CLASS", help="if the run has your own")
    parser.add_argument("--labels", type=int, nargs="+", default=[100, 200, 400, 800, 1600])
    parser.add_argument("--seeds", type=int, default=10, help="how many splits to average over")
    arguments = parser.parse_args()

    model = DeployedModel(arguments.run, arguments.encoder)
    settings = read_data_settings(model.run)
    with complete_table(read_images(list_files(settings)), settings, storage=None) as (table, _):
        features = load_features(model, table, arguments.features)
    splits = [settings.model_copy(update={"split_seed": seed}) for seed in range(arguments.seeds)]

    print(f"Certified top-1 error: mean ± standard deviation over {len(splits)} splits\n")
    print(f"| Labels | {' | '.join(f'{total:,}' for total in arguments.labels)} |")
    print("|---|" + "--:|" * len(arguments.labels))
    for way in (RANDOM, PICKED):
        runs = [list(bounds_by_round(table, features, s, arguments.labels, way)) for s in splits]
        cells = (f"{np.mean(column):.3f} ± {np.std(column):.3f}" for column in np.transpose(runs))
        print(f"| {way} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
