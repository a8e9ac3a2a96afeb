"""Fingerprints of a user's code by its tensors and its output, which its source does not show.

These numbers round differently on each machine, so they cannot simply be hashed. A study keeps the
sketches that its jobs have seen, and a new sketch takes the name of the nearest that fits.
"""

import math
import secrets
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pacssl.config.recipe import PriorRecipe
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.store.code import own_parts
from pacssl.store.layout import STAGES, stage_of, study_of
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, digest, file_digest, file_lock, read_record, write_record

if TYPE_CHECKING:
    from pacssl.store.sketches import Sketches

SKETCHES = Path(".stamps/behaviour")
"""A folder in the study's."""


def behaviours(
    record: Path, settings: Record, shape: Sequence[int], planned: dict[str, str] | None = None
) -> dict[str, str]:
    """Part of the code of the job that writes `record`, whose images have this shape.

    A plan passes what it has found so far as `planned`. It writes nothing.
    """
    if not STAGES[stage := stage_of(record)].costly:  # the others run no user's code on images
        return {}
    recipe, found = settings["recipe"], {}
    seen = {} if planned is None else planned
    for part, name in own_parts(recipe).items():
        context = [recipe["encoder"]["dim"], recipe["batch_size"]] if part == "loss" else [*shape]
        if (key := digest([recipe[part], context])) not in seen:
            seen[key] = _observed(part, recipe, shape, study_of(record), keep=planned is None)
        found[behaviour_label(name)] = seen[key]
    if stage == "prior" and "/" in recipe["encoder"]["name"]:  # later stages load what it stores
        encoder = EncoderSettings(**recipe["encoder"])
        if (key := digest(recipe["encoder"])) not in seen:
            seen[key] = _model_files(encoder)
        found |= {behaviour_label(encoder.name): seen[key]} if seen[key] else {}
    return found


def behaviour_label(name: str) -> str:
    return f"the tensors or output of {name}"


def _observed(part: str, recipe: Record, shape: Sequence[int], study: Path, keep: bool) -> str:
    from pacssl.store.sketches import sketch  # it takes PyTorch

    early = PriorRecipe(**{key: value for key, value in recipe.items() if key != "posterior"})
    try:
        with redirect_stdout(sys.stderr):  # the standard output may be JSON
            sketches = sketch(part, early, shape)
    except Exception:
        # It then matches no stored result. The job names the fault, unless that was this machine's.
        return f"unknown-{secrets.token_hex(8)}"
    folder, new = study / SKETCHES, f"{digest(sorted(sketches))}-{digest(sketches)}"
    if not keep:
        return _nearest(folder, sketches) or new
    with file_lock(folder / "lock"):  # or two nodes could each name the same code
        if not (name := _nearest(folder, sketches)):
            write_record(folder / f"{new}.json", "behaviour", {"sketches": sketches})
        return name or new


def _nearest(folder: Path, sketches: "Sketches") -> str | None:
    fitting = []
    for path in folder.glob(f"{digest(sorted(sketches))}-*.json"):
        with suppress(InputError):
            known = read_record(path, "behaviour")["sketches"]
            distance = max(_distance(own, known[label]) for label, own in sketches.items())
            fitting += [(distance, path.stem)] if distance <= 1 else []
    return min(fitting)[1] if fitting else None


def _distance(one: tuple[list[float], float], other: tuple[list[float], float]) -> float:
    """In units of what rounding may explain."""
    if one[0] == other[0]:
        return 0.0
    tolerance = min(one[1], other[1])
    return math.dist(one[0], other[0]) / tolerance if tolerance else math.inf


def _model_files(encoder: EncoderSettings) -> str:
    """Of the files that a published model's arguments lead to, such as those of a `subfolder`."""
    paths = [Path(path) for path in encoder.named_files]
    inner = Path(encoder.folder or "", str(encoder.arguments.get("subfolder") or ""))
    if encoder.folder and inner != Path(encoder.name):  # whose files are in `weights_checksum`
        paths += sorted(inner.glob("*"))
    digests = [file_digest(path) for path in paths if path.is_file()]
    return digest(digests) if digests else ""
