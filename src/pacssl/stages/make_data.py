"""Decode a data set once, and cut it into its three splits."""

from pacssl.data.prepare import prepare
from pacssl.settings.data import DataSettings
from pacssl.study.job import Job
from pacssl.study.records import source_paths


def run(job: Job) -> None:
    settings, folder = DataSettings(**job.settings.data, **job.machine.source), job.output.parent
    places = (path for path in (settings.path, settings.labels) if path)
    source = {"source": [spelling for path in places for spelling in source_paths(path)]}
    provenance = job.provenance.model_dump(mode="json", exclude_defaults=True) | source
    prepare(settings, folder, job.machine.downloads, provenance, folder.parents[2] / ".rehearsals")
