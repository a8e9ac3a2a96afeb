"""Snakemake's Slurm executor, changed so that it notices every job's end and runs can share a GPU.

Version 2.8 of the Slurm plugin waits for ever on a job that is `CANCELLED by UID`, pre-empted or
lost with its node, or that Slurm has forgotten. It also loses track of all jobs when a query fails.
None of its settings prevents that.
"""

import os
import shlex
import subprocess
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import snakemake_executor_plugin_slurm as slurm
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from snakemake_executor_plugin_pacssl_slurm.sharing import SharedJob

_FAILED_STATES = {
    "BOOT_FAIL",
    "CANCELLED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
# A job that Slurm has forgotten counts as lost only after this many checks, since a network file
# system may be slow to show its success marker.
_CHECKS_UNTIL_LOST = 3


class Executor(slurm.Executor):
    """The Slurm plugin's executor, with its own status checks and requests for shared jobs."""

    def run_jobs(self, jobs: list[Any]) -> None:
        """Submit each job by itself, and never as an array."""
        if self.array_jobs:
            self.logger.warning("pacssl submits no job arrays. See PACSSL_RUNS_PER_JOB instead.")
            self.array_jobs.clear()
        super().run_jobs(jobs)

    def run_job(self, job: Any) -> None:
        """Submit one job, or a group of them as a shared job."""
        try:
            super().run_job(SharedJob(job) if job.is_group() else job)
        except Exception as error:  # the plugin's error handler fails silently on a group
            self.report_job_error(SubmittedJobInfo(job), f"Not submitted: {error.__context__}")

    def report_job_submission(self, job_info: Any, register_job: bool = True) -> None:
        """Tell Snakemake that a job was submitted."""
        super().report_job_submission(_unwrap_shared_job(job_info), register_job)

    def report_job_error(self, job_info: Any, msg: str | None = None, **kwargs: Any) -> None:
        """Tell Snakemake that a job failed."""
        if msg and job_info.job.is_group():  # Snakemake would drop a group's message
            self.logger.error(msg)
        super().report_job_error(_unwrap_shared_job(job_info), msg, **kwargs)

    def additional_general_args(self) -> str:
        """Make a job run its stages itself. The plugin would start Snakemake again for each."""
        return "--executor local --keep-going"

    def get_job_args(self, job: Any) -> str:
        """Give the Snakemake inside a job its cores, and a GPU slot for each stage at a time."""
        slots = job.resources.get("gpu", 0) * (job.at_once if job.is_group() else 1)
        return f"{super().get_job_args(job)} --cores {job.threads} --resources gpu={slots}"

    def get_job_exec_suffix(self, job: Any) -> str:
        """Return the command that a job runs last, if it has succeeded."""
        return f"touch {shlex.quote(str(self._success_marker(job)))}"

    def _success_marker(self, job: Any) -> Path:
        """This file shows that a forgotten job succeeded. Its outputs could be an older job's."""
        return Path(self.tmpdir) / f"{job.jobid}.{job.attempt}.succeeded"

    async def check_active_jobs(
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        """Report the jobs that have ended, and yield the others."""
        settings = self.workflow.executor_settings
        self.next_seconds_between_status_checks = settings.init_seconds_before_status_checks
        for submitted in self._unfinished_jobs(active_jobs) if active_jobs else ():
            yield submitted

    def _unfinished_jobs(self, jobs: list[Any]) -> list[SubmittedJobInfo]:
        try:
            states = _query_states(self.run_uuid, bool(self._submitted_job_clusters))
        except (OSError, subprocess.TimeoutExpired) as error:  # this says nothing about any job
            self.logger.warning(f"squeue failed, and will be asked again: {error}")
            return jobs
        return [job for job in jobs if not self._report_end(job, states.get(job.external_jobid))]

    def _report_end(self, submitted: Any, state: str | None) -> bool:
        """Tell Snakemake if the job has ended, and return whether it has.

        `state` is None if Slurm does not list the job.
        """
        notes, log = submitted.aux, submitted.aux["slurm_logfile"]
        notes["absences"] = 0 if state else notes.get("absences", 0) + 1
        if state == "COMPLETED" or (not state and self._success_marker(submitted.job).exists()):
            if not self.workflow.executor_settings.keep_successful_logs:
                with suppress(OSError):
                    log.unlink()
            self.report_job_success(submitted)
        elif state in _FAILED_STATES or notes["absences"] >= _CHECKS_UNTIL_LOST:
            end = f"ended as {state}" if state else "left the queue without finishing"
            message = f"Slurm job {submitted.external_jobid} {end}. "
            self.report_job_error(submitted, msg=message, aux_logs=[str(log)])
        else:
            return False
        return True


def _query_states(name: str, all_clusters: bool) -> dict[str, str]:
    """Return the state of each job called `name`, by its number, until `MinJobAge` after its end.

    This asks the controller, which alone knows whether a job will run again. Accounting (`sacct`)
    is missing at some sites, and still says PREEMPTED or NODE_FAIL of a job that was requeued.
    """
    # Without --all, a job in a hidden partition would seem forgotten.
    command = ["squeue", f"--name={name}", "--all", "--states=all", "--noheader", "--format=%i|%T"]
    if all_clusters:
        command.append("--clusters=all")
    # So would a job that the user's defaults, such as SQUEUE_PARTITION, leave out.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    if result.returncode:
        raise OSError(result.stderr.strip())
    rows = (line.partition("|") for line in result.stdout.splitlines())
    return {number.strip(): state.strip() for number, _, state in rows if state}


def _unwrap_shared_job(submitted: Any) -> SubmittedJobInfo:
    """Put back the group job that Snakemake's scheduler knows."""
    if isinstance(submitted.job, SharedJob):
        submitted.job = submitted.job.group
    return submitted
