"""Store a data set's splits in the layout that `store` opens."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from pacssl.config.data_settings import DataSettings
from pacssl.data import named, store
from pacssl.data.collection import collect
from pacssl.data.draft import Draft, KeptDraft, draft_of
from pacssl.data.locate import read_source
from pacssl.data.readers.detection import list_files
from pacssl.data.scan import Decoded, check_space
from pacssl.data.scan_cache import cached, for_now
from pacssl.data.store import Manifest
from pacssl.utils.storage import Record, atomic, write_record


def prepare(settings: DataSettings, folder: Path, downloads: Path, provenance: Record) -> Manifest:
    with (
        atomic(folder / store.IMAGES) as scratch,
        _drafted(settings, folder, downloads) as (draft, decoded),
    ):
        slots = decoded.slots(draft.arrays[store.DIGESTS])
        shape = (len(slots), *draft.manifest.shape)
        check_space(folder, math.prod(shape))
        with scratch.open("wb") as images:
            header = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(images, header)
            images.writelines(decoded.pixels(slot).data for slot in slots.tolist())
        # An old manifest must never describe new images.
        (folder / store.MANIFEST).unlink(missing_ok=True)

    for name, array in draft.arrays.items():
        with atomic(folder / name) as scratch:
            np.save(scratch, array)
    write_record(folder / store.NAMES, "names", {"names": draft.names})
    sums = store.checksums(folder, draft.arrays, draft.manifest.label_names, draft.manifest.sizes)
    manifest = draft.manifest.model_copy(update=sums | {"provenance": provenance})
    write_record(folder / store.MANIFEST, "dataset", manifest.model_dump(mode="json"))
    return manifest


@contextmanager
def _drafted(
    settings: DataSettings, folder: Path, downloads: Path
) -> Iterator[tuple[Draft, Decoded]]:
    """As planning left them, if it did."""
    keeper = partial(for_now, folder)
    if settings.path is None:
        source = named.fetch(settings, downloads)
    else:
        listing = list_files(settings)
        if not settings.benchmark:
            keeper = partial(cached, downloads, settings.path)
        if draft := KeptDraft(listing, settings, downloads).draft():
            with cached(downloads, settings.path, draft.manifest.decoding) as decoded:
                if np.isin(draft.arrays[store.DIGESTS], decoded.records["file"]).all():
                    yield draft, decoded
                    return
        source = read_source(listing, settings)
    with collect(source, settings, keeper) as found:
        yield draft_of(found), found.scan.decoded
