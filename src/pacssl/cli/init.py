"""`pacssl init` writes a commented starter config."""

import argparse
import os
from pathlib import Path

from pacssl.cli.configs import add_starter_options, fit_starter_config
from pacssl.cli.options import dataset_keys
from pacssl.utils.errors import InputError
from pacssl.utils.storage import write_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "config",
        nargs="?",
        type=Path,
        default=Path("pacssl.yaml"),
        help="the file to write (default: pacssl.yaml)",
    )
    parser.add_argument(
        "--data", metavar="PATH", help="fit the config to these images (default: 5,000 of MNIST)"
    )
    add_starter_options(parser)


def run(arguments: argparse.Namespace) -> int:
    """Write the config, unless the file exists, and return the exit status."""
    if os.path.lexists(arguments.config):
        raise InputError(f"{arguments.config} exists already. Name another file.")
    dataset = dataset_keys(arguments.data, arguments) if arguments.data else {"name": "mnist-5k"}
    write_text(arguments.config, fit_starter_config(dataset, arguments, Path()))
    print(f"Wrote {arguments.config}. Edit it, and give it to `pacssl run`.")
    return 0
