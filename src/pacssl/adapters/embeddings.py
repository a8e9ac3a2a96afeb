"""Certify a frozen encoder from embeddings that were computed elsewhere, as arrays or an .npz file.

The arrays `a` and `b` embed two views of each image, and certify a loss. `clean` and `labels`
certify a linear probe. `groups` names the images that belong together.
"""

import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field
from scipy.spatial import KDTree

from pacssl.certificates.certificate import Certificate
from pacssl.certificates.claims import EvaluatedModel, certify
from pacssl.certificates.evidence import ClaimContext
from pacssl.certificates.request import CertificateSettings
from pacssl.config.data_settings import DataSettings
from pacssl.data.image_table import ImageTable
from pacssl.data.pipeline import split_table
from pacssl.data.readers.npz import array_sizes, read_array
from pacssl.data.splits import population_of
from pacssl.evaluation.moments import Measurement
from pacssl.evaluation.pilot import Pilot, predict, with_mistakes
from pacssl.evaluation.probe_fitting import fit_classifier
from pacssl.evaluation.sample import Sample, Units
from pacssl.evaluation.scores import Predictions
from pacssl.losses.loss import Loss
from pacssl.losses.registry import LOSSES, LossSettings, build_loss, resolve_loss
from pacssl.store.row_matching import ROWS, EvaluationSet, identify_rows
from pacssl.utils.arrays import digests_of
from pacssl.utils.errors import InputError
from pacssl.utils.schema import Settings, int_range, validate_as
from pacssl.utils.storage import Record

# If the two views are equal in a larger share of the rows, they are probably not independent.
_MOST_EQUAL_VIEWS = 0.1

_ROWS_AT_ONCE = 1024
_SKETCH_WIDTH = 8


class EmbeddingLoss(Settings):
    """The loss to certify on stored embeddings."""

    loss: LossSettings = Field(default_factory=lambda: LossSettings(name="vicreg"))
    batch_size: Annotated[int, int_range(2, 10**9)] = 250
    """m in the definition of SimCLR's loss. The measurement may use batches of another size."""


def certify_embeddings(
    a: ArrayLike,
    b: ArrayLike,
    loss: str | type[Loss] | Loss = "vicreg",
    beta: float | None = None,
    lam: float | None = None,
    tau: float | None = None,
    delta: float = 0.04,
    *,
    batch_size: int = 250,
    variant: str | None = None,
    seed: int = 0,
    groups: ArrayLike | None = None,
    copies: Literal["group", "keep"] | None = None,
    independent: bool = False,
    **parameters: Any,
) -> Certificate:
    """Bound a frozen encoder's expected loss, with probability at least 1 − `delta`.

    Row i of `a` and of `b` (n × d) embed two independent views of image i. Rows are scaled to unit
    length. The encoder must never have seen the images, and they must be independent. If some
    belong together, `groups` names each row's group, and the groups must be independent.

    A few repeated rows count once. Many raise an error, unless `copies` says whether they are one
    image (`group`) or separate draws (`keep`). Rows that resemble their neighbours, as the frames
    of a video do, raise an error without `groups`, unless you state that they are `independent`.

    `loss` is `vicreg` (by default `beta=1, lam=10`), `bt` (`beta=1`), `scl` (`lam=10`), `simclr`
    (`tau=0.5, variant="simplified"`, on batches of `batch_size`) or `zero-one`. Or it is your own:
    `module:Class` or the class, with its parameters as keywords, or an instance. `seed` shuffles
    the rows, a few of which are set aside to tune the bound.
    """
    named = {"beta": beta, "lambda": lam, "tau": tau, "variant": variant}
    parameters |= {key: value for key, value in named.items() if value is not None}
    quantity = "holdout.zero_one" if loss == "zero-one" else "holdout.loss"
    if isinstance(loss, str) and ":" not in loss:
        loss, parameters = _built_in_loss(loss, parameters)
    request = validate_as(EmbeddingLoss, {"batch_size": batch_size})
    settings = validate_as(CertificateSettings, {"delta": delta})
    data = {"name": "embeddings", "split_seed": seed, "copies": copies, "independent": independent}
    arrays = {"a": a, "b": b} if groups is None else {"a": a, "b": b, "groups": groups}
    rows = SplitEmbeddings(arrays, validate_as(DataSettings, data))
    loss_settings, built = resolve_loss(loss, parameters, rows.width, request.batch_size)
    model, _ = rows.evaluate(request.model_copy(update={"loss": loss_settings}), built)
    return certify(model, settings)[quantity]


