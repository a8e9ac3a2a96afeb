"""A prepared data set but for its pixels. Planning makes it, and leaves it for `prepare`."""

import base64
import hashlib
import io
import json
import os
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from pacssl.config.data_settings import DataSettings
from pacssl.data import named, store
from pacssl.data.readers.listing import Listing
from pacssl.data.store import Joined, Manifest
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, atomic, digest

if TYPE_CHECKING:
    from pacssl.data.collection import Collection

THUMBNAIL_SIDE = 64


@dataclass(frozen=True)
class Draft:
    manifest: Manifest
    """Without checksums and provenance."""
    names: list[str]
    arrays: dict[str, np.ndarray]


def draft_of(found: "Collection") -> Draft:
    found.check()
    source, rows, cut, decoded = found.source, found.rows, found.division.cut, found.scan.decoded
    priors_first = np.argsort(~found.known_classes, kind="stable")
    labels = np.argsort(priors_first)[rows.labels] if source.classes else rows.labels
    names = [_as_text(rows.names[row]) for row in cut.order.tolist()]
    mean, std = decoded.moments(found.scan.slots[cut.prior])
    samples = [] if found.settings.benchmark else found.samples_of_copies()
    manifest = Manifest(
        title=named.title(found.settings, source),
        classes=found.classes,
        other_classes=[source.classes[index] for index in priors_first[len(found.classes) :]],
        shape=decoded.decoding.shape,
        sizes=cut.sizes,
        units=cut.units,
        prior_fraction=cut.prior_fraction,
        population=found.population,
        decoding=decoded.decoding,
        names=digest(names),
        mean=mean,
        std=std,
        checksum="",
        notes=list(map(_as_text, found.notes)),
        joined=[
            Joined(
                names=[_as_text(rows.names[row]) for row in sample],
                thumbnails=[_thumbnail(decoded.pixels(slot)) for slot in found.scan.slots[sample]],
            )
            for sample in samples
        ],
    )
    arrays = {
        store.LABELS: labels[cut.order],
        store.GROUPS: cut.groups,
        store.FAULTS: cut.faults,
        store.DIGESTS: rows.digests[cut.order],
        store.GIVEN_SPLITS: rows.given[cut.order].astype(np.uint8),
        store.PIXEL_DIGESTS: decoded.records["image"][found.scan.slots[cut.order]],
    }
    return Draft(manifest, names, arrays)


class KeptDraft:
    """The file that holds the draft for some settings, while no file of the data has changed."""

    def __init__(self, listing: Listing, settings: DataSettings, downloads: Path) -> None:
        places = [str(listing.root.resolve()), str(listing.labels)]
        asked = settings.model_dump(mode="json", exclude={"path", "labels"})
        self._path = downloads / ".surveys" / f"{digest([places, asked])}.npz"
        self._stamp = _stamp(listing)

    def write(self, summary: Record, draft: Draft | None) -> None:
        texts: Record = {"stamp": self._stamp, "summary": summary}
        if draft:
            texts |= {"names": draft.names, "manifest": draft.manifest.model_dump(mode="json")}
        arrays = {key: np.frombuffer(json.dumps(v).encode(), "u1") for key, v in texts.items()}
        with suppress(InputError), atomic(self._path) as scratch:  # else it is only slower
            np.savez(scratch, allow_pickle=False, **arrays, **(draft.arrays if draft else {}))

    def summary(self) -> Record | None:
        found = self._read("summary")
        return found and json.loads(found["summary"].tobytes())

    def draft(self) -> Draft | None:
        if not (found := self._read("manifest", "names", *store.ARRAYS)):
            return None
        manifest, names = (json.loads(found.pop(key).tobytes()) for key in ("manifest", "names"))
        return Draft(Manifest.model_validate(manifest), names, found)

    def _read(self, *keys: str) -> dict[str, np.ndarray] | None:
        faults = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
        with suppress(*faults), self._path.open("rb") as file, np.load(file) as archive:
            if json.loads(archive["stamp"].tobytes()) == self._stamp:
                return {key: archive[key] for key in keys}
        return None


def _stamp(listing: Listing) -> str:
    """Changes whenever a file may have, or the code that reads it."""
    stamp, package = hashlib.sha256(), Path(__file__).parents[1]
    code = [*package.glob("data/**/*.py"), package / "settings/data.py", package / "population.py"]
    for file in [*listing.files, *sorted(code)]:
        stamp.update(os.fsencode(file))
        with suppress(OSError):
            status = file.stat()
            stamp.update(f" {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0".encode())
    return stamp.hexdigest()


def _as_text(name: str) -> str:
    """Some file systems allow names that are no text, and could not be written."""
    return name.encode(errors="replace").decode()


def _thumbnail(pixels: np.ndarray) -> str:
    image, file = Image.fromarray(pixels.squeeze()), io.BytesIO()
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
