"""`pacssl run` assembles a config and runs the workflow on it, or estimates the cost."""

import argparse
import contextlib
import json
import sys
from dataclasses import asdict
from pathlib import Path

from pacssl.cli.first_steps import add_starter_options, fit_starter_config
from pacssl.cli.options import (
    GUARANTEE_OPTIONS,
    READING_OPTIONS,
    dataset_keys,
    given_keys,
    with_absolute_paths,
)
from pacssl.config.grid import merge_over_starter, merge_settings
from pacssl.config.loading import parse_config, read_config
from pacssl.runner.journal import Journal, prefix_paths
from pacssl.runner.launcher import Launcher
from pacssl.store.fingerprints import HOME
from pacssl.utils.errors import GUARANTEE_FAILED, InputError
from pacssl.utils.plugins import search_working_directory
from pacssl.utils.storage import Record, with_format

_DEMO = HOME / "config" / "config.yaml"


def declare_run(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `pacssl run`."""
    parser.set_defaults(handler=_run)
    parser.epilog = "Arguments after -- go to Snakemake, as in: pacssl run paper -- --dry-run"
    add = parser.add_argument
    add("config", nargs="?", help="a YAML file, or a shipped config such as paper (default: demo)")
    add("--data", metavar="PATH", help="use these images instead of the config's data sets")
    add("--out", metavar="DIR", type=Path, default=".", help="where results/ goes (default: here)")
    add(
        "--only",
        metavar="NAME",
        nargs="+",
        action="extend",
        help="make only these tables or figures, such as a4, and run only the jobs that they need",
    )
    add("--estimate", action="store_true", help="run nothing; estimate the time and disk needed")
    add("--json", action="store_true", help="print the estimate as JSON")
    add_starter_options(parser)


def _run(arguments: argparse.Namespace) -> int:
    if arguments.json and not arguments.estimate:
        raise InputError("--json goes with --estimate. For a run's jobs: pacssl status --json")
    search_working_directory()  # so that the user's modules are still found from --out
    config = _assemble_config(arguments)
    try:
        if arguments.estimate and not arguments.snakemake:
            _print_estimate(arguments, config)
            return 0
        return _run_workflow(arguments, config)
    except InputError as error:
        raise InputError(prefix_paths(str(error), arguments.out)) from error


def _assemble_config(arguments: argparse.Namespace) -> Record:
    """Return the config that the arguments of `pacssl run` ask for, with absolute paths."""
    out = arguments.out.absolute()
    given = read_config(find_config(arguments.config)) if arguments.config else {}
    if arguments.data:
        config = _config_for_images(given, arguments, out)
    elif given_keys(READING_OPTIONS, arguments) or arguments.encoder:
        raise InputError(
            "The options for images and encoders need --data. A config has keys for them."
        )
    elif "datasets" in given:
        config = given
    else:  # a config without data sets adjusts the demo, as it does in the Snakefile
        config = merge_settings(read_config(_DEMO), given)
    if certificate := given_keys(GUARANTEE_OPTIONS, arguments):
        config = merge_settings(config, {"certificate": certificate})
    if arguments.finetune and not config.get("finetune"):
        config["finetune"] = True
    if arguments.only:
        config["only"] = [name for names in arguments.only for name in names.split(",")]
    if isinstance(config.get("downloads"), str):
        config["downloads"] = str(Path(config["downloads"]).expanduser().absolute())
    config = with_absolute_paths(config)
    # The workflow validates the config later, so its values may still have any type.
    for dataset in config["datasets"] if isinstance(config["datasets"], list) else ():
        if isinstance(dataset, dict) and isinstance(dataset.get("path"), str):
            _check_results_apart(dataset["path"], out)
    return config


def find_config(name: str) -> Path:
    """Return the file of this name if there is one, and otherwise the shipped config of it."""
    shipped = [_DEMO.parent / folder / f"{name}.yaml" for folder in ("", "published")]
    candidates = [Path(name), _DEMO] if name == "demo" else [Path(name), *shipped]
    return next((path for path in candidates if path.is_file()), Path(name))


def _config_for_images(given: Record, arguments: argparse.Namespace, out: Path) -> Record:
    """Combine the starter config for `--data` with the config file that was `given`, if any."""
    from pacssl.store.migration import restore_fitted_recipe
    from pacssl.study.datasets import read_labels_as_before
    from pacssl.study.starter import name_dataset

    dataset = with_absolute_paths(dataset_keys(arguments.data, arguments))
    _check_results_apart(dataset["path"], out)
    name, overrides = name_dataset(dataset)["name"], set(map(str.lower, arguments.snakemake))
    study = out / "results" / str(given.get("study", name))
    # An earlier release fitted other settings to the same images, and stored its runs by them.
    as_before = given.get("keep_weights") or overrides & {"keep_weights=true", "keep_weights=all"}
    if as_before:
        dataset |= read_labels_as_before(study, name, dataset)
    starter = parse_config(fit_starter_config(dataset, arguments, out), "the fitted config")
    if as_before:
        starter = restore_fitted_recipe(starter, dataset, study)
    if "datasets" not in given:
        return merge_over_starter(starter, given)
    replaced = ["datasets", "encoder"] if arguments.encoder else ["datasets"]
    return {"study": starter["study"]} | given | {key: starter[key] for key in replaced}


def _check_results_apart(data: str, out: Path) -> None:
    results, images = (out / "results").resolve(), Path(data).resolve()
    if results.is_relative_to(images) or images.parent == results:
        raise InputError(
            f"The results in {results} would mix with the images in {data}. Give --out a folder "
            "outside them."
        )


def _run_workflow(arguments: argparse.Namespace, config: Record) -> int:
    launcher = Launcher(arguments.out)
    # Only Snakemake can say which jobs its arguments select, so an estimate then needs a dry run.
    status = launcher.run(config, arguments.snakemake, dry_run=arguments.estimate)
    report = launcher.report
    if status or report.scheduled_logs is None:
        return status
    if not report.dry_run:
        return _print_outcome(launcher.study_folder)
    try:
        _print_estimate(arguments, report.config, set(report.scheduled_logs))
    except InputError as error:  # a login node may lack the GPU that the config asks for
        if arguments.estimate:
            raise
        print(f"{len(report.scheduled_logs):,} jobs to do. They cannot be timed here: {error}")
    return 0


def _print_outcome(study: Path) -> int:
    """Print the summary if the report is current, and else only the guarantees that failed."""
    from pacssl.report import findings
    from pacssl.report.pages.summary import summarise_failures, summarise_study
    from pacssl.report.results import read_results

    stages_done = {job.stage for job in Journal(study).jobs() if job.state == "done"}
    if "results" not in stages_done:
        return 0
    results = read_results(study)
    failed = findings.guarantee_failed(results)
    if "report" in stages_done:
        print(f"\n{summarise_study(study)}")
    elif failed:
        print(f"\n{summarise_failures(results)}")
    return GUARANTEE_FAILED if failed else 0


def _print_estimate(
    arguments: argparse.Namespace, config: Record, logs: set[str] | None = None
) -> None:
    """Print the cost of the jobs that have these `logs`, or by default of all outdated jobs."""
    from pacssl.runner.forecast import forecast_cost, outdated_tasks, scheduled_tasks
    from pacssl.study.study import Study

    arguments.out.mkdir(parents=True, exist_ok=True)
    # A user's module may print, and the standard output may have to be JSON.
    with contextlib.chdir(arguments.out), contextlib.redirect_stdout(sys.stderr):
        study = Study(config)
        tasks = outdated_tasks(study) if logs is None else scheduled_tasks(study, logs)
        forecast = forecast_cost(study, tasks, _count_cores(arguments.snakemake))
    if arguments.json:
        print(json.dumps(with_format("estimate", asdict(forecast)), indent=1))
    else:
        print(forecast)


def _count_cores(snakemake_arguments: list[str]) -> int:
    from snakemake.utils import available_cpu_count

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--cores", "-c", nargs="?")
    given = parser.parse_known_args(snakemake_arguments)[0].cores or ""
    return int(given) if given.isdecimal() else available_cpu_count()