def _built_in_loss(name: str, parameters: Record) -> tuple[str, Record]:
    """Return the name and parameters in a config, for these arguments of `certify_embeddings`."""
    if name not in (names := [*LOSSES, "zero-one"]):
        raise InputError(f"loss is {name!r}; use one of {', '.join(names)}, or your own class.")
    adjustable = set()
    if name in LOSSES:
        adjustable = set(LossSettings(name=name).parameters) - set(LOSSES[name].fixed)
    # An argument at its default says nothing about a loss that does not take it.
    defaults = {"beta": 1, "lambda": 10}
    parameters = {
        key: value
        for key, value in (defaults | parameters).items()
        if key in adjustable or value != defaults.get(key)
    }
    if name != "zero-one":
        return name, parameters
    if parameters:
        raise InputError(f"zero-one has no {min(parameters)}; leave it out.")
    return "vicreg", {}  # the measurement of any loss includes the 0-1 risk


def read_embeddings(path: Path) -> dict[str, np.ndarray]:
    """Read the arrays of an .npz file of embeddings, or raise InputError if it holds others."""
    remedy = (
        "Stored embeddings are an .npz of the arrays clean and labels, or a and b, or all four; "
        "and optionally groups. For images, name an --encoder."
    )
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not (path.is_file() and zipfile.is_zipfile(path)):
        raise InputError(f"{path} is not an .npz file. {remedy}")
    keys = list(array_sizes(path))
    views, labelled = {"a", "b"}, {"clean", "labels"}
    if set(keys) - {"groups"} not in (views, labelled, views | labelled):
        raise InputError(f"{path} holds {', '.join(keys) or 'nothing'}. {remedy}")
    return {key: read_array(path, key) for key in keys}


