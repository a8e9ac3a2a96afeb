"""Start Snakemake for `pacssl run`, show its progress, and keep its own messages in a log."""

import itertools
import json
import os
import shlex
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from tqdm import tqdm

from pacssl.config.loading import nest_dotted_keys
from pacssl.runner.journal import JobStatus, Journal, describe_progress, prefix_paths, share_done
from pacssl.runner.supervisor import REPORT_VARIABLE, ChildReport, run_snakemake
from pacssl.store.fingerprints import HOME
from pacssl.store.output_folder import move_result_aside
from pacssl.utils.errors import InputError
from pacssl.utils.progress import SILENCE_SECONDS
from pacssl.utils.storage import Record, digest, write_text
from pacssl.utils.text import (
    escape_controls,
    format_count,
    format_duration,
    print_notice,
    without_secrets,
)

_LOG_LINES_SHOWN = 15
_FAILURES_SHOWN = 10
_MAX_SECONDS_BETWEEN_LINES = 600


class Launcher:
    """Runs the workflow in the folder `out`, which messages name as the user gave it."""

    def __init__(self, out: Path) -> None:
        self.report = ChildReport()
        """What Snakemake's process has reported so far."""
        self._out = out
        name = f"{time.strftime('%Y-%m-%dT%H%M%S')}.{os.getpid()}.pacssl.log"
        self._log = out / ".snakemake" / "log" / name
        self._display: ProgressDisplay | None = None

    @property
    def study_folder(self) -> Path:
        """The study's folder, which is known once Snakemake has planned it."""
        return self._out / self.report.folder

    def run(self, config: Record, extra: list[str], dry_run: bool = False) -> int:
        """Run a config with these extra arguments for Snakemake, and return the exit status."""
        arguments = _snakemake_arguments(config, self._out.absolute(), extra)
        if dry_run:
            arguments.insert(0, "--dry-run")
        status, output = self._run_once(arguments)
        for _ in range(2):  # another run may take the lock that this one has just cleared
            if not self.report.locked:
                break
            self._check_no_other_run()
            self._run_once(["--unlock", *arguments])
            status, output = self._run_once(arguments)
        if self.report.input_error:
            raise InputError(self.report.input_error)
        if self.report.has_schedule or status:
            with self._log.open("a") as log:
                log.write(output)
        if status >= 128:
            _notify("Stopped. The same command resumes from the last checkpoints.")
        elif status:
            self._explain_failure()
        elif not self.report.has_schedule:  # with an option such as --summary, that is the result
            print(output, end="")
            _notify(*self._log_lines())
        return status

    def _run_once(self, arguments: list[str]) -> tuple[int, str]:
        """Run Snakemake, and return its exit status and its standard output."""
        # Jobs run in `out`, and must still find the user's modules in the working directory.
        here = None if self._out.absolute() == Path.cwd() else str(Path.cwd())
        python_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), here]))
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch, self._log.open("wb") as log:
            report, output = Path(scratch, "report"), Path(scratch, "output")
            environment = os.environ | {"PYTHONPATH": python_path, REPORT_VARIABLE: str(report)}
            with output.open("wb") as stdout:
                refresh = partial(self._refresh, report)
                status = run_snakemake(arguments, environment, stdout, log, refresh)
            self._announce_start(report)  # it may have ended within a second
            if self._display:
                self._display.close(interrupted=status >= 128)
            self.report = ChildReport.read(report)
            return status, output.read_text(errors="replace")

    def _refresh(self, report: Path) -> None:
        self._announce_start(report)
        if self._display:
            self._display.refresh()

    def _announce_start(self, path: Path) -> None:
        """As soon as Snakemake has chosen its jobs, say what has changed and start the display."""
        if self.report.has_schedule or not (report := ChildReport.read(path)).has_schedule:
            return
        self.report = report
        _notify(*report.notices, f"Snakemake's log: {self._log}")
        if report.dry_run:
            return
        move_result_aside(self._out)
        if report.scheduled_logs:
            self._display = ProgressDisplay(self._out, report.folder)
        else:
            _notify("Nothing to be done.")

    def _check_no_other_run(self) -> None:
        """Raise an error if the lock belongs to a live Snakemake, rather than a killed one."""
        beats = Journal(self.study_folder).live_runs()
        others = [f"process {beat.pid} on {beat.host}" for beat in beats]
        # A Snakemake that runs without our logger plugin has no heartbeat.
        for process in psutil.process_iter(["cwd", "cmdline"]):
            words = {Path(word).name for word in (process.info["cmdline"] or [])[:4]}
            if "snakemake" in words and process.info["cwd"] == str(self._out.resolve()):
                others.append(f"process {process.pid}")
        if others:
            raise InputError(
                f"Another run is at work on {self.study_folder}: {others[0]}. Wait for it, or stop "
                f"it. A run on another host counts as ended after {SILENCE_SECONDS} seconds "
                "without a sign of life."
            )

    def _explain_failure(self) -> None:
        jobs = self._display.jobs if self._display else []
        if failed := sum(job.state == "failed" and job.failures > 0 for job in jobs):
            folder = shlex.quote(str(self.study_folder))
            _notify(f"{format_count(failed, 'job')} failed. For the causes: pacssl status {folder}")
        else:
            _notify(
                f"Snakemake failed. Its log, {self._log}, ends:",
                *self._log_lines()[-_LOG_LINES_SHOWN:],
                "Snakemake's own options go after `--`, as in: pacssl run -- --keep-going",
            )

    def _log_lines(self) -> list[str]:
        return prefix_paths(self._log.read_text(errors="replace"), self._out).splitlines()


