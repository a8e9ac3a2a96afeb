"""The options with which `pacssl run` and `pacssl init` fit a config to a user's images."""

import argparse
import json
from contextlib import suppress
from pathlib import Path

from pacssl.cli.options import (
    ENCODER_HELP,
    ENCODER_OPTIONS,
    add_encoder_options,
    add_guarantee_options,
    add_reading_options,
    encoder_keys,
    given_keys,
    guarantees,
)
from pacssl.models.encoder_settings import EncoderSettings, Preprocessing
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import Record, digest, read_record, write_record


def add_fitting_options(parser: argparse.ArgumentParser) -> None:
    add_reading_options(parser)
    add = add_encoder_options(parser).add_argument
    add("--encoder", metavar="NAME", action="append", help=f"{ENCODER_HELP}; may be repeated")
    add("--adapt", action="store_true", help="train it on, by the self-supervised loss")
    add_guarantee_options(parser)


def fitted_config(source: Record, arguments: argparse.Namespace, out: Path) -> str:
    from pacssl.config.starter import named_source, starter_config, stored_for

    if not arguments.encoder and (given_keys(ENCODER_OPTIONS, arguments) or arguments.adapt):
        raise InputError("The options of a pretrained encoder need --encoder.")
    if arguments.encoder and "path" not in source:
        raise InputError("--encoder needs --data.")
    frozen, sources = {"frozen": not arguments.adapt}, [named_source(source)]
    encoders = [encoder_keys(name, arguments) | frozen for name in arguments.encoder or ()]
    if encoders:
        sources = [stored_for(sources[0], inputs_of(keys, out / "downloads")) for keys in encoders]
    config = starter_config(sources, out / "downloads", encoders)
    for key, value in guarantees(arguments).items():
        line = f"  {key}: {json.dumps(value, ensure_ascii=False)}"
        config = config.replace("  delta: 0.04", line) if key == "delta" else f"{config}{line}\n"
    return config


def inputs_of(keys: Record, downloads: Path) -> Preprocessing:
    """How an encoder takes its images. The answer is kept, since it may take building the model."""
    from pacssl.models.inputs import preprocessing_of

    encoder = validate_as(EncoderSettings, keys, "--encoder: ")
    if not encoder.published or Path(encoder.name).is_dir():
        return preprocessing_of(encoder)
    path = downloads / ".inputs" / f"{digest(encoder.model_dump(mode='json'))}.json"
    with suppress(InputError):
        return validate_as(Preprocessing, read_record(path, "inputs")["steps"])
    steps = preprocessing_of(encoder)
    write_record(path, "inputs", {"steps": steps.model_dump(mode="json")})
    return steps
