"""`pacssl run` runs the workflow from any folder, or estimates what that would cost."""

import argparse
import contextlib
import json
import sys
from dataclasses import asdict
from pathlib import Path

from pacssl.cli.configs import add_starter_options, assemble_config
from pacssl.runner.journal import Journal, prefix_paths
from pacssl.runner.launcher import Launcher
from pacssl.utils.errors import GUARANTEE_FAILED, InputError
from pacssl.utils.storage import Record, with_format


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.epilog = "Arguments after -- go to Snakemake, as in: pacssl run paper -- --dry-run"
    add = parser.add_argument
    add(
        "config",
        nargs="?",
        help="a YAML file, or the name of a shipped config such as paper (default: the demo)",
    )
    add("--data", metavar="PATH", help="use these images instead of the config's data sets")
    add(
        "--out",
        metavar="DIR",
        type=Path,
        default=Path(),
        help="the folder in which to write results/ (default: the current folder)",
    )
    add(
        "--only",
        metavar="NAME",
        nargs="+",
        action="extend",
        help="make only these tables or figures, such as a4, and run only the jobs that they need",
    )
    add(
        "--estimate",
        action="store_true",
        help="run nothing, and estimate the time and disk space that the remaining jobs need",
    )
    add("--json", action="store_true", help="print the estimate as JSON")
    add_starter_options(parser)


def run(arguments: argparse.Namespace) -> int:
    """Run the study or print its estimate, and return the exit status."""
    if arguments.json and not arguments.estimate:
        raise InputError("--json goes with --estimate. For a run's jobs: pacssl status --json")
    sys.path.append(str(Path.cwd()))  # so that the user's modules are still found from --out
    config = assemble_config(arguments)
    try:
        if arguments.estimate and not arguments.snakemake:
            _print_estimate(arguments, config)
            return 0
        return _run_workflow(arguments, config)
    except InputError as error:
        raise InputError(prefix_paths(str(error), arguments.out)) from error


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
    from pacssl.runner.forecast import forecast_cost, outdated_tasks
    from pacssl.study.study import Study

    arguments.out.mkdir(parents=True, exist_ok=True)
    # A user's module may print, and the standard output may have to be JSON.
    with contextlib.chdir(arguments.out), contextlib.redirect_stdout(sys.stderr):
        study = Study(config)
        if logs is None:
            tasks = outdated_tasks(study)
        else:
            tasks = [task for task in study.tasks.values() if str(task.log) in logs]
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
