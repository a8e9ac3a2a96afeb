"""The `pacssl` command.

Each subcommand is a module of this package with the functions `add_arguments` and `run`. Only the
chosen one is imported, so that the help appears at once.
"""

import argparse
import io
import sys
from contextlib import redirect_stdout
from importlib import import_module

from pacssl.utils.errors import InputError
from pacssl.utils.text import EscapingStream, mask_secrets, print_notice

COMMANDS = {
    "run": "train and certify encoders, on your own images or as a config says",
    "status": "show which jobs of a study are done, running, failed or waiting",
    "init": "write a commented config to start from",
    "inspect": "show what would be read from a folder or file of images, and how it is split",
    "plan": "say how many labelled images or groups a guarantee needs",
    "certify": "certify a frozen pretrained encoder, stored embeddings or a model's predictions",
    "predict": "classify new images with a certified network",
    "monitor": "check on new images whether the certificates still hold",
    "export": "write a certified network as one ONNX file",
    "verify": "recompute certificates from their records",
    "prune": "list stored weights that newer ones have replaced, and delete them if asked",
    "bound": "compute the papers' bounds from an empirical loss and a KL divergence",
}


def main(argv: list[str] | None = None) -> int:
    """Run a command line, by default that of this process, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal may not know δ or a class's name
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parse_arguments(sys.argv[1:] if argv is None else argv)
    try:
        with redirect_stdout(EscapingStream(sys.stdout)):
            return import_module(f"pacssl.cli.{arguments.command}").run(arguments)
    except (InputError, OSError) as error:
        from pacssl.cli.options import spell_keys_as_flags

        from_config = arguments.command in ("run", "init") and not arguments.data
        message = str(error) if from_config else spell_keys_as_flags(str(error))
        print_notice(f"pacssl {arguments.command}: {mask_secrets(message)}")
        return 1
    except KeyboardInterrupt:
        return 130


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="pacssl",
        description="Train image encoders and classifiers, and certify bounds on their error.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=f"pacssl {name}: {purpose}.")
        if argv[:1] == [name]:
            import_module(f"pacssl.cli.{name}").add_arguments(command)
    # In `pacssl run`, what follows `--` is for Snakemake.
    end = argv.index("--") if argv[:1] == ["run"] and "--" in argv else len(argv)
    return parser.parse_args(argv[:end], argparse.Namespace(snakemake=argv[end + 1 :]))
