"""Snakemake's Slurm executor, amended so that a job's end is always noticed, and runs share a GPU.

Version 2.8 of the plugin waits for ever on a job that is `CANCELLED by UID`, pre-empted or lost
with its node, or that Slurm has forgotten, and loses sight of all jobs when a query fails. None of
its settings mends that.
"""

import shlex
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import snakemake_executor_plugin_slurm as slurm
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from snakemake_executor_plugin_pacssl_slurm.job_states import (
    FAILED,
    SUCCEEDED,
    NoAnswer,
    job_states,
)
from snakemake_executor_plugin_pacssl_slurm.sharing import SharedJob

# A network file system may show a job's mark late, so it is lost only after so many checks.
ABSENCES = 3


class Executor(slurm.Executor):
    def run_jobs(self, jobs: list[Any]) -> None:
        if self.array_jobs:
            self.logger.warning("pacssl submits no job arrays. See PACSSL_RUNS_PER_JOB instead.")
            self.array_jobs.clear()
        super().run_jobs(jobs)

    def run_job(self, job: Any) -> None:
        try:
            super().run_job(SharedJob(job) if job.is_group() else job)
        except Exception as error:  # the plugin's own handler fails on a group, and nobody hears
            self.report_job_error(SubmittedJobInfo(job), f"Not submitted: {error.__context__}")

    def report_job_submission(self, job_info: Any, register_job: bool = True) -> None:
        super().report_job_submission(_as_scheduled(job_info), register_job)

    def report_job_error(self, job_info: Any, msg: str | None = None, **kwargs: Any) -> None:
        if msg and job_info.job.is_group():  # Snakemake drops a group's message
            self.logger.error(msg)
        super().report_job_error(_as_scheduled(job_info), msg, **kwargs)

    def additional_general_args(self) -> str:
        """The job runs its stages itself. The plugin would plan again for each, under `srun`."""
        return "--executor local --keep-going"

    def get_job_args(self, job: Any) -> str:
        slots = job.resources.get("gpu", 0) * (job.at_once if job.is_group() else 1)
        return f"{super().get_job_args(job)} --cores {job.threads} --resources gpu={slots}"

    def get_job_exec_suffix(self, job: Any) -> str:
        return f"touch {shlex.quote(str(self._mark(job)))}"

    def _mark(self, job: Any) -> Path:
        """Shows success once Slurm has forgotten the job. Outputs may be an older job's."""
        return Path(self.tmpdir) / f"{job.jobid}.{job.attempt}.succeeded"

    async def check_active_jobs(
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        settings = self.workflow.executor_settings
        self.next_seconds_between_status_checks = settings.init_seconds_before_status_checks
        for submitted in self._unfinished(active_jobs) if active_jobs else ():
            yield submitted

    def _unfinished(self, jobs: list[Any]) -> list[SubmittedJobInfo]:
        try:
            states = job_states(self.run_uuid, bool(self._submitted_job_clusters))
        except NoAnswer as error:
            self.logger.warning(f"squeue failed, and will be asked again: {error}")
            return jobs
        return [job for job in jobs if not self._report_end(job, states.get(job.external_jobid))]

    def _report_end(self, submitted: Any, state: str | None) -> bool:
        """Tell Snakemake if the job has ended, and return whether it has."""
        notes, log = submitted.aux, submitted.aux["slurm_logfile"]
        notes["absences"] = 0 if state else notes.get("absences", 0) + 1
        if state == SUCCEEDED or (not state and self._mark(submitted.job).exists()):
            if not self.workflow.executor_settings.keep_successful_logs:
                with suppress(OSError):
                    log.unlink()
            self.report_job_success(submitted)
        elif state in FAILED or notes["absences"] >= ABSENCES:
            end = f"ended as {state}" if state else "left the queue without finishing"
            message = f"Slurm job {submitted.external_jobid} {end}. "
            self.report_job_error(submitted, msg=message, aux_logs=[str(log)])
        else:
            return False
        return True


def _as_scheduled(submitted: Any) -> SubmittedJobInfo:
    if isinstance(submitted.job, SharedJob):
        submitted.job = submitted.job.group
    return submitted
