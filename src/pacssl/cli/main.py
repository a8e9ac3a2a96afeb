"""The `pacssl` command.

Each subcommand has a function `declare_COMMAND` in a module of this package, which adds its
arguments and its `handler`. Only that module is imported, so that the help appears at once.
"""

import argparse
import atexit
import gc
import io
import sys
import warnings
from contextlib import redirect_stdout
from importlib import import_module
from typing import Any, NoReturn

from pacssl.utils.errors import InputError
from pacssl.utils.text import EscapingStream, escape_controls, mask_secrets, print_notice
from pacssl.utils.threads import limit_spinning

# Each command's module and purpose.
COMMANDS = {
    "run": ("run", "train and certify encoders, on your own images or as a config says"),
    "status": ("housekeeping", "show which jobs of a study are done, running, failed or waiting"),
    "init": ("first_steps", "write a commented config to start from"),
    "inspect": ("first_steps", "show how a folder or file of images would be read and split"),
    "label": ("label", "say which images to label next, in a table to fill in"),
    "plan": ("calculators", "say how many labelled images or groups a guarantee needs"),
    "certify": ("certify", "certify a frozen encoder, stored embeddings or a model's predictions"),
    "predict": ("deployment", "classify new images with a certified network"),
    "monitor": ("deployment", "check on new images whether the certificates still hold"),
    "export": ("deployment", "write a certified network as one ONNX file"),
    "verify": ("verify", "recompute certificates from their records"),
    "prune": ("housekeeping", "list weights that newer ones replaced, and delete them if asked"),
    "bound": ("calculators", "compute the papers' bounds from an empirical loss and its KL term"),
}


def main(argv: list[str] | None = None) -> int:
    """Run a command line, by default that of this process, and return its exit status."""
    limit_spinning()
    if argv is None:  # this process is the command's own
        gc.set_threshold(100_000)  # imports make many objects and no garbage
        atexit.register(gc.freeze)  # so that Python does not collect them all on its way out
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal may not know δ or a class's name
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = _format_warning
    arguments = _parse_arguments(sys.argv[1:] if argv is None else argv)
    try:
        with redirect_stdout(EscapingStream(sys.stdout)):
            return arguments.handler(arguments)
    except (InputError, OSError) as error:
        from pacssl.cli.options import spell_keys_as_flags

        from_config = arguments.command in ("run", "init") and not arguments.data
        message = str(error) if from_config else spell_keys_as_flags(str(error))
        print_notice(f"pacssl {arguments.command}: {mask_secrets(message)}")
        return 1
    except KeyboardInterrupt:
        return 130


def _format_warning(message: Warning | str, *_: Any, **__: Any) -> str:
    return f"Warning: {escape_controls(str(message))}\n"  # it may quote a file name


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(escape_controls(message))  # it may quote a file name, as after `*`


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="pacssl",
        description="Train image encoders and classifiers, and certify bounds on their error.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (module, purpose) in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=f"pacssl {name}: {purpose}.")
        if argv[:1] == [name]:
            getattr(import_module(f"pacssl.cli.{module}"), f"declare_{name}")(command)
    # In `pacssl run`, what follows `--` is for Snakemake.
    end = argv.index("--") if argv[:1] == ["run"] and "--" in argv else len(argv)
    return parser.parse_args(argv[:end], argparse.Namespace(snakemake=argv[end + 1 :]))