class ProgressDisplay:
    """Shows a run's progress and failures: as a bar on a terminal, and otherwise as lines."""

    def __init__(self, out: Path, folder: str) -> None:
        self.jobs: list[JobStatus] = []
        self._out = out
        self._journal = Journal(out / folder)
        self._began = time.monotonic()
        layout = "{percentage:3.0f}% {bar} {desc}"
        self._bar = tqdm(total=1, disable=None, dynamic_ncols=True, bar_format=layout)
        self._last_milestone: object = None
        self._failures_seen: Counter[str] = Counter()

    def refresh(self, final: bool = False) -> None:
        """Read the journal, and show any new failures and the progress."""
        # Neither a damaged journal nor a closed pipe is a reason to stop the jobs.
        with suppress(InputError, OSError):
            self.jobs = self._journal.jobs()
            self._show_failures()
            self._show_progress(final)

    def close(self, interrupted: bool) -> None:
        """Show the final state, unless an interruption made all running jobs fail."""
        if not interrupted:
            self.refresh(final=True)
        self._bar.close()

    def _show_progress(self, final: bool) -> None:
        share, elapsed = share_done(self.jobs), time.monotonic() - self._began
        text = describe_progress(self.jobs, with_time_left=not final)
        if final:
            text += f", after {format_duration(elapsed)}"
        # Without a terminal, a line is printed whenever one of these changes.
        milestone = min(int(10 * share), 9), elapsed // _MAX_SECONDS_BETWEEN_LINES, final
        if not self._bar.disable:
            self._bar.n = share
            self._bar.set_description_str(text)
        elif milestone != self._last_milestone:
            print_notice(f"{time.strftime('%H:%M:%S')} {share:4.0%} {text}")
        self._last_milestone = milestone

    def _show_failures(self) -> None:
        for job in self.jobs:
            if job.failures <= self._failures_seen[job.record]:
                continue
            self._failures_seen[job.record] = job.failures
            if len(self._failures_seen) <= _FAILURES_SHOWN:
                cause = prefix_paths(job.cause or "", self._out)
                log = self._journal.folder / job.log
                message = f"{job.title} failed: {cause}\n  Its log: {log}"
                self._bar.write(escape_controls(message), file=sys.stderr)


def _snakemake_arguments(config: Record, out: Path, extra: list[str]) -> list[str]:
    """Write the config to a file below `out`, and return the arguments that run it there."""
    if without_secrets(config) != config:
        raise InputError("The config holds a secret. Give a Hub token in HF_TOKEN instead.")
    file = out / ".snakemake" / "pacssl" / f"config-{digest(config)}.json"
    write_text(file, json.dumps(config))
    arguments = ["--configfile", str(file), "--logger", "pacssl"]
    if "{" in str(out.resolve()):  # the default backend reads the path of its locks as a pattern
        arguments += ["--persistence-backend", "db"]
    if not any(argument.startswith("--profile") for argument in extra):
        arguments += ["--cores", "all"]
    arguments += ["--workflow-profile", str(HOME / "profiles" / "default")]
    arguments += ["--snakefile", str(HOME / "Snakefile"), "--directory", str(out)]
    return [*arguments, *nest_dotted_keys(_resolve_profiles(extra))]


def _resolve_profiles(arguments: list[str]) -> list[str]:
    """Let `--profile NAME` name a shipped profile, unless a folder here has that name."""
    folders = HOME.glob("workflow/profiles/*")
    shipped = {folder.name: str(folder) for folder in folders if not Path(folder.name).is_dir()}
    return [
        shipped.get(argument, argument) if previous == "--profile" else argument
        for previous, argument in itertools.pairwise(["", *arguments])
    ]


def _notify(*lines: str) -> None:
    with suppress(OSError):  # a closed pipe is no reason to abandon the jobs
        for line in lines:
            print_notice(line)