class Matrix:
    """An n × d array that may be too large to copy. Calling it returns some rows, in float64."""

    def __init__(self, name: str, values: Any, normalise: bool = False) -> None:
        """Check `values`, which messages call `name`. With `normalise`, rows get unit length."""
        self._tensor, self._normalise = hasattr(values, "detach"), normalise
        try:
            self._values: Any = values.detach() if self._tensor else np.asarray(values)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} is not an array: {error}") from error
        self.shape, dtype = tuple(self._values.shape), self._values.dtype
        if len(self.shape) != 2 or not self.shape[1]:
            raise InputError(f"{name} has shape {self.shape}; it must be images × dimensions.")
        is_real = dtype.kind in "fiu" if isinstance(dtype, np.dtype) else not dtype.is_complex
        if not is_real:
            raise InputError(f"{name} holds {dtype}; it must hold real numbers.")
        for start in range(0, len(self), _ROWS_AT_ONCE):
            largest = np.abs(self._read(slice(start, start + _ROWS_AT_ONCE))).max(1)
            problems = {
                "holds NaN or infinity": ~np.isfinite(largest),
                "is all zeros, so it has no direction": (largest == 0) & normalise,
            }
            for problem, rows in problems.items():
                if rows.any():
                    raise InputError(
                        f"Row {start + rows.argmax()} of {name} {problem}. Repair the encoder: a "
                        "certificate without such rows would not cover their images."
                    )

    def __len__(self) -> int:
        return self.shape[0]

    def __call__(self, rows: np.ndarray | slice) -> np.ndarray:
        values = self._read(rows)
        if self._normalise:
            values /= np.abs(values).max(1, keepdims=True)  # so that no square overflows
            values /= np.sqrt(np.einsum("ij,ij->i", values, values))[:, None]
        return values

    @property
    def tolerance(self) -> float:
        """The relative distance up to which two rows count as equal, except for rounding.

        It is smaller in few dimensions, where different images happen to come that close.
        """
        return 1e-3 if self.shape[1] >= _SKETCH_WIDTH else 1e-5

    def parts(self) -> Iterator[np.ndarray]:
        """Yield all rows, in blocks."""
        for start in range(0, len(self), _ROWS_AT_ONCE):
            yield self(slice(start, start + _ROWS_AT_ONCE))

    def digests(self) -> np.ndarray:
        """Return a 64-bit digest of each row."""
        # Adding 0 turns −0.0 into 0.0.
        return digests_of(row for part in self.parts() for row in part.astype("<f4") + 0)

    def sketches(self) -> np.ndarray:
        """Return each row's direction in a few dimensions, followed by the log of its length.

        Distances between sketches approximate the rows' relative distances (Johnson–Lindenstrauss).
        """
        sketches, width, random = [], self.shape[1], np.random.default_rng(0)
        projection = random.normal(0, _SKETCH_WIDTH**-0.5, (width, _SKETCH_WIDTH))
        for part in self.parts():
            lengths = np.sqrt(np.einsum("ij,ij->i", part, part)).clip(1e-150)
            projected = part @ projection if width > _SKETCH_WIDTH else part
            sketches.append(np.column_stack([projected / lengths[:, None], np.log(lengths)]))
        return np.concatenate(sketches)

    def merge_near_copies(self, digests: np.ndarray, sketches: np.ndarray) -> np.ndarray:
        """Return `digests`, with a common one for all rows that differ only by rounding.

        One image gives such rows if it is encoded in different batches.
        """
        distinct, first, which = np.unique(digests, return_index=True, return_inverse=True)
        sketches = sketches[first]
        tree, merged = KDTree(sketches), distinct.copy()
        nearest = tree.query(sketches, [2], distance_upper_bound=self.tolerance)[0][:, 0]
        for row in np.flatnonzero(np.isfinite(nearest)):
            if merged[row] == distinct[row]:
                merged[tree.query_ball_point(sketches[row], self.tolerance)] = distinct[row]
        return merged[which]

    def _read(self, rows: np.ndarray | slice) -> np.ndarray:
        part = self._values[rows]
        return np.array(part.cpu().double().numpy() if self._tensor else part, float, order="C")


