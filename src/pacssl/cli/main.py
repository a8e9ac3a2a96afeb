"""The `pacssl` command. Only the chosen subcommand is imported, so that help is instant."""

import argparse
import io
import sys
from contextlib import redirect_stdout
from importlib import import_module

from pacssl.utils.errors import InputError
from pacssl.utils.text import EscapingStream, escape_controls, mask_secrets

COMMANDS = {
    "run": "train and certify, on your own images or from a config",
    "status": "show a study's done, running, failed and waiting jobs",
    "init": "write a commented config to grow from",
    "inspect": "show what would be read from a folder or file of images",
    "plan": "say how many labelled units a guarantee takes",
    "certify": "certify a frozen, pretrained encoder or stored embeddings",
    "predict": "classify new images with a certified network",
    "monitor": "check on new images whether the certificates still hold",
    "export": "write a certified network as one ONNX file",
    "verify": "recompute certificates from their records",
    "prune": "list superseded weights, and delete them if asked",
    "bound": "work out the papers' bounds from an empirical loss and a KL",
}


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(
        prog="pacssl", description="Train a self-supervised image encoder, and certify it."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=f"pacssl {name}: {purpose}.")
        if argv[:1] == [name]:
            module = import_module(f"pacssl.cli.{name}")
            module.add_arguments(command)
    # What follows `--` is for Snakemake.
    cut = argv.index("--") if argv[:1] == ["run"] and "--" in argv else len(argv)
    arguments = parser.parse_args(argv[:cut], argparse.Namespace(snakemake=argv[cut + 1 :]))
    try:
        with redirect_stdout(EscapingStream(sys.stdout)):
            return module.run(arguments)
    except (InputError, OSError) as error:
        from pacssl.cli.options import with_flags

        from_config = arguments.command in ("run", "init") and not arguments.data
        message = str(error) if from_config else with_flags(str(error))
        print(
            f"pacssl {arguments.command}: {escape_controls(mask_secrets(message))}", file=sys.stderr
        )
        return 1
    except KeyboardInterrupt:
        return 130
