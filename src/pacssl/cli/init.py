"""`pacssl init`."""

import argparse
import os
from pathlib import Path

from pacssl.cli.options import data_source
from pacssl.cli.own_images import add_fitting_options, fitted_config
from pacssl.utils.errors import InputError
from pacssl.utils.storage import write_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", nargs="?", type=Path, default=Path("pacssl.yaml"), help="default: pacssl.yaml"
    )
    parser.add_argument("--data", metavar="PATH", help="fit the config to these images")
    add_fitting_options(parser)


def run(arguments: argparse.Namespace) -> int:
    if os.path.lexists(arguments.config):
        raise InputError(f"{arguments.config} exists already. Name another file.")
    source = data_source(arguments.data, arguments) if arguments.data else {"name": "mnist-5k"}
    write_text(arguments.config, fitted_config(source, arguments, Path()))
    print(f"Wrote {arguments.config}. Edit it, and give it to `pacssl run`.")
    return 0
