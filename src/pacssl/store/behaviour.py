"""Fingerprints of a user's code by its tensors and its output, which its source does not show.

These numbers round differently on each machine, so they cannot simply be hashed. Instead they are
reduced to a sketch (see `pacssl.store.sketches`). A study stores each sketch that its jobs have
seen under a name, and a new sketch takes the name of a stored one that equals it up to rounding.
That name is the fingerprint.
"""

import math
import secrets
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pacssl.config.recipe import Recipe
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.store.fingerprints import custom_code
from pacssl.store.layout import STAGES, stage_of, study_of
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, digest, file_digest, file_lock, read_record, write_record

if TYPE_CHECKING:
    from pacssl.store.sketches import Sketch, Sketches

SKETCHES = Path(".stamps/behaviour")
"""The folder in a study that holds the sketches."""


def fingerprint_behaviour(
    record: Path, settings: Record, shape: Sequence[int], planned: dict[str, str] | None = None
) -> dict[str, str]:
    """Return a fingerprint of the behaviour of each user-defined part that a job runs.

    The job writes `record`, and its images have this `shape`. While a study is planned, `planned`
    caches the fingerprints across its jobs, and no sketch is stored. A faulty objective or bound
    raises an `InputError`.
    """
    stage, cache = stage_of(record), {} if planned is None else planned
    found = defaultdict(set)  # the candidates of a search may use one part in several ways
    for kind, name, recipe in custom_code(stage, settings):
        if not (STAGES[stage].costly or kind == "bound"):  # the stage does not run this code
            continue
        if (key := digest([kind, name, _settings_of(kind, recipe, shape)])) not in cache:
            sketches = _sketch(kind, name, Recipe(**recipe), shape)
            cache[key] = _name_sketches(sketches, study_of(record), store=planned is None)
        found[name].add(cache[key])
    # The stages after the prior load what it stores.
    recipes = [settings["recipe"]] if stage == "prior" else settings.get("recipes", {}).values()
    for encoder in (recipe["encoder"] for recipe in recipes if "/" in recipe["encoder"]["name"]):
        if (key := digest(encoder)) not in cache:
            cache[key] = _digest_model_files(EncoderSettings(**encoder))
        if cache[key]:
            found[encoder["name"]].add(cache[key])
    return {behaviour_label(name): " ".join(sorted(values)) for name, values in found.items()}


def behaviour_label(name: str) -> str:
    """Return the label under which a record's `code` holds a part's behaviour fingerprint."""
    return f"the tensors or output of {name}"


def _settings_of(kind: str, recipe: Record, shape: Sequence[int]) -> list[object]:
    """All that the sketches of a user's code depend on, besides the code."""
    if kind in ("encoder", "augment"):
        return [recipe[kind], [*shape]]
    eta = recipe["posterior"]["eta"] if kind == "objective" else None
    return [recipe["loss"], recipe["encoder"]["dim"], recipe["batch_size"], eta]


def _sketch(kind: str, name: str, recipe: Recipe, shape: Sequence[int]) -> "Sketches | None":
    """The sketches of a user's code, or None for a class that cannot be run on this machine."""
    from pacssl.store.sketches import sketch_function, sketch_part  # they import PyTorch

    with redirect_stdout(sys.stderr):  # the standard output may be JSON
        if kind in ("objective", "bound"):
            return sketch_function(kind, name, recipe)
        with suppress(Exception):
            return sketch_part(kind, recipe, shape)
    return None


def _name_sketches(sketches: "Sketches | None", study: Path, store: bool) -> str:
    if sketches is None:
        # This matches no stored result. The job reports the error, unless only this machine has it.
        return f"unknown-{secrets.token_hex(8)}"
    folder, new_name = study / SKETCHES, f"{digest(sorted(sketches))}-{digest(sketches)}"
    if not store:
        return _find_nearest(folder, sketches) or new_name
    with file_lock(folder / "lock"):  # or two nodes could give the same code two names
        if not (name := _find_nearest(folder, sketches)):
            write_record(folder / f"{new_name}.json", "behaviour", {"sketches": sketches})
        return name or new_name


def _find_nearest(folder: Path, sketches: "Sketches") -> str | None:
    """The name of the nearest stored sketches that equal these up to rounding, if there are any."""
    matches = []
    for path in folder.glob(f"{digest(sorted(sketches))}-*.json"):
        with suppress(InputError):
            stored = read_record(path, "behaviour")["sketches"]
            distance = max(_distance(sketch, stored[label]) for label, sketch in sketches.items())
            if distance <= 1:
                matches.append((distance, path.stem))
    return min(matches)[1] if matches else None


def _distance(one: "Sketch", other: "Sketch") -> float:
    """The distance of two sketches, as a multiple of the distance that rounding may explain."""
    (values, tolerance), (other_values, other_tolerance) = one, other
    if values == other_values:
        return 0.0
    tolerance = min(tolerance, other_tolerance)
    return math.dist(values, other_values) / tolerance if tolerance else math.inf


def _digest_model_files(encoder: EncoderSettings) -> str:
    """A digest of the files that a published model's arguments name, such as its `subfolder`."""
    paths = [Path(path) for path in encoder.named_files]
    folder = Path(encoder.folder or "", str(encoder.arguments.get("subfolder") or ""))
    if encoder.folder and folder != Path(encoder.name):  # whose files are in `weights_checksum`
        paths += sorted(folder.glob("*"))
    digests = [file_digest(path) for path in paths if path.is_file()]
    return digest(digests) if digests else ""
