"""Write results.csv, curves.csv and study.json."""

from collections.abc import Sequence

from pacssl.report.gather import write_results
from pacssl.stages.gathering import Outline, gathered
from pacssl.stages.running import Output
from pacssl.store.layout import record_of
from pacssl.store.records import Stored
from pacssl.store.written import written_by


def run(out: Output, outline: Outline, runs: Sequence[Stored] = ()) -> None:
    write_results(gathered(out.study, outline), *out.files)
    for file, modified in out.options.outdated.items():  # which would pass for current
        if file.exists() and file.stat().st_mtime_ns == modified:
            written_by(record_of(out.study, file)).withdraw()
