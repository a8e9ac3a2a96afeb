"""Certify embeddings that were computed elsewhere: arrays in memory, or an .npz file."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from pacssl.adapters.matrix import Matrix
from pacssl.certificates.certificate import Certificate
from pacssl.certificates.claims import certify
from pacssl.certificates.evidence import ClaimContext
from pacssl.certificates.request import CertificateSettings
from pacssl.config.data_settings import DataSettings
from pacssl.data.readers.npz import array_sizes, read_array
from pacssl.data.transition import split_rows
from pacssl.evaluation.measurement import Measurement
from pacssl.evaluation.predictions import Labelled, Scorer, fit_alone, predictions_of, with_mistakes
from pacssl.evaluation.probe_file import Pilot
from pacssl.evaluation.scores import Predictions
from pacssl.evaluation.units import Units
from pacssl.losses.registry import LOSSES, LossSettings, build_loss
from pacssl.utils.errors import InputError
from pacssl.utils.schema import Settings, int_range, validate_as
from pacssl.utils.storage import Record

_VIEWS, _LABELLED = {"a", "b"}, {"clean", "labels"}
_FEWEST_UNITS, _MOST_ASIDE, _MOST_EQUAL = 4, 512, 0.1


class AskedLoss(Settings):
    loss: LossSettings
    batch_size: Annotated[int, int_range(2, 10**9)] = 250
    """m in SimCLR's loss. No term's mean depends on the batches that measure it."""
    seed: Annotated[int, Field(ge=0)] = 0


@dataclass(frozen=True)
class Embeddings:
    """Split as images are. Each array has the prior split's rows first."""

    views: tuple[Matrix, Matrix] | None
    order: np.ndarray
    """The rows of the given arrays."""
    digests: np.ndarray
    prior: Labelled
    held_out: Labelled
    label_names: list[str]
    """The prior split's, which are the classes, and then the others."""
    classes: list[str]
    about: ClaimContext

    @property
    def names(self) -> list[str]:
        return [f"row {row}" for row in self.order]

    @property
    def provenance(self) -> Record:
        versions = {package: version(package) for package in ("pacssl", "numpy", "scipy")}
        fitting = len(self.prior.labels)
        return {"seed": self.prior.seed, "fitting_images": fitting, "versions": versions}

    def measure(self, asked: AskedLoss) -> tuple[Pilot, list[Measurement], Predictions | None]:
        if self.views:
            pilot, measured, found = self._with_loss(self.views, asked)
        else:
            pilot, measured = fit_alone(self.prior, self.classes), []
            found = predictions_of(pilot, Scorer(pilot, self.held_out))
        return pilot, measured, found and with_mistakes(found, pilot, self.names, None)

    def _with_loss(
        self, views: tuple[Matrix, Matrix], asked: AskedLoss
    ) -> tuple[Pilot, list[Measurement], Predictions | None]:
        # A classifier alone needs no torch.
        from pacssl.adapters.stored import StoredOutputs
        from pacssl.evaluation.own_loss import refuse_unsound
        from pacssl.evaluation.pilot import fit_pilot
        from pacssl.evaluation.predictors import frozen_meter, measure_holdout
        from pacssl.runtime.arithmetic import strict

        loss, units = (
            build_loss(asked.loss, views[0].shape[1], asked.batch_size),
            self.held_out.units,
        )
        if not asked.loss.built_in:
            refuse_unsound(loss)
        meter = frozen_meter(loss, len(units), asked.seed, self.held_out.whole_groups)
        first, rest = np.split(self.order, [len(self.prior.labels)])
        prior = StoredOutputs(*views, first, self.prior)
        pilot = strict(fit_pilot)(meter, prior, self.classes, len(units), [1])
        held_out = StoredOutputs(*views, rest, self.held_out)
        measured, predictions = strict(measure_holdout)(asked.loss, meter, pilot, held_out, 1)
        return pilot, [measured], predictions


