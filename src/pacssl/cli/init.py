"""`pacssl init`."""

import argparse
from pathlib import Path

from pacssl.cli.options import add_reading_options, data_source
from pacssl.errors import InputError
from pacssl.storage import write_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", nargs="?", type=Path, default=Path("pacssl.yaml"), help="default: pacssl.yaml"
    )
    parser.add_argument("--data", metavar="PATH", help="fit the config to these images")
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from pacssl.study.starter import starter_config

    if arguments.config.exists():
        raise InputError(f"{arguments.config} exists already. Name another file.")
    source = data_source(arguments.data, arguments) if arguments.data else {"name": "mnist-5k"}
    write_text(arguments.config, starter_config(source, Path("downloads")))
    print(f"Wrote {arguments.config}. Edit it, and give it to `pacssl run`.")
    return 0
