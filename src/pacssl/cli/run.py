"""`pacssl run`: the workflow, from any folder."""

import argparse
import contextlib
import itertools
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from pacssl.cli.options import anchored, data_source, guarantees
from pacssl.cli.own_images import add_fitting_options, fitted_config
from pacssl.runner.journal import Journal, rebased
from pacssl.runner.launcher import Launcher
from pacssl.store.fingerprints import HOME
from pacssl.utils.errors import GUARANTEE_FAILED, InputError
from pacssl.utils.storage import Record, digest, with_format, write_text
from pacssl.utils.text import without_secrets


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
    sys.path.append(str(Path.cwd()))
    config = _config(arguments, arguments.out.absolute())
    try:
        if arguments.estimate and not arguments.snakemake:
            print(_estimate(arguments, config))
            return 0
        return _run_snakemake(arguments, config)
    except InputError as error:
        raise InputError(rebased(str(error), arguments.out)) from error


def _run_snakemake(arguments: argparse.Namespace, config: Record) -> int:
    out = arguments.out.absolute()
    # Jobs run in `out`, and must still find a user's encoder here.
    search = [os.environ.get("PYTHONPATH"), None if out == Path.cwd() else str(Path.cwd())]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, search))}
    launcher = Launcher(arguments.out, environment)
    status, told = launcher.run(_command(arguments, config, out)), launcher.handover
    if status or not told.begun:
        return status
    if told.dry:
        try:
            print(_estimate(arguments, told.config, set(told.logs)))
        except InputError as error:  # a login node may lack the GPU that the config asks for
            if arguments.estimate:
                raise
            print(f"{len(told.logs):,} jobs to do. They cannot be timed here: {error}")
        return 0
    return _conclude(arguments.out / told.folder, launcher.reported)


def _conclude(study: Path, reported: bool) -> int:
    """Print the summary if the report was made, and else only what failed."""
    from pacssl.report import findings
    from pacssl.report.pages.summary import summarise_failures, summarise_study
    from pacssl.report.results_files import read_results

    if not any(job.stage == "results" and job.state == "done" for job in Journal(study).jobs()):
        return 0
    failed = findings.guarantee_failed(results := read_results(study))
    if reported or failed:
        print(f"\n{summarise_study(study) if reported else summarise_failures(results)}")
    return GUARANTEE_FAILED if failed else 0


def _command(arguments: argparse.Namespace, config: Record, out: Path) -> list[str]:
    if without_secrets(config) != config:
        raise InputError("The config holds a secret. Give a Hub token in HF_TOKEN instead.")
    file = out / ".snakemake" / "pacssl" / f"config-{digest(config)}.json"
    write_text(file, json.dumps(config))
    extra = list(_as_snakemake_takes(arguments.snakemake))
    command = ["--configfile", str(file), "--logger", "pacssl"]
    if arguments.estimate:
        command.append("--dry-run")
    if "{" in str(out.resolve()):  # the file backend reads the path of its locks as a pattern
        command += ["--persistence-backend", "db"]
    if not any(argument.startswith("--profile") for argument in extra):
        command += ["--cores", "all"]
    command += ["--workflow-profile", str(HOME / "profiles" / "default")]
    return [*command, "--snakefile", str(HOME / "Snakefile"), "--directory", str(out), *extra]


def _as_snakemake_takes(arguments: list[str]) -> Iterator[str]:
    """`--profile NAME` names a shipped profile, unless a folder here has that name."""
    shipped = {p.name: p for p in HOME.glob("workflow/profiles/*") if not Path(p.name).is_dir()}
    for before, argument in itertools.pairwise(["", *arguments]):
        if before == "--profile":
            yield str(shipped.get(argument, argument))
        elif argument.startswith("--slurm-") and "--executor" not in arguments:
            yield "--pacssl-" + argument.removeprefix("--")
        else:
            yield argument


def _estimate(arguments: argparse.Namespace, config: Record, logs: set[str] | None = None) -> str:
    """Of the jobs with these `logs`, or of all that are outdated."""
    from pacssl.runner.forecast import forecast, outdated
    from pacssl.study.study import Study

    arguments.out.mkdir(parents=True, exist_ok=True)
    # A user's module may print, and the standard output may be JSON.
    with contextlib.chdir(arguments.out), contextlib.redirect_stdout(sys.stderr):
        plan = Study(config)
        listed = [task for task in plan.tasks.values() if str(task.log) in (logs or ())]
        tasks = outdated(plan) if logs is None else listed
        found = forecast(plan, tasks, _cores(arguments.snakemake))
    if arguments.json:
        return json.dumps(with_format("estimate", asdict(found)), indent=1)
    return str(found)


def _cores(arguments: list[str]) -> int:
    from snakemake.utils import available_cpu_count

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--cores", "-c", nargs="?")
    given = parser.parse_known_args(arguments)[0].cores or ""
    return int(given) if given.isdecimal() else available_cpu_count()


def _config(arguments: argparse.Namespace, out: Path) -> Record:
    from pacssl.config.file import parse_config, read_config
    from pacssl.config.merge import merged, over_fitted
    from pacssl.store.migration import restore_fitted_recipe

    given = read_config(_located(arguments.config)) if arguments.config else {}
    if arguments.data:
        source = anchored(data_source(arguments.data, arguments))
        _refuse_results_among_images(source["path"], out)
        fitted = parse_config(fitted_config(source, arguments, out), "the fitted config")
        if given.get("keep_weights") or "keep_weights=true" in map(str.lower, arguments.snakemake):
            study = out / "results" / str(given.get("study", fitted["study"]))
            fitted = restore_fitted_recipe(fitted, source, study)
        if "datasets" in given:
            replaced = ["datasets", "encoder"] if arguments.encoder else ["datasets"]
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
    config = anchored(config)
    for data in config["datasets"] if isinstance(config["datasets"], list) else ():
        if isinstance(data, dict) and isinstance(data.get("path"), str):
            _refuse_results_among_images(data["path"], out)
    return config


def _refuse_results_among_images(data: str, out: Path) -> None:
    results = (out / "results").resolve()
    if results.is_relative_to(images := Path(data).resolve()) or images.parent == results:
        raise InputError(
            f"The results in {results} would mix with the images in {data}. Give --out a folder "
            "outside them."
        )


def _located(config: str) -> Path:
    name = f"{'config' if config == 'demo' else config}.yaml"
    candidates = [Path(config), HOME / "config" / name, HOME / "config" / "published" / name]
    return next((path for path in candidates if path.is_file()), Path(config))
