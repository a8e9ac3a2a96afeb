"""A first config for a user's images, fitted to their number and shape but not their content."""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path

from pacssl.data.describe import describe
from pacssl.data.groups import named_groups
from pacssl.data.locate import list_files, read_source
from pacssl.data.splits import prior_share
from pacssl.data.survey import survey
from pacssl.errors import InputError
from pacssl.schema import validated
from pacssl.settings.data import DataSettings
from pacssl.storage import Record
from pacssl.study.starter_text import RECIPES, TEMPLATE

LEAST_IMAGES = 50
_DECODED_UP_TO = 20_000  # in smaller sets, copies can shrink a split below a batch


def named_source(source: Record) -> Record:
    stem = re.sub(r"[^A-Za-z0-9]+", "-", Path(source.get("path", "")).resolve().stem).strip("-")
    return {"name": stem[:40] or "images"} | source


def starter_config(
    source: Record, downloads: Path, encoders: Sequence[Record] = (), scratch: str = "compact"
) -> str:
    """The commented config for `source`, which holds keys of DataSettings.

    It has the pretrained `encoders`, or else trains the built-in one that `scratch` names.
    """
    source = named_source(source)
    settings = validated(DataSettings, source)
    named = bool(settings.group or settings.group_pattern)
    count, share = math.inf, 0.8
    if settings.path:
        groups = named_groups(read_source(list_files(settings), settings), settings)
        count = len(groups)
        # A certificate's slack falls with the root of its split, so a small set gives it more.
        share = prior_share(len(set(groups))) if named else 0.6 if count < 5_000 else 0.8
    settings = settings.model_copy(update={"prior_fraction": share})
    found = describe(settings) if count <= _DECODED_UP_TO else vars(survey(settings, downloads))
    if found.get("distinct", count) < LEAST_IMAGES:
        raise InputError(
            f"Too little data: {settings.path} has {found['distinct']} distinct images, and a "
            f"run needs at least {LEAST_IMAGES}. A useful certificate takes a thousand or more."
        )
    if not (sizes := found["sizes"]):
        raise InputError(" ".join(found["notes"]))
    units = found["units"]
    room = sizes["prior"] // 4 if named else min(units["prior"] // 4, units["test"])
    adapts = any(not encoder["frozen"] for encoder in encoders)  # a large model needs small batches
    largest = min(max(room, 2), 32 if adapts else 250)
    # The fewest equal batches that cover the certificate split, so that few units are left out.
    batches = math.ceil(units["certificate"] / largest)
    # A single batch of named groups is measured whole, however large batch_size is.
    batch_size = largest if named and batches == 1 else max(units["certificate"] // batches, 2)
    classes = len(found["classes"])
    side = max(found["shape"][:2])
    views = {"min_crop_area": 0.25} | ({"size": side * 3 // 4, "share": 0.9} if side >= 24 else {})
    recipe = RECIPES["pretrained" if encoders else scratch].format(
        encoders="\n".join(
            f"  - {json.dumps(encoder, ensure_ascii=False)}" for encoder in encoders
        ),
        compact_width=16 if found["shape"][2] == 1 or sizes["prior"] < 500 else 32,
        compact_epochs=min(max(round(200_000 / sizes["prior"]), 3), 50),
        rate=round(max(0.004 * math.sqrt(batch_size / 250), 0.001), 4),
        views=json.dumps(views),
        few_passes=min(max(math.ceil(200 / batches), 4), 100),
        width=16 if found["shape"][2] == 1 else 32,
        dim="auto  # twice the classes, at most 1024" if classes > 32 else 64,
        epochs=min(max(round(150_000 / sizes["prior"]), 5), 40),
        passes=min(max(math.ceil(1_000 / batches), 20), 200),
    )
    return TEMPLATE.format(
        recipe=recipe,
        name=json.dumps(settings.name),
        source="\n    ".join(
            f"{k}: {json.dumps(v, ensure_ascii=False)}" for k, v in source.items()
        ),
        prior_fraction=settings.prior_fraction,
        unit="groups" if named else "images",
        limiting="only the prior split must fill a batch" if named else "no split may be smaller",
        batch_size=batch_size,
        weights="ratio: sl  # lambda = beta × classes" if classes else "lambda: 10",
    )
