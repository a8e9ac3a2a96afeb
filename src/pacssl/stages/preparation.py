"""The stage `data`: decode a data set once, and store it in its three splits."""

from pacssl.config.data_settings import DataSettings
from pacssl.data.preparing import prepare
from pacssl.stages.running import StageContext
from pacssl.store.kept import link_or_copy
from pacssl.store.layout import manifest_copy_of
from pacssl.store.records import source_paths
from pacssl.utils.storage import Record


def prepare_data(out: StageContext, data: Record, source_checksum: str) -> None:
    """Store the data set that the settings `data` describe.

    `data` lacks the paths of the images, so that moving them changes no record. The record knows
    the images by `source_checksum` instead.
    """
    settings = DataSettings.model_validate(data | out.options.source)
    paths = [path for path in (settings.path, settings.labels) if path]
    source = [spelling for path in paths for spelling in source_paths(path)]
    provenance = out.provenance.model_dump(mode="json", exclude_defaults=True) | {"source": source}
    prepare(settings, out.record.parent, out.options.downloads, provenance)
    link_or_copy(out.record, manifest_copy_of(out.record), link=False)
