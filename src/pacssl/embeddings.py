"""Certify embeddings that were computed elsewhere: arrays in memory, or an .npz file."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pacssl.bounds.certificate import Certificate
from pacssl.bounds.evidence import Circumstances
from pacssl.data.splits import shuffled_groups
from pacssl.errors import InputError
from pacssl.frozen import FrozenRun
from pacssl.losses.registry import LOSSES
from pacssl.measure.outputs import Units
from pacssl.measure.stored import Rows, StoredOutputs
from pacssl.population import Population
from pacssl.schema import validated
from pacssl.settings.evaluation import FrozenSettings
from pacssl.settings.loss import LossSettings
from pacssl.storage import file_digest

_FEWEST_UNITS, _MOST_ASIDE = 4, 512
_PREDICTOR = "The fixed encoder that made these embeddings, with its outputs scaled to unit length."


def certify_embeddings(
    a: ArrayLike | Tensor,
    b: ArrayLike | Tensor,
    loss: str = "vicreg",
    beta: float | None = 1,
    lam: float | None = 10,
    tau: float | None = None,
    delta: float = 0.04,
    *,
    batch_size: int = 250,
    variant: str | None = None,
    seed: int = 0,
    groups: ArrayLike | None = None,
) -> Certificate:
    """Bound a frozen encoder's expected loss, with probability at least 1 − `delta`.

    Row i of `a` and of `b` (n × d) embed two independent views of image i. The images must be
    independent, and the encoder must never have seen them. Rows are scaled to unit length.
    Where images belong together, `groups` names each row's group, and the groups must be.

    `loss` is `vicreg` (takes `beta` and `lam`), `bt` (`beta`), `scl` (`lam`), `simclr` (by default
    `tau=0.5, variant="simplified"`, on batches of `batch_size`) or `zero-one`. `seed` shuffles
    the rows, a few of which are set aside to tune the bound.
    """
    if loss not in (names := [*LOSSES, "zero-one"]):
        raise InputError(f"loss is {loss!r}; use one of {', '.join(names)}.")
    # A weight left at its default says nothing about a loss that does not take it.
    takes = (
        set(LossSettings(name=loss).parameters) - set(LOSSES[loss].fixed) if loss in LOSSES else ()
    )
    beta = None if beta == 1 and "beta" not in takes else beta
    lam = None if lam == 10 and "lambda" not in takes else lam
    weights = {"beta": beta, "lambda": lam, "tau": tau, "variant": variant}
    if loss == "zero-one" and (given := [k for k, v in weights.items() if v is not None]):
        raise InputError(f"zero-one has no {given[0]}; leave it out.")
    chosen = {"name": "vicreg" if loss == "zero-one" else loss, **weights}
    asked = {"loss": chosen, "delta": delta, "batch_size": batch_size, "seed": seed}
    settings = validated(FrozenSettings, asked)
    run = _stored_run(
        {"a": a, "b": b} | ({} if groups is None else {"groups": groups}), settings.seed
    )
    for warning in run.provenance["warnings"]:
        warnings.warn(warning, stacklevel=2)
    return run.certify(settings).certificates[
        "holdout.zero_one" if loss == "zero-one" else "holdout.loss"
    ]


def read_embeddings(path: Path, seed: int, limit: int | None = None) -> FrozenRun:
    run = _stored_run(_read_archive(path), seed, limit)
    source = {"embeddings": {"file": path.name, "sha256": file_digest(path)}}
    return replace(run, provenance=run.provenance | source)


def _read_archive(path: Path) -> dict[str, np.ndarray]:
    remedy = (
        "Stored embeddings are an .npz of `a` and `b`, and optionally `groups`, and both `clean` "
        "and `labels`. For images, name an --encoder."
    )
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not (path.is_file() and zipfile.is_zipfile(path)):
        raise InputError(f"{path} is not an .npz file. {remedy}")
    try:
        with np.load(path, allow_pickle=False) as archive:
            if set(archive) - {"groups"} in ({"a", "b"}, {"a", "b", "clean", "labels"}):
                return {key: archive[key] for key in archive}
            found = ", ".join(archive) or "nothing"
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}. Save plain arrays in it.") from error
    raise InputError(f"{path} holds {found}. {remedy}")


def _stored_run(arrays: dict[str, Any], seed: int, limit: int | None = None) -> FrozenRun:
    """A few units tune the bound, or half of them fit the probes if there are labels."""
    a, b = (Rows(name, arrays[name], directions=True) for name in "ab")
    if a.shape != b.shape:
        raise InputError(
            f"a has shape {a.shape} and b has shape {b.shape}. Row i of each must embed a view of "
            "image i."
        )
    count, clean = a.shape[0], Rows("clean", arrays["clean"]) if "clean" in arrays else None
    if clean and clean.shape[0] != count:
        raise InputError(f"`clean` has {clean.shape[0]:,} rows, and there are {count:,} images.")
    classes, labels = _numbered(arrays, "labels", count)
    groups = _numbered(arrays, "groups", count)[1]
    order, numbers = shuffled_groups(groups, seed)
    units, grouped = Units.of(numbers), "groups" in arrays
    if count < _FEWEST_UNITS or len(units) < _FEWEST_UNITS:
        noun, found = ("groups", len(units)) if grouped and count else ("rows", count)
        raise InputError(f"A certificate takes at least {_FEWEST_UNITS} {noun}, not {found}.")
    total = len(units)
    aside = (
        (total + 1) // 2 if clean else max(2, min(total // 5, max(total // 25, 32), _MOST_ASIDE))
    )
    fitting, held_out = (
        StoredOutputs(a, b, clean, order, part[:limit], torch.from_numpy(labels[order]))
        for part in (units[:aside], units[aside:])
    )
    about = Circumstances(
        population=Population(unit="group", grouped_by="`groups`") if grouped else Population(),
        frozen=_PREDICTOR + " The probe takes `clean` unscaled." * bool(clean),
    )
    notes = {"warnings": list(_suspicions(a.fingerprints(), b.fingerprints(), groups))}
    names = [f"row {row}" for row in order[held_out.units.rows]] if clean else []
    return FrozenRun(fitting, held_out, a.shape[1], classes, about, notes, names)


def _numbered(arrays: dict[str, Any], name: str, count: int) -> tuple[list[str], np.ndarray]:
    """The distinct names in an optional array, and each row's number among them."""
    if name not in arrays:
        return [], np.arange(count)
    given = arrays[name]
    values = np.asarray(given.cpu() if isinstance(given, Tensor) else given)
    values = np.array(values.tolist()) if values.dtype == object else values
    missing = values.dtype.kind == "f" and not (values == values.round()).all()
    if values.shape != (count,) or values.dtype.kind not in "biufSU" or missing:
        raise InputError(
            f"`{name}` needs one integer or string for each of the {count:,} images. It has shape "
            f"{values.shape} and type {values.dtype}."
        )
    names, numbers = np.unique(values, return_inverse=True)
    return [str(name) for name in names], numbers


def _suspicions(first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> Iterator[str]:
    if (equal := int((first == second).sum())) > len(first) // 10:
        yield (
            f"In {equal:,} of {len(first):,} rows, a and b are equal. If these are not two "
            "independent views, the certificate is about no augmentation at all."
        )
    pairs = np.unique(np.stack([first, groups]), axis=1)
    if repeated := pairs.shape[1] - len(np.unique(first)):
        yield (
            f"{repeated:,} rows of a repeat an earlier row. If they are copies of one image, the "
            "rows are not independent and the certificate is void: drop them, or give `groups`."
        )
