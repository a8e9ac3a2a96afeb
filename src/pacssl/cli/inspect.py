"""`pacssl inspect`: show what a run would read and how it would split it."""

import argparse
import json
from pathlib import Path

from pacssl.cli.options import (
    ENCODER_HELP,
    add_encoder_options,
    add_guarantee_options,
    add_reading_options,
    dataset_keys,
    encoder_keys,
    spell_keys_as_flags,
)
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's own flags, and those of `pacssl run` that it accepts."""
    parser.add_argument("path", help="a folder of images, or a data file")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--sheet", metavar="FILE.png", type=Path, help="draw some images as they will be stored"
    )
    parser.epilog = "It takes the flags of `pacssl run`, and shows its splits. No model is loaded."
    add_reading_options(parser)
    add = add_encoder_options(parser).add_argument
    add("--encoder", metavar="NAME", action="append", default=[], help=ENCODER_HELP)
    add("--adapt", action="store_true", help="show the splits for training the encoder further")
    add_guarantee_options(parser)


def run(arguments: argparse.Namespace) -> int:
    """Print the description of the data. Problems in it are warnings, so the status is 0."""
    from pacssl.config.data_settings import DataSettings
    from pacssl.data.inspection import describe
    from pacssl.models.encoder_settings import EncoderSettings
    from pacssl.study.starter import name_dataset
    from pacssl.utils.schema import validate_as

    _check_arguments(arguments)
    frozen = {"frozen": not arguments.adapt}
    encoders = [
        validate_as(EncoderSettings, encoder_keys(name, arguments) | frozen, "--encoder: ")
        for name in arguments.encoder
    ]
    source = name_dataset(dataset_keys(arguments.path, arguments))
    settings = validate_as(DataSettings, source, "--").for_encoders(encoders)
    description = describe(settings, arguments.sheet)
    for key in ("notes", "warnings"):
        description[key] = [spell_keys_as_flags(text) for text in description[key]]
    print(json.dumps(description) if arguments.json else _format_description(description))
    return 0


def _check_arguments(arguments: argparse.Namespace) -> None:
    sheet = arguments.sheet
    if sheet and sheet.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--sheet is {sheet}. Name a .png or .jpg file.")
    if sheet and sheet.resolve().is_relative_to(Path(arguments.path).resolve()):
        raise InputError("--sheet lies among the images, and would become one. Put it elsewhere.")
    if (arguments.weights or arguments.adapt) and not arguments.encoder:
        raise InputError("The options of a pretrained encoder need --encoder.")


def _format_description(description: Record) -> str:
    height, width, channels = description["shape"]
    colours = "gray" if channels == 1 else "colour"
    framing = "cropped to fit" if description["fit"] == "crop" else "whole"
    classes = [f"{name} ({count:,})" for name, count in description["counts"].items()]
    splits = []
    for name, size in description["sizes"].items():
        units = description["units"][name]
        splits.append(f"{size:,} {name}" + (f" (groups: {units:,})" if units < size else ""))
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
