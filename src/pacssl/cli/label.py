"""`pacssl label` says which images to label next, in a table that is read back once filled in."""

import argparse
import csv
import json
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np

from pacssl.cli.first_steps import add_starter_options, data_settings_of
from pacssl.cli.options import FLAGS, READING_OPTIONS, given_keys, spell_keys_as_flags
from pacssl.config.data_settings import DataSettings
from pacssl.data.decoding import Picture
from pacssl.data.image_table import ImageTable
from pacssl.data.picking import Classifier, check_unseen, pick_images, read_for_labelling
from pacssl.data.readers.labels.requests import write_request
from pacssl.data.tables.vocabulary import TABLE_SUFFIXES
from pacssl.report.predictions_file import PREDICTIONS, escape_name
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as
from pacssl.utils.text import format_count, print_notice

_BATCH_SIZE = 64


def declare_label(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `pacssl label`."""
    parser.set_defaults(handler=_label)
    parser.epilog = (
        "Without --run, give the flags that `pacssl run` will get. With it, the run's data "
        "settings apply, and --encoder only names your encoder's class, if the run used one."
    )
    add = parser.add_argument
    add("path", help="a folder of images, of which some or all have no label")
    add("--count", metavar="N", type=int, required=True, help="how many images to label")
    add("--run", metavar="DIR", type=Path, help="a finished run, whose margins pick those to fit")
    add("--whole-groups", action="store_true", help="label all images of a group that certifies")
    add("--json", action="store_true", help="print JSON, and write no table")
    add_starter_options(parser)


def _label(arguments: argparse.Namespace) -> int:
    if arguments.count < 1:
        raise InputError(f"--count is {arguments.count}. Ask for at least one image.")
    if arguments.run:
        settings, table, classifier = _read_as_run(arguments)
    else:
        settings, classifier = data_settings_of(arguments), None
        table = read_for_labelling(settings)
    path = Path(arguments.path).expanduser()
    is_table = path.suffix.lower() in TABLE_SUFFIXES and not settings.labels
    if not (arguments.json or (table.has_files and (path.is_dir() or is_table))):
        raise InputError(
            f"No table can label the images in {path}, since they are packed into a file. Unpack "
            "them, or pass --json to list the images."
        )
    picked = pick_images(table, settings, arguments.count, classifier, arguments.whole_groups)
    problems = [f"Warning, at which a run would stop: {text}" for text in table.problems]
    for note in problems + picked.notes:
        print_notice(spell_keys_as_flags(note))

    if arguments.json:
        print(json.dumps([{"file": p.file, "purpose": p.purpose} for p in picked.picks], indent=1))
    elif picked.picks:
        file = write_request(path if path.is_dir() else path.parent, picked.picks)
        purposes = Counter(pick.purpose for pick in picked.picks)
        print(
            f"Wrote {file}, with {format_count(len(picked.picks), 'image')}: "
            f"{purposes['certify']:,} to certify and {purposes['fit']:,} to fit.\n"
            "Fill in its column `label` from the top. You may stop anywhere, but skip no image "
            "because it is hard. The next run reads the file where it is."
        )
    return 0


def _read_as_run(
    arguments: argparse.Namespace,
) -> tuple[DataSettings, ImageTable, Classifier | None]:
    """Read the images with the run's settings. Return those, the table, and its classifier."""
    from scipy.special import softmax

    from pacssl.deploy.deployed import DeployedModel
    from pacssl.store.finished_runs import read_data_settings

    model = DeployedModel(arguments.run, arguments.encoder and arguments.encoder[0])
    stored, given = read_data_settings(model.run), given_keys(READING_OPTIONS, arguments)
    settings = validate_as(DataSettings, stored.model_dump() | given, "--")
    # Under other splits, the run may have been fitted on images that are picked to certify.
    for key in given.keys() - {"labels", "size", "channels"}:
        if getattr(settings, key) != getattr(stored, key):
            raise InputError(f"{FLAGS[key]} differs from the run's setting. Leave it out.")
    settings = settings.model_copy(update={"path": arguments.path})
    table = read_for_labelling(settings)
    if not model.classes:
        print_notice("The run has no classifier, so the images to fit are picked at random.")
        return settings, table, None
    if settings.trains_on_unlabelled:
        check_unseen(table, settings, _find_certified(table, model.run.folder))

    def probabilities(pictures: Iterable[Picture]) -> np.ndarray:
        pixels, logits = map(model.decoding.pixels, pictures), []
        while batch := list(islice(pixels, _BATCH_SIZE)):
            logits.append(model.classify(np.stack(batch))[0])
        return softmax(np.concatenate(logits).astype(float), axis=1)

    return settings, table, probabilities


def _find_certified(table: ImageTable, run: Path) -> np.ndarray:
    """Mark the rows that a run lists as its certifying images."""
    with (run / PREDICTIONS).open(encoding="utf-8-sig", newline="") as file:
        listed = {row[0] for row in csv.reader(file) if row}
    return np.array([escape_name(name) in listed for name in table.names])