def certify_embeddings(
    a: ArrayLike,
    b: ArrayLike,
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
    copies: Literal["group", "keep"] | None = None,
    independent: bool = False,
) -> Certificate:
    """Bound a frozen encoder's expected loss, with probability at least 1 − `delta`.

    Row i of `a` and of `b` (n × d) embed two independent views of image i. The images must be
    independent, and the encoder must never have seen them. Rows are scaled to unit length.
    Where images belong together, `groups` names each row's group, and the groups must be.
    A few repeated rows count once. Many are refused, unless `copies` says whether they are one
    image (`group`) or draws of their own (`keep`). Rows that resemble their neighbours, as the
    frames of a video do, are refused without `groups`, unless you state they are `independent`.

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
    asked = validate_as(AskedLoss, {"loss": chosen, "batch_size": batch_size, "seed": seed})
    settings = validate_as(CertificateSettings, {"delta": delta})
    stated = {"split_seed": seed, "copies": copies, "independent": independent}
    data = validate_as(DataSettings, {"name": "embeddings", **stated})
    rows = split_embeddings({"a": a, "b": b} | ({} if groups is None else {"groups": groups}), data)
    issued = certify(rows.measure(asked)[1], rows.about, settings, 1, {"holdout": rows.provenance})
    wanted = "holdout.zero_one" if loss == "zero-one" else "holdout.loss"
    return next(certificate for certificate in issued if certificate.quantity == wanted)


def read_archive(path: Path) -> dict[str, np.ndarray]:
    remedy = (
        "Stored embeddings are an .npz of the arrays clean and labels, or a and b, or all four; "
        "and optionally groups. For images, name an --encoder."
    )
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not (path.is_file() and zipfile.is_zipfile(path)):
        raise InputError(f"{path} is not an .npz file. {remedy}")
    keys = list(array_sizes(path))
    if set(keys) - {"groups"} not in (_VIEWS, _LABELLED, _VIEWS | _LABELLED):
        raise InputError(f"{path} holds {', '.join(keys) or 'nothing'}. {remedy}")
    return {key: read_array(path, key) for key in keys}


def split_embeddings(arrays: Mapping[str, Any], settings: DataSettings) -> Embeddings:
    """Half of the units fit the probes. Without labels, a few tune the bound."""
    given = {
        key: Matrix(key, arrays[key], key != "clean") for key in ("clean", *"ab") if key in arrays
    }
    (name, known_by), *others = given.items()
    views, clean = (given["a"], given["b"]) if "a" in given else None, given.get("clean")
    if views and views[0].shape != views[1].shape:
        raise InputError(
            f"a has shape {views[0].shape} and b has shape {views[1].shape}. Row i of each must "
            "embed a view of image i."
        )
    if others and len(known_by) != len(others[0][1]):
        raise InputError(f"`{name}` has {len(known_by):,} rows, and a has {len(others[0][1]):,}.")
    labels, groups = (_names(arrays, key, len(known_by)) for key in ("labels", "groups"))
    count, noun = (len(known_by), "rows") if groups is None else (len(set(groups)), "groups")
    if count < _FEWEST_UNITS:
        raise InputError(f"A certificate takes at least {_FEWEST_UNITS} {noun}, not {count}.")
    shares = {"prior_fraction": 0.5 if clean else 0.0, "test_fraction": 0.0}
    named: Record = {} if groups is None else {"group": "`groups`"}
    if named and settings.group_pattern:
        raise InputError("The array `groups` names the groups already. Leave out `group_pattern`.")
    settings = settings.model_copy(update=shares | named)
    digests, sketches = known_by.digests(), known_by.sketches()
    copies = digests if settings.copies == "keep" else known_by.joined(digests, sketches)
    members = None if groups is None else [str(group) for group in groups]
    numbered = None if labels is None else np.unique(labels, return_inverse=True)[1]
    cut, population = split_rows(
        copies, settings, groups=members, labels=numbered, looks=sketches[:, :-1]
    )
    aside, order = cut.sizes["prior"] if clean else _aside(Units.of(cut.groups)), cut.order

    label_names, classes, numbers = [], [], np.zeros(len(order), int)
    if labels is not None:
        own, unseen = np.unique(labels[order[:aside]]), np.setdiff1d(labels, labels[order[:aside]])
        number = {label: place for place, label in enumerate([*own, *unseen])}
        label_names, numbers = list(map(str, number)), np.array([number[k] for k in labels[order]])
        classes = label_names[: len(own)]
        population = population.model_copy(update={"labels_from": "the array `labels`"})

    def split(part: slice) -> Labelled:
        def features(rows: np.ndarray) -> np.ndarray:
            return known_by(order[part][rows]).astype(np.float32)

        units, grouped = Units.of(cut.groups[part]), population.unit == "group"
        return Labelled(
            features, numbers[part], cut.faults[part], units, grouped, settings.split_seed
        )

    about = ClaimContext(population=population, frozen=_predictor(bool(views), bool(clean)))
    if views:
        about = about.model_copy(update={"views": _described(views, about.views, settings)})
    prior, held_out = split(slice(aside)), split(slice(aside, None))
    return Embeddings(views, order, digests[order], prior, held_out, label_names, classes, about)


def _aside(units: Units) -> int:
    """The rows of the first few units, which tune a bound."""
    if (total := len(units)) < _FEWEST_UNITS:
        raise InputError(
            f"A certificate takes at least {_FEWEST_UNITS} distinct rows, not {total}."
        )
    return int(units.edges[max(2, min(total // 5, max(total // 25, 32), _MOST_ASIDE))])


def _predictor(views: bool, clean: bool) -> str:
    words = "The fixed encoder that made these embeddings"
    if not views:
        return f"{words}."
    words += ", with its outputs scaled to unit length."
    return f"{words} The probe takes `clean` unscaled." if clean else words


def _described(views: tuple[Matrix, Matrix], augmentation: str, settings: DataSettings) -> str:
    pairs = zip(*(view.parts() for view in views), strict=True)
    distances = np.concatenate([np.linalg.norm(a - b, axis=1) for a, b in pairs])
    if (equal := float(np.mean(distances <= views[0].tolerance))) <= _MOST_EQUAL:
        return augmentation
    if settings.copies != "keep":
        raise InputError(
            f"a and b are equal in {equal:.0%} of the rows, so they are no two independent views. "
            "Embed such views; or leave both out, since a classifier needs only `clean` and "
            "`labels`. If independent views do come out equal so often, set `copies: keep`."
        )
    return f"{augmentation}, which gave two equal views of {equal:.0%} of the images"


def _names(arrays: Mapping[str, Any], key: str, count: int) -> np.ndarray | None:
    if key not in arrays:
        return None
    given = arrays[key]
    values = np.asarray(given.cpu() if hasattr(given, "cpu") else given)
    values = np.array(values.tolist()) if values.dtype == object else values
    missing = values.dtype.kind == "f" and not (values == values.round()).all()
    if values.shape != (count,) or values.dtype.kind not in "biufSU" or missing:
        raise InputError(
            f"`{key}` needs one integer or string for each of the {count:,} images. It has shape "
            f"{values.shape} and type {values.dtype}."
        )
    return values
