"""Certify embeddings that were computed elsewhere: arrays in memory, or an .npz file."""

import hashlib
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pacssl.bounds.certificate import Certificate
from pacssl.errors import InputError
from pacssl.frozen.holdout import CENTRE_ROWS, Sample, certify_sample
from pacssl.frozen.settings import HoldoutSettings
from pacssl.schema import validated
from pacssl.settings.loss import LOSSES

_FEWEST_ROWS, _CHECKED_AT_ONCE = 4, 1024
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
) -> Certificate:
    """Bound a frozen encoder's expected loss, with probability at least 1 − `delta`.

    Row i of `a` and of `b` (n × d) embed two independent views of image i. The images must be
    independent, and the encoder must never have seen them. Rows are scaled to unit length.

    `loss` is `vicreg` (takes `beta` and `lam`), `bt` (`beta`), `scl` (`lam`), `simclr` (by default
    `tau=0.5, variant="simplified"`, on batches of `batch_size`) or `zero-one`. `seed` shuffles
    the rows, a few of which are set aside to tune the bound.
    """
    if loss not in (names := [*LOSSES, "zero-one"]):
        raise InputError(f"loss is {loss!r}; use one of {', '.join(names)}.")
    # A weight left at its default says nothing about a loss that does not take it.
    takes = LOSSES[loss].defaults if loss in LOSSES else {}
    beta = None if beta == 1 and "beta" not in takes else beta
    lam = None if lam == 10 and "lambda" not in takes else lam
    weights = {"beta": beta, "lambda": lam, "tau": tau, "variant": variant}
    if loss == "zero-one" and (given := [k for k, v in weights.items() if v is not None]):
        raise InputError(f"zero-one has no {given[0]}; leave it out.")
    chosen = {"name": "vicreg" if loss == "zero-one" else loss, **weights}
    asked = {"loss": chosen, "delta": delta, "batch_size": batch_size, "seed": seed}
    settings = validated(HoldoutSettings, asked)
    certificates = certify_sample(_sample(a, b, settings.seed), settings).certificates
    return certificates["zero_one" if loss == "zero-one" else "loss"]


def stored_sample(path: Path, seed: int, limit: int | None = None) -> Sample:
    """From `a`, `b` and, for top-1 error, `clean` and `labels`. Half then fit the probe."""
    arrays = _read_archive(path)
    sample = _sample(arrays["a"], arrays["b"], seed)
    if "labels" in arrays:
        clean, labels, count = _Rows("clean", arrays["clean"]), arrays["labels"], len(arrays["a"])
        if clean.shape[0] != count or labels.shape != (count,) or labels.dtype.kind not in "biuSU":
            raise InputError(
                f"{path}: `clean` needs one row, and `labels` one integer or string, for each of "
                f"the {count:,} images. They have shapes {clean.shape} and {labels.shape}, and the "
                f"labels are {labels.dtype}."
            )
        fitting, held_out = np.array_split(np.concatenate([sample.fitting, sample.held_out]), 2)
        sample = replace(sample, fitting=fitting, held_out=held_out, clean=clean, labels=labels)
        sample = replace(sample, predictor=f"{_PREDICTOR} The probe takes `clean` unscaled.")
    with path.open("rb") as file:
        source = {"file": path.name, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}
    fitting, held_out = sample.fitting[:limit], sample.held_out[:limit]
    return replace(sample, fitting=fitting, held_out=held_out, provenance={"embeddings": source})


def _read_archive(path: Path) -> dict[str, np.ndarray]:
    remedy = (
        "Stored embeddings are an .npz of `a` and `b`, and optionally both `clean` and `labels`. "
        "For images, name an --encoder."
    )
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not an .npz file. {remedy}")
    try:
        with np.load(path, allow_pickle=False) as archive:
            if set(archive) in ({"a", "b"}, {"a", "b", "clean", "labels"}):
                return {key: archive[key] for key in archive}
            found = ", ".join(archive) or "nothing"
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}. Save plain arrays in it.") from error
    raise InputError(f"{path} holds {found}. {remedy}")


def _sample(a: ArrayLike | Tensor, b: ArrayLike | Tensor, seed: int) -> Sample:
    first, second = _Rows("a", a, directions=True), _Rows("b", b, directions=True)
    if first.shape != second.shape:
        raise InputError(
            f"a has shape {first.shape} and b has shape {second.shape}. Row i of each must embed "
            "a view of image i."
        )
    count, dim = first.shape
    if count < _FEWEST_ROWS:
        raise InputError(f"A certificate takes at least {_FEWEST_ROWS} rows, not {count}.")
    order = np.random.default_rng(seed).permutation(count)
    aside = max(2, min(count // 5, max(count // 25, 32), CENTRE_ROWS))
    return Sample(_PREDICTOR, {}, dim, order[:aside], order[aside:], (first, second))


class _Rows:
    """An n × d array, checked and then read a few rows at a time. It is never copied whole."""

    def __init__(self, name: str, values: ArrayLike | Tensor, directions: bool = False) -> None:
        try:
            self._values = values.detach() if isinstance(values, Tensor) else np.asarray(values)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} is not an array: {error}") from error
        self.shape, dtype = tuple(self._values.shape), self._values.dtype
        if len(self.shape) != 2 or not self.shape[1]:
            raise InputError(f"{name} has shape {self.shape}; it must be images × dimensions.")
        if dtype.is_complex if isinstance(dtype, torch.dtype) else dtype.kind not in "fiu":
            raise InputError(f"{name} holds {dtype}; it must hold real numbers.")
        for start in range(0, self.shape[0], _CHECKED_AT_ONCE):
            largest = self(slice(start, start + _CHECKED_AT_ONCE)).abs().amax(1)
            faults = {
                "holds NaN or infinity": ~largest.isfinite(),
                "is all zeros, so it has no direction": (largest == 0) & directions,
            }
            for fault, rows in faults.items():
                if rows.any():
                    raise InputError(
                        f"Row {start + int(rows.nonzero()[0])} of {name} {fault}. Repair the "
                        "encoder: a certificate without such rows would not cover their images."
                    )

    def __call__(self, rows: np.ndarray | slice) -> Tensor:
        if isinstance(self._values, Tensor):
            return self._values[rows].cpu().double()
        return torch.from_numpy(np.array(self._values[rows], dtype=np.float64, order="C"))