class SplitEmbeddings:
    """Stored embeddings whose rows are grouped into units and split, as images are.

    With labels, half of the units are the prior split, and fit the probes. Without labels, only a
    few are, and tune the bound. The other units certify.
    """

    order: np.ndarray
    """The rows of the arrays: first those of `prior`, and then those of `held_out`."""
    prior: Sample
    held_out: Sample
    """The certificate split."""
    classes: list[str]
    """The labels that occur in the prior split."""

    def __init__(self, arrays: Mapping[str, Any], data: DataSettings) -> None:
        """Check and split the arrays, or raise InputError if no certificate on them would hold."""
        features, self._views = _read_matrices(arrays)
        labels, groups = (
            read_row_names(arrays[key], key, len(features)) if key in arrays else None
            for key in ("labels", "groups")
        )
        count, noun = (len(features), "rows") if groups is None else (len(set(groups)), "groups")
        _check_enough(count, noun)
        changes: Record = {"prior_fraction": 0.0 if labels is None else 0.5, "test_fraction": 0.0}
        if groups is not None:
            if data.group_pattern:
                raise InputError(
                    "The array `groups` names the groups already. Leave out `group_pattern`."
                )
            changes["group"] = "`groups`"
        data = data.model_copy(update=changes)
        self._features, self._digests, self._seed = features, features.digests(), data.split_seed
        table = split_table(self._as_image_table(labels, groups, data), data)
        self.order = table.order

        if labels is None:
            prior_size = _count_pilot_rows(Units.of(table.ordered_units))
            self.classes, self._label_names = [], []
            self._labels = np.zeros(len(self.order), int)
        else:
            prior_size = table.sizes["prior"]
            known = np.unique(labels[self.order[:prior_size]])
            # The labels that the prior split lacks are numbered after the classes.
            numbers = {label: n for n, label in enumerate([*known, *np.setdiff1d(labels, known)])}
            self._label_names = [str(label) for label in numbers]
            self.classes = self._label_names[: len(known)]
            self._labels = np.array([numbers[label] for label in labels[self.order]])
        self._certifying = slice(prior_size, None)
        self.prior = self._sample(table, slice(prior_size))
        self.held_out = self._sample(table, self._certifying)

        encoder, views = "The fixed encoder that made these embeddings", ClaimContext().views
        if self._views:
            encoder += ", with its outputs scaled to unit length"
            encoder += ". The probe takes `clean` unscaled" if "clean" in arrays else ""
            views += _describe_equal_views(*self._views, data)
        population = population_of(table, data)
        self._context = ClaimContext(population=population, frozen=f"{encoder}.", views=views)

    def _as_image_table(
        self, labels: np.ndarray | None, groups: np.ndarray | None, data: DataSettings
    ) -> ImageTable:
        """Describe the rows as images, whose copies and hidden groups show in their embeddings."""
        digests, sketches = self._digests, self._features.sketches()
        if data.copies != "keep":
            digests = self._features.merge_near_copies(digests, sketches)
        table = ImageTable(
            names=[f"row {row}" for row in range(len(digests))],
            digests=digests,
            groups=None if groups is None else [str(group) for group in groups],
            looks=sketches[:, :-1].astype(np.float32),
            look_kind="embedding",
        )
        if labels is None:
            return table
        numbers = np.unique(labels, return_inverse=True)[1]
        return replace(table, labels=numbers, labels_from="the array `labels`")

    def _sample(self, table: ImageTable, part: slice) -> Sample:
        rows = self.order[part]
        return Sample.of(
            self._labels[part],
            table.ordered_units[part],
            table.leaked[rows],
            whole_groups=table.has_groups,
            seed=self._seed,
            features=lambda chosen: self._features(rows[chosen]).astype(np.float32),
        )

    @property
    def width(self) -> int:
        """The number of values in an embedding of a view."""
        return (self._views[0] if self._views else self._features).shape[1]

    def _names(self) -> list[str]:
        return [f"row {row}" for row in self.order.tolist()]

    def certifying_names(self) -> list[str]:
        """Return the name of each certifying row, such as "row 17"."""
        return self._names()[self._certifying]

    def evaluate(
        self, request: EmbeddingLoss, loss: Loss | None = None
    ) -> tuple[EvaluatedModel, Pilot]:
        """Fit the pilot on the prior split, and measure the certifying rows.

        Return the results, ready for `certify`, and the pilot, which holds the probes. `loss` is
        the requested one, if it is built already.
        """
        measurements = []
        if self._views:
            loss = loss or build_loss(request.loss, self.width, request.batch_size)
            pilot, measurement, predictions = self._measure_loss(*self._views, loss, request.loss)
            measurements.append(measurement)
        else:
            pilot = fit_classifier(self.prior, self.classes)
            predictions = predict(pilot, self.held_out)
        provenance = {
            "seed": self._seed,
            "fitting_images": len(self.prior.labels),
            "versions": {package: version(package) for package in ("pacssl", "numpy", "scipy")},
        }
        model = EvaluatedModel(
            context=self._context,
            measurements=measurements,
            predictions=predictions and with_mistakes(predictions, pilot, self._names(), None),
            classes=self.classes,
            provenance={"holdout": provenance},
        )
        return model, pilot

    def _measure_loss(
        self, a: Matrix, b: Matrix, loss: Loss, settings: LossSettings
    ) -> tuple[Pilot, Measurement, Predictions | None]:
        # These import torch, which a classifier alone does not need.
        from pacssl.evaluation.encoded import EncodedSample
        from pacssl.evaluation.measuring import even_batch_size, measure_holdout
        from pacssl.evaluation.terms import check_custom_loss
        from pacssl.evaluation.tuning import fit_pilot
        from pacssl.runtime.arithmetic import strict

        def with_views(sample: Sample, rows: np.ndarray) -> EncodedSample:
            return EncodedSample.of_embeddings(
                sample, lambda chosen: a(rows[chosen]), lambda chosen: b(rows[chosen])
            )

        if not settings.built_in:
            check_custom_loss(loss)
        prior = with_views(self.prior, self.order[: self._certifying.start])
        held_out = with_views(self.held_out, self.order[self._certifying])
        units = len(self.held_out.units)
        size = even_batch_size(units)
        pilot = strict(fit_pilot)(
            prior, loss, self.classes, certificate_units=units, batch_size=size
        )
        measurement, predictions = strict(measure_holdout)(
            held_out, loss, settings, pilot, batch_size=size
        )
        return pilot, measurement, predictions

    def identify_rows(self, model: EvaluatedModel, checksum: str) -> EvaluationSet:
        """Identify the rows by their embeddings. `checksum` is that of their file."""
        return identify_rows(
            model,
            dataset=ROWS,
            checksums=[checksum],
            keys={"contents": self._digests[self.order]},
            names=self._names(),
            labels=self._labels,
            label_names=self._label_names,
            certifying=self._certifying,
        )


