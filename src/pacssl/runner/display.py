"""The progress of `pacssl run`: one bar on a terminal, and a line now and then anywhere else."""

import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from pacssl.runner.journal import Entry, Journal, rebased
from pacssl.runner.outlook import progress_in_words, share_done
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_duration

_QUIET_SECONDS, _TOLD_FAILURES = 600, 10


class Display:
    def __init__(self, out: Path, folder: str) -> None:
        self._out, self._journal, self._began = out, Journal(out / folder), time.monotonic()
        form = "{percentage:3.0f}% {bar} {desc}"
        self._bar = tqdm(total=1, disable=None, dynamic_ncols=True, bar_format=form)
        self._mark: object = None
        self._told: Counter[str] = Counter()
        self.jobs: list[Entry] = []

    def refresh(self, last: bool = False, stopped: bool = False) -> None:
        # Neither a damaged journal nor a closed pipe is a reason to stop the jobs.
        with suppress(InputError, OSError):
            self.jobs = self._journal.jobs()
            if not stopped:  # the jobs that the user ended are no news
                self._tell_failures()
                self._show(last)
        if last:
            self._bar.close()

    def _show(self, last: bool) -> None:
        share, words = share_done(self.jobs), progress_in_words(self.jobs, going=not last)
        elapsed = time.monotonic() - self._began
        if last:
            words += f", after {format_duration(elapsed)}"
        mark = min(int(10 * share), 9), elapsed // _QUIET_SECONDS, last
        if not self._bar.disable:
            self._bar.n = share
            self._bar.set_description_str(words)
        elif mark != self._mark:
            print(f"{time.strftime('%H:%M:%S')} {share:4.0%} {words}", file=sys.stderr)
        self._mark = mark

    def _tell_failures(self) -> None:
        for job in (job for job in self.jobs if job.failures > self._told[job.record]):
            self._told[job.record] = job.failures
            if len(self._told) <= _TOLD_FAILURES:
                cause, log = rebased(job.cause or "", self._out), self._journal.folder / job.log
                self._bar.write(f"{job.title} failed: {cause}\n  Its log: {log}", file=sys.stderr)
