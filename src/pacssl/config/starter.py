"""A first config for a user's images, fitted to their number and shape but not their content."""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path

from pacssl.config import starter_text as text
from pacssl.config.data_settings import DataSettings
from pacssl.data.locate import read_source
from pacssl.data.readers.detection import list_files
from pacssl.data.readers.named import KNOWN
from pacssl.data.survey import Survey, survey
from pacssl.models.encoder_settings import EncoderSettings, Preprocessing
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import Record

LEAST_IMAGES = 50


def named_source(source: Record) -> Record:
    stem = re.sub(r"[^A-Za-z0-9]+", "-", Path(source.get("path", "")).resolve().stem).strip("-")
    name = stem[:40] or "images"
    # A benchmark is spared the checks of groups and copies, so its name alone must not make one.
    if (known := KNOWN.get(name)) and "path" in source:
        settings = validate_as(DataSettings, source | {"name": "own"}, "--")
        found = read_source(list_files(settings), settings)
        counts = len(found.classes), found.count("train"), found.count("test")
        if counts != (len(known.classes), known.train, known.test):
            name = f"own-{name}"
    return {"name": name} | source


def stored_for(source: Record, steps: Preprocessing) -> Record:
    """The data set as a model needs it stored: at the side from which it crops."""
    stored = source | steps.storage(source.get("fit"))
    if steps.resized_side:
        stored |= {"size": steps.resized_side, "shrink_only": True}
    if steps.channels:
        stored["channels"] = steps.channels
    return {key: value for key, value in stored.items() if value is not None}


def starter_config(
    sources: Sequence[Record],
    downloads: Path,
    encoders: Sequence[Record] = (),
) -> str:
    """The commented config. `sources` hold keys of DataSettings: one, or one for each encoder.

    Without pretrained `encoders`, it trains a built-in one.
    """
    first = [e for e, source in zip(encoders, sources, strict=False) if source == sources[0]]
    settings = validate_as(DataSettings, sources[0])
    settings = settings.for_encoders(validate_as(EncoderSettings, encoder) for encoder in first)
    found = survey(settings, downloads)
    if found.distinct < LEAST_IMAGES:
        raise InputError(
            f"Too little data: {settings.path} has {found.distinct} distinct images, and a "
            f"run needs at least {LEAST_IMAGES}. A useful certificate takes a thousand or more."
        )
    trains = not (encoders and all(encoder["frozen"] for encoder in encoders))
    # A large model needs small batches.
    batch_size = _batch_size(found, 32 if encoders else 250)
    parts = [text.DATA.format(name=_yaml(settings.name), datasets=_datasets(sources, encoders))]
    if trains:
        parts.append(text.BATCHES.format(batch_size=batch_size))
    if trains or not found.classes:
        weights = "ratio: sl  # lambda = beta × classes" if found.classes else "lambda: 10"
        parts.append(text.LOSS.format(weights=weights))
    else:
        parts.append(text.NO_LOSS)
    if encoders:
        parts.append(text.PRETRAINED.format(encoders="\n".join(f"  - {_yaml(e)}" for e in first)))
        parts.append(text.ADAPTED if trains else "")
    else:
        parts.append(_from_scratch(found, batch_size))
    return "\n".join([*filter(None, parts), text.CERTIFICATE])


def _datasets(sources: Sequence[Record], encoders: Sequence[Record]) -> str:
    """Encoders that store the images differently each get their own, with the same splits."""
    distinct = [source for number, source in enumerate(sources) if source not in sources[:number]]
    entries = [distinct[0]]
    for number, source in enumerate(distinct[1:], 2):
        own = [encoder for encoder, its in zip(encoders, sources, strict=True) if its == source]
        entries.append(
            source | {"name": f"{source['name']}-{number}", "defaults": {"encoder": own}}
        )
    blocks = ("\n    ".join(f"{k}: {_yaml(v)}" for k, v in entry.items()) for entry in entries)
    return "\n".join(f"  - {block}" for block in blocks)


def _batch_size(found: Survey, ceiling: int) -> int:
    """Of the fewest equal batches that cover the certificate split, so that few units are left."""
    largest = min(max(found.sizes["prior"] // 4, 2), ceiling)
    units = found.units["certificate"]
    # A single batch is measured whole, however large batch_size is.
    return largest if units <= largest else max(units // math.ceil(units / largest), 2)


def _from_scratch(found: Survey, batch_size: int) -> str:
    images, side = found.sizes["prior"], max(found.shape[:2])
    batches = max(found.units["certificate"] // batch_size, 1)
    views = {"min_crop_area": 0.25} | ({"size": side * 3 // 4, "share": 0.9} if side >= 24 else {})
    return text.FROM_SCRATCH.format(
        width=16 if found.shape[2] == 1 or images < 500 else 32,
        dim="auto  # twice the classes, at most 1024" if len(found.classes) > 32 else 64,
        epochs=min(max(round(200_000 / images), 3), 50),
        rate=round(max(0.004 * math.sqrt(batch_size / 250), 0.001), 4),
        views=_yaml(views),
        passes=min(max(math.ceil(200 / batches), 4), 100),
    )


def _yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
