"""`pacssl run`: the workflow, from any folder."""

import argparse
import contextlib
import json
import os
import sys
from functools import partial
from pathlib import Path

from pacssl.cli.amounts import rebased
from pacssl.cli.options import anchored, data_source
from pacssl.cli.own_images import add_fitting_options, fitted_config, guarantees
from pacssl.errors import InputError
from pacssl.storage import Record, digest, write_text

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the workflow inside the package; a checkout has it at the top.
HOME = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parents[1]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Arguments after -- go to Snakemake, as in: pacssl run paper -- --dry-run"
    parser.add_argument(
        "config", nargs="?", help="a YAML file, or a shipped config's name (default: the demo)"
    )
    parser.add_argument("--data", metavar="PATH", help="your images, in place of the config's")
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        default=Path(),
        help="where results/ goes (default: here)",
    )
    parser.add_argument(
        "--only",
        metavar="NAME",
        nargs="+",
        action="extend",
        help="make just these tables or figures, such as a4, and what they need",
    )
    parser.add_argument(
        "--estimate", action="store_true", help="run nothing; give the jobs, time and disk left"
    )
    parser.add_argument("--json", action="store_true", help="with --estimate: print JSON")
    add_fitting_options(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.json and not arguments.estimate:
        raise InputError("--json goes with --estimate. For a run's jobs: pacssl status --json")
    out = arguments.out.absolute()
    config = _config(arguments, out)
    out.mkdir(parents=True, exist_ok=True)
    sys.path.append(str(Path.cwd()))
    try:
        return _run_or_estimate(arguments, config, out)
    except InputError as error:
        raise InputError(rebased(str(error), arguments.out)) from error


def _run_or_estimate(arguments: argparse.Namespace, config: Record, out: Path) -> int:
    from pacssl.cli.estimate import estimate, estimate_in_words
    from pacssl.cli.watching import Watched
    from pacssl.report.summary import summary
    from pacssl.study.plan import Plan

    extra = _with_shipped_profile(arguments.snakemake)
    shown = partial(json.dumps, indent=1) if arguments.json else estimate_in_words
    if not extra:  # they may change the config, and then only Snakemake knows the plan
        if arguments.estimate:
            print(shown(estimate(config, out)))
            return 0
        with contextlib.chdir(out):
            Plan(config)
    watched = Watched(arguments.out)
    status = watched.run(*_call(config, out, ["--dry-run"] * arguments.estimate, extra))
    if status or not (told := watched.handover):
        return status
    if told["dry"]:
        try:
            print(shown(estimate(told["config"], out, told["cores"], told["outputs"])))
        except InputError as error:  # a login node may lack the GPU that the config asks for
            if arguments.estimate:
                raise
            print(f"{len(told['outputs']):,} jobs to do. They cannot be timed here: {error}")
    elif watched.reported:
        print(f"\n{summary(arguments.out / told['folder'])}")
    return 0


def _call(
    config: Record, out: Path, own: list[str], extra: list[str]
) -> tuple[list[str], dict[str, str]]:
    """Snakemake's arguments and environment."""
    file = out / ".snakemake" / "pacssl" / f"config-{digest(config)}.json"
    write_text(file, json.dumps(config))
    command = ["--configfile", str(file), "--no-hooks", *own]
    command += [] if any(a.startswith("--profile") for a in extra) else ["--cores", "all"]
    command += ["--snakefile", str(HOME / "Snakefile"), "--directory", str(out), *extra]
    # Jobs run in `out`, and must still find a user's encoder here.
    search = filter(None, [os.environ.get("PYTHONPATH"), str(Path.cwd()) * (out != Path.cwd())])
    return command, os.environ | {"PYTHONPATH": os.pathsep.join(search)}


def _config(arguments: argparse.Namespace, out: Path) -> Record:
    from pacssl.settings.file import parse_config, read_config
    from pacssl.settings.merge import merged, over_fitted

    given = read_config(_located(arguments.config)) if arguments.config else {}
    if arguments.data:
        source = anchored(data_source(arguments.data, arguments))
        if Path(source["path"]).resolve() == out.resolve():
            raise InputError("The results would be read as images. Give --out another folder.")
        fitted = parse_config(fitted_config(source, arguments, out, given), "the fitted config")
        if "datasets" in given:
            replaced = ["datasets", *["encoder"] * bool(arguments.encoder)]
            config = {"study": fitted["study"]} | given | {key: fitted[key] for key in replaced}
        else:
            config = over_fitted(fitted, given)
    elif len(data_source("", arguments)) > 1 or arguments.encoder:
        raise InputError(
            "The options for images and encoders need --data. A config has keys for them."
        )
    elif "datasets" in given:
        config = given
    else:  # as in the Snakefile
        config = merged(read_config(HOME / "config" / "config.yaml"), given)
    if asked := guarantees(arguments):
        config = merged(config, {"certificate": asked})
    if arguments.only:
        config["only"] = [name for names in arguments.only for name in names.split(",")]
    if isinstance(config.get("downloads"), str):
        config["downloads"] = str(Path(config["downloads"]).expanduser().absolute())
    return anchored(config)


def _located(config: str) -> Path:
    shipped = HOME / "config" / f"{'config' if config == 'demo' else config}.yaml"
    return shipped if shipped.is_file() and not Path(config).is_file() else Path(config)


def _with_shipped_profile(arguments: list[str]) -> list[str]:
    """`--profile NAME` names a shipped profile, unless a folder here has that name."""
    profiles = {
        p.name: str(p) for p in HOME.glob("workflow/profiles/*") if not Path(p.name).is_dir()
    }
    return [
        profiles.get(argument, argument) if before == "--profile" else argument
        for before, argument in zip(["", *arguments], arguments, strict=False)
    ]
