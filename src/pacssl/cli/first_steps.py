"""`pacssl inspect` shows how images would be read, and `pacssl init` fits a config to them.

`pacssl run --data` takes the same flags, and fits the same config.
"""

import argparse
import json
import os
from contextlib import suppress
from pathlib import Path

from pacssl.cli.options import (
    ENCODER_HELP,
    ENCODER_OPTIONS,
    GUARANTEE_OPTIONS,
    add_shared_options,
    dataset_keys,
    encoder_keys,
    given_keys,
    spell_keys_as_flags,
)
from pacssl.config.data_settings import DataSettings
from pacssl.models.encoder_settings import EncoderSettings, Preprocessing
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import Record, digest, read_record, write_record, write_text


def add_starter_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags with which a config is fitted to a user's images."""
    add = add_shared_options(parser).add_argument
    add("--encoder", metavar="NAME", action="append", help=f"{ENCODER_HELP}; may be repeated")
    add("--adapt", action="store_true", help="train the encoder further, instead of freezing it")
    parser.add_argument(
        "--finetune",
        action="store_true",
        help="train the encoder on the labels too, and certify that or the probe, by validation",
    )


def _encoders(arguments: argparse.Namespace) -> list[Record]:
    frozen = {"frozen": not arguments.adapt}
    return [encoder_keys(name, arguments) | frozen for name in arguments.encoder or ()]


def data_settings_of(arguments: argparse.Namespace) -> DataSettings:
    """Return the settings with which `pacssl run` would split the images at `path`."""
    from pacssl.study.starter import name_dataset

    if (arguments.weights or arguments.adapt) and not arguments.encoder:
        raise InputError("The options of a pretrained encoder need --encoder.")
    encoders = [validate_as(EncoderSettings, keys, "--encoder: ") for keys in _encoders(arguments)]
    dataset = name_dataset(dataset_keys(arguments.path, arguments))
    return validate_as(DataSettings, dataset, "--").for_encoders(encoders)


def declare_inspect(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `pacssl inspect`."""
    parser.set_defaults(handler=_inspect)
    parser.epilog = "It takes the flags of `pacssl run`, and shows its splits. No model is loaded."
    add = parser.add_argument
    add("path", help="a folder of images, or a data file")
    add("--json", action="store_true", help="print JSON")
    add("--sheet", metavar="FILE.png", type=Path, help="draw some images as they will be stored")
    add_starter_options(parser)


def _inspect(arguments: argparse.Namespace) -> int:
    """Print the description of the data. Problems in it are warnings, so the status is 0."""
    from pacssl.data.inspection import describe

    sheet = arguments.sheet
    if sheet and sheet.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--sheet is {sheet}. Name a .png or .jpg file.")
    if sheet and sheet.resolve().is_relative_to(Path(arguments.path).resolve()):
        raise InputError("--sheet lies among the images, and would become one. Put it elsewhere.")
    description = describe(data_settings_of(arguments), arguments.sheet)
    for key in ("notes", "warnings"):
        description[key] = [spell_keys_as_flags(text) for text in description[key]]
    print(json.dumps(description) if arguments.json else _format_description(description))
    return 0


def _format_description(description: Record) -> str:
    height, width, channels = description["shape"]
    colours = "gray" if channels == 1 else "colour"
    framing = "cropped to fit" if description["fit"] == "crop" else "whole"
    classes = [f"{name} ({count:,})" for name, count in description["counts"].items()]
    splits = []
    for name, size in description["sizes"].items():
        units = description["units"][name]
        splits.append(f"{size:,} {name}" + (f" (groups: {units:,})" if units < size else ""))
    if unlabelled := description["unlabelled"]:
        splits.append(f"and {unlabelled:,} unlabelled that train")
    rows = {
        "format": description["format"],
        "images": f"{description['images']:,}",
        "groups": f"{description['groups']:,}, which certificates take to be independent",
        "classes": ", ".join(classes) or "none; stages that need labels are skipped",
        "labels": description["labels_from"] or "none",
        "stored as": f"{height} high, {width} wide, {colours}, {framing}",
        "mean": ", ".join(f"{mean:.4f}" for mean in description["mean"]),
        "splits": ", ".join(splits),
    }
    table = [f"{name:<11}{text}" for name, text in rows.items()]
    warnings = [f"Warning, at which a run would stop: {text}" for text in description["warnings"]]
    return "\n".join([*table, *description["notes"], *warnings])


def declare_init(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `pacssl init`."""
    parser.set_defaults(handler=_init)
    add = parser.add_argument
    add(
        "config",
        nargs="?",
        type=Path,
        default="pacssl.yaml",
        help="the file to write (default: %(default)s)",
    )
    add("--data", metavar="PATH", help="fit the config to these images (default: 5,000 of MNIST)")
    add_starter_options(parser)


def _init(arguments: argparse.Namespace) -> int:
    if os.path.lexists(arguments.config):
        raise InputError(f"{arguments.config} exists already. Name another file.")
    dataset = dataset_keys(arguments.data, arguments) if arguments.data else {"name": "mnist-5k"}
    write_text(arguments.config, fit_starter_config(dataset, arguments, Path()))
    print(f"Wrote {arguments.config}. Edit it, and give it to `pacssl run`.")
    return 0


def fit_starter_config(dataset: Record, arguments: argparse.Namespace, out: Path) -> str:
    """Return the YAML text of a starter config for a data set, with the flags' settings in it."""
    from pacssl.study.starter import dataset_for_encoder, name_dataset, starter_config

    if not arguments.encoder and (given_keys(ENCODER_OPTIONS, arguments) or arguments.adapt):
        raise InputError("The options of a pretrained encoder need --encoder.")
    if arguments.encoder and "path" not in dataset:
        raise InputError("--encoder needs --data.")
    dataset, downloads = name_dataset(dataset), out / "downloads"
    encoders, certificate = _encoders(arguments), given_keys(GUARANTEE_OPTIONS, arguments)
    datasets = [dataset_for_encoder(dataset, find_preprocessing(e, downloads)) for e in encoders]
    return starter_config(
        datasets or [dataset], encoders, certificate, downloads, arguments.finetune
    )


def find_preprocessing(keys: Record, downloads: Path) -> Preprocessing:
    """Return how the encoder with these keys takes its images.

    For a published model the result is cached in `downloads`, since it may take building the model.
    """
    from pacssl.models.preprocessing import preprocessing_of

    encoder = validate_as(EncoderSettings, keys, "--encoder: ")
    if not encoder.published or Path(encoder.name).is_dir():
        return preprocessing_of(encoder)
    cache = downloads / ".inputs" / f"{digest(encoder.model_dump(mode='json'))}.json"
    with suppress(InputError):
        return validate_as(Preprocessing, read_record(cache, "inputs")["steps"])
    preprocessing = preprocessing_of(encoder)
    write_record(cache, "inputs", {"steps": preprocessing.model_dump(mode="json")})
    return preprocessing