def _read_matrices(arrays: Mapping[str, Any]) -> tuple[Matrix, tuple[Matrix, Matrix] | None]:
    """Return the matrix that stands for the images, which is `clean` or else `a`, and the views."""
    clean = Matrix("clean", arrays["clean"]) if "clean" in arrays else None
    if clean is not None and "a" not in arrays:
        return clean, None
    a, b = (Matrix(name, arrays[name], normalise=True) for name in ("a", "b"))
    if a.shape != b.shape:
        raise InputError(
            f"a has shape {a.shape} and b has shape {b.shape}. Row i of each must embed a view of "
            "image i."
        )
    features = a if clean is None else clean
    if len(features) != len(a):
        raise InputError(f"`clean` has {len(features):,} rows, and a has {len(a):,}.")
    return features, (a, b)


def read_row_names(given: Any, key: str, count: int) -> np.ndarray:
    """Return the `labels` or the `groups` of `count` rows as an array, or raise InputError."""
    values = np.asarray(given.cpu() if hasattr(given, "cpu") else given)
    if values.dtype == object:
        values = np.array(values.tolist())
    has_fractions = values.dtype.kind == "f" and not (values == values.round()).all()  # or NaN
    if values.shape != (count,) or values.dtype.kind not in "biufSU" or has_fractions:
        raise InputError(
            f"`{key}` needs one integer or string for each of the {count:,} images. It has shape "
            f"{values.shape} and type {values.dtype}."
        )
    return values


def _check_enough(count: int, noun: str) -> None:
    if count < 4:
        raise InputError(f"A certificate takes at least 4 {noun}, not {count}.")


def _count_pilot_rows(units: Units) -> int:
    """Return the number of rows in the first few units, which tune the bound on a loss."""
    total = len(units)
    _check_enough(total, "distinct rows")
    # 4% of the units, from 32 to 512, but no more than a fifth of a small sample.
    count = min(max(total // 25, 32), total // 5, 512)
    return int(units.edges[max(2, count)])


def _describe_equal_views(a: Matrix, b: Matrix, data: DataSettings) -> str:
    """Return a remark for the claim if `a` and `b` are often equal, which the user must allow."""
    blocks = zip(a.parts(), b.parts(), strict=True)
    distances = np.concatenate([np.linalg.norm(first - second, axis=1) for first, second in blocks])
    equal = float(np.mean(distances <= a.tolerance))
    if equal <= _MOST_EQUAL_VIEWS:
        return ""
    if data.copies != "keep":
        raise InputError(
            f"a and b are equal in {equal:.0%} of the rows, so they are not two independent views. "
            "Embed such views; or leave both out, since a classifier needs only `clean` and "
            "`labels`. If independent views do come out equal so often, set `copies: keep`."
        )
    return f", which gave two equal views of {equal:.0%} of the images"
