"""The progress of `pacssl run`: one bar on a terminal, and a line now and then anywhere else."""

import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from pacssl.cli.amounts import duration, rebased
from pacssl.errors import InputError
from pacssl.study.journal import Journal
from pacssl.study.standing import Standing, outlook_of, standings

_QUIET_SECONDS, _TOLD_FAILURES = 600, 10


def progress_in_words(jobs: list[Standing], going: bool = True) -> tuple[float, str]:
    share, seconds = outlook_of(jobs, time.time())
    states = Counter(job.state for job in jobs if job.entry.scheduled)
    parts = [f"{states['done']:,} of {states.total():,} jobs done"]
    parts += [f"{states[state]:,} {state}" for state in ("running", "failed") if states[state]]
    if going and (states["running"] or states["waiting"]):
        parts += ["time left unknown" if seconds is None else f"about {duration(seconds)} left"]
    return share, ", ".join(parts)


class Display:
    def __init__(self, out: Path, folder: Path, shown: bool) -> None:
        self._out, self._journal, self._began = out, Journal(out / folder), time.monotonic()
        self._bar = tqdm(
            total=1,
            disable=None if shown else True,
            dynamic_ncols=True,
            bar_format="{percentage:3.0f}% {bar} {desc}",
        )
        self._shown, self._mark = shown, (-1, False, 0.0)
        self._told: Counter[str] = Counter()
        self.jobs: list[Standing] = []

    def refresh(self, last: bool = False, stopped: bool = False) -> None:
        # Neither a damaged journal nor a closed pipe is a reason to stop the jobs.
        with suppress(InputError, OSError):
            self.jobs = standings(self._journal)
            if stopped:  # the jobs that the user ended are no news
                self.jobs = [replace(j, state="waiting") if j.cause else j for j in self.jobs]
            else:
                self._tell_failures()
            share, words = progress_in_words(self.jobs, going=not last)
            elapsed = time.monotonic() - self._began
            words += f", after {duration(elapsed)}" * last
            mark = int(10 * share), "about" in words, elapsed // _QUIET_SECONDS
            if not self._bar.disable:
                self._bar.n = min(max(share, 0), 1)
                self._bar.set_description_str(words)
            elif self._shown and (last or mark != self._mark):
                print(f"{time.strftime('%H:%M:%S')} {share:4.0%} {words}", file=sys.stderr)
            self._mark = mark
        if last:
            self._bar.close()

    def _tell_failures(self) -> None:
        for entry in (job.entry for job in self.jobs):
            if entry.failures > self._told[entry.record]:
                self._told[entry.record] = entry.failures
                if len(self._told) <= _TOLD_FAILURES:
                    cause, log = rebased(entry.cause or "", self._out), entry.log
                    text = f"{entry.title} failed: {cause}\n  Its log: {self._journal.folder / log}"
                    self._bar.write(text, file=sys.stderr)
