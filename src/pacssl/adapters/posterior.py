"""Certify a posterior that was trained in a user's own script, around any PyTorch module.

The pilot, the measurement and the bounds are the workflow's. This file checks their premises as far
as it can, and turns the module and the images into an `EncodedSample`.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from importlib.metadata import version
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Generator, Tensor
from torch.utils.data import Dataset

from pacssl.adapters.embeddings import read_row_names
from pacssl.adapters.user_images import UserImages, bytes_of
from pacssl.augment.views import Views
from pacssl.certificates.certificate import Certificate
from pacssl.certificates.claims import EvaluatedModel, certify
from pacssl.certificates.evidence import ClaimContext
from pacssl.certificates.request import CertificateSettings
from pacssl.config.data_settings import DataSettings
from pacssl.data.image_table import ImageTable
from pacssl.data.pipeline import split_table
from pacssl.data.splits import population_of
from pacssl.evaluation.encoded import EncodedSample
from pacssl.evaluation.measuring import LARGEST_BATCH, measure
from pacssl.evaluation.moments import Measurement
from pacssl.evaluation.sample import Sample
from pacssl.evaluation.terms import check_custom_loss
from pacssl.evaluation.tuning import fit_pilot_in_sample
from pacssl.losses.loss import Loss
from pacssl.losses.registry import LossSettings, resolve_loss
from pacssl.models.encoder import check_independent_rows
from pacssl.models.gaussian import GaussianModule
from pacssl.runtime.arithmetic import strict
from pacssl.runtime.reproducibility import derive_seed
from pacssl.runtime.tensors import unit_length
from pacssl.utils.arrays import digests_of
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import seed_globally
from pacssl.utils.schema import Repeats, Seed, Settings, int_range, validate_as
from pacssl.utils.storage import Record, digest

_PASSES_WITH_LABELS, _PASSES_WITH_VIEWS = 10, 4
# The Monte Carlo error falls with the number of draws, and the sampling error with √n.
_DRAWS_PER_ROOT_OF_N = 30


class _Options(Settings):
    """The arguments of `certify_posterior` that say how to measure."""

    passes: Repeats | None
    units_per_draw: Annotated[int, int_range(2, 10**9)] | None
    batch_size: Annotated[int, int_range(2, 10**9)]
    seed: Seed
    unseen_by_prior: bool


@strict
@torch.inference_mode(False)
@torch.no_grad()
def certify_posterior(
    posterior: GaussianModule,
    images: Tensor | Dataset,
    labels: ArrayLike | None = None,
    *,
    views: Callable[[Tensor], Tensor] | None = None,
    loss: str | type[Loss] | Loss | None = None,
    delta: float = 0.04,
    candidates: int = 1,
    groups: ArrayLike | None = None,
    copies: Literal["group", "keep"] | None = None,
    unseen_by_prior: bool = False,
    passes: int | None = None,
    units_per_draw: int | None = None,
    batch_size: int = 250,
    seed: int = 0,
    **parameters: Any,
) -> dict[str, Certificate]:
    """Bound a posterior's average error or pretext loss on new images. Return the certificates.

    With labels there is `certified.top1_error`, and with views `certified.loss` and
    `certified.zero_one`. Each holds with probability 1 − `delta`, provided that the images are
    independent and that **the prior has not seen them**. The posterior may have. It is measured on
    a copy in evaluation mode, and the global random state is left as it was.

    Args:
        images: A tensor that the module takes, or a `Dataset` of such or of (image, label).
        labels: The class numbers, for which the module's outputs are logits. Without `labels` and
            `views`, those of the `Dataset` are used.
        views: Maps a batch to a random view of each image. Unless it is a `Views`, it is called on
            one image at a time, so that no two views can share their random numbers.
        loss: `vicreg` (the default), `bt`, `scl`, `simclr`, or your own class or instance. It is
            computed on the module's outputs, scaled to unit length.
        candidates: The number of posteriors that you certify on these images in order to keep the
            best. They share δ.
        groups: Names each image's group, if only the groups are independent.
        copies: Whether many equal images are one image (`group`) or separate draws (`keep`).
        unseen_by_prior: States that the prior has not seen these images, although it was itself
            a posterior. Without this, such a prior is refused.
        passes: How often each image is measured. Default: 10 with labels, and 4 with views.
        units_per_draw: The images that share one draw of the weights. Default: so few that there
            are about 30·√n draws.
        batch_size: m in the definition of SimCLR's loss.
        parameters: Those of the loss, such as `beta` and `lam`.
    """
    settings = validate_as(CertificateSettings, {"delta": delta, "candidates": candidates})
    counts = {"passes": passes, "units_per_draw": units_per_draw, "batch_size": batch_size}
    options = validate_as(_Options, counts | {"seed": seed, "unseen_by_prior": unseen_by_prior})
    if views is None and (loss is not None or parameters):
        given = min(parameters, default="loss")
        raise InputError(f"`{given}` is no argument of certify_posterior, unless you give `views`.")
    if not (views is None or callable(views)):
        raise InputError(f"`views` must be a function of a batch, not a {type(views).__name__}.")
    model = _checked_copy(posterior, options.unseen_by_prior)
    tensors = (value for value in model.state_dict().values() if isinstance(value, Tensor))
    weights = digest(digests_of(bytes_of(tensor[None]) for tensor in tensors).tolist())

    with _seeded(derive_seed(options.seed, weights, "reading"), model.mean.device):
        source = UserImages(images)
    # Another posterior or sample gets other random numbers, so none can have been tuned to them.
    data = digest(source.digests.tolist())
    derived_seed = derive_seed(options.seed, weights, data)
    table, context = _find_units(source, groups, copies, derived_seed)
    if labels is None and views is None:
        if source.labels is None:
            raise InputError("There is nothing to certify. Give `labels`, or `views` and a `loss`.")
        labels = source.labels

    run = _ModuleRun(model, source, table, views, options, derived_seed)
    measurements = []
    with _seeded(derived_seed, model.mean.device, run.example.device):
        if labels is not None:
            measurements.append(run.measure_errors(labels))
        if views is not None:
            measurements.append(run.measure_loss(loss or "vicreg", parameters))
    model.check_unchanged()  # a module may keep statistics even in evaluation mode

    provenance = {
        "module": type(model.network).__name__,
        "precision": str(run.dtype).removeprefix("torch."),
        "weights": {"posterior": weights},
        "data": data,
        "seed": options.seed,
        "versions": {package: version(package) for package in ("pacssl", "torch", "scipy")},
    }
    if type(views) is Views:  # a subclass may augment in any way
        context = context.model_copy(update={"views": views.settings.description})
    results = EvaluatedModel(
        context=context, measurements=measurements, provenance={"certified": provenance}
    )
    return certify(results, settings)


def _checked_copy(posterior: GaussianModule, unseen_by_prior: bool) -> GaussianModule:
    """Return a copy in evaluation mode, or raise an error if the KL misses what it learnt."""
    if not isinstance(posterior, GaussianModule):
        raise InputError(
            f"The posterior is a {type(posterior).__name__}. Wrap the module in "
            "pacssl.GaussianModule before it trains on the certifying images."
        )
    if posterior.generation > 1 and not unseen_by_prior:
        raise InputError(
            "This posterior's prior was itself a posterior: `.posterior()` or `reset_prior()` was "
            "called twice. The KL leaves out what was learnt before the last call, so certify the "
            "earlier posterior instead. Load a saved one after `.posterior()`, not before. If the "
            "earlier one never saw these images, set `unseen_by_prior=True`."
        )
    posterior.check_unchanged()
    if not math.isfinite(posterior.exact_kl()):
        raise InputError("The posterior's KL is not finite. Its training has diverged.")
    return deepcopy(posterior).eval()


@contextmanager
def _seeded(seed: int, *devices: torch.device) -> Iterator[None]:
    """Seed the global generators, which a user's code draws from, and restore them afterwards."""
    cards = {device for device in devices if device.type == "cuda"}
    with seed_globally(seed), torch.random.fork_rng(cards):
        for card in cards:
            torch.cuda.set_rng_state(torch.Generator(card).manual_seed(seed).get_state(), card)
        yield


def _find_units(
    source: UserImages, groups: ArrayLike | None, copies: str | None, seed: int
) -> tuple[ImageTable, ClaimContext]:
    """Join copies and groups into units, and shuffle these, as a study does. All certify."""
    count = len(source.digests)
    names = None if groups is None else read_row_names(groups, "groups", count)
    keys = {"name": "images", "split_seed": seed, "copies": copies, "test_fraction": 0}
    keys |= {"prior_fraction": 0, "group": None if names is None else "`groups`"}
    data = validate_as(DataSettings, keys)
    table = ImageTable(
        names=[f"row {row}" for row in range(count)],
        digests=source.digests,
        groups=None if names is None else [str(name) for name in names],
    )
    table = split_table(table, data)
    return table, ClaimContext(population=population_of(table, data))


class _ModuleRun:
    """Runs a posterior's module on the rows of a user's images, in the order of `table`."""

    def __init__(
        self,
        model: GaussianModule,
        source: UserImages,
        table: ImageTable,
        views: Callable[[Tensor], Tensor] | None,
        options: _Options,
        seed: int,
    ) -> None:
        self._model, self._source, self._table = model, source, table
        self._views, self._options, self._seed = views, options, seed
        self.example = source.take(table.order[:4])
        self._device, self.dtype = model.mean.device, model.flat_weights().dtype

    def measure_errors(self, labels: ArrayLike) -> Measurement:
        """Measure how often the largest output is not the label's."""
        classes = self._check_module(self.example)
        numbers = read_row_names(labels, "labels", len(self._table))
        if numbers.dtype.kind in "SU" or classes < 2 or not np.isin(numbers, range(classes)).all():
            raise InputError(
                "The labels must number the module's logits, of which it needs one for each of at "
                f"least two classes. It gives {classes}, and the labels run from "
                f"{min(numbers.tolist())!r} to {max(numbers.tolist())!r}."
            )
        names = [str(number) for number in range(classes)]
        encoded = self._encoded(numbers.astype(np.int64))
        return self._measure(encoded, None, None, names, _PASSES_WITH_LABELS)

    def measure_loss(self, given: str | type[Loss] | Loss, parameters: Record) -> Measurement:
        """Measure the terms of the loss on pairs of views."""
        width = self._check_module(self.make_views(self.example, None))
        settings, loss = resolve_loss(given, parameters, width, self._options.batch_size)
        if not settings.built_in:
            check_custom_loss(loss)
        encoded = self._encoded(np.zeros(len(self._table), np.int64))
        return self._measure(encoded, loss, settings, [], _PASSES_WITH_VIEWS)

    def _measure(
        self,
        encoded: EncodedSample,
        loss: Loss | None,
        settings: LossSettings | None,
        classes: list[str],
        default_passes: int,
    ) -> Measurement:
        passes = self._options.passes or default_passes
        size = self._options.units_per_draw or _units_per_draw(len(encoded.units), passes)
        pilot = fit_pilot_in_sample(encoded, loss, classes, size)
        measured = measure(
            "certified", encoded, loss, settings, pilot, passes=passes, batch_size=size
        )
        return measured.model_copy(update={"kl": self._model.exact_kl()})

    def _encoded(self, labels: np.ndarray) -> EncodedSample:
        table, order = self._table, self._table.order

        def views(rows: np.ndarray, generator: Generator, count: int) -> Tensor:
            batch = self._source.take(np.tile(order[rows], count))
            return unit_length(self._outputs(self.make_views(batch, generator)))

        def clean(rows: np.ndarray) -> dict[str, Tensor]:
            logits = self._outputs(self._source.take(order[rows]))
            return {"features": logits.clamp(min=torch.finfo(logits.dtype).min)}  # no −∞

        sample = Sample.of(
            labels[order], table.ordered_units, whole_groups=table.has_groups, seed=self._seed
        )
        return EncodedSample(sample, views, clean, self._model.sampler(), self._device)

    def make_views(self, images: Tensor, generator: Generator | None) -> Tensor:
        """Return one view of each image, independent of the others whatever the function does."""
        if type(self._views) is Views:
            return self._views(images.to(self._device), generator)
        assert self._views is not None
        views = [self._views(image) for image in images.clone().split(1)]
        if not all(isinstance(view, Tensor) and view.shape[:1] == (1,) for view in views):
            raise InputError("`views` must map a batch to one tensor, with one view of each image.")
        return torch.cat(views)

    def _check_module(self, images: Tensor) -> int:
        """Check that the module treats each image alone. Return its number of outputs for each."""
        network = self._model.module_with(self._model.mean)
        try:
            outputs = network(self._as_input(images.clone()))
        except Exception as error:  # a user's module may raise anything
            raise InputError(
                f"The module fails on {images.dtype} of shape {tuple(images.shape)}: {error!r}."
            ) from error
        if not (isinstance(outputs, Tensor) and outputs.ndim > 1 and len(outputs) == len(images)):
            raise InputError("The module must return one tensor, with a row for each image.")
        if not outputs.isfinite().any():
            raise InputError("The module's outputs are not finite.")
        check_independent_rows(network, self._as_input(images))
        return outputs[0].numel()

    def _outputs(self, images: Tensor) -> Tensor:
        return self._model.network(self._as_input(images)).flatten(1).float()

    def _as_input(self, images: Tensor) -> Tensor:
        return images.to(self._device, self.dtype if images.is_floating_point() else None)


def _units_per_draw(units: int, passes: int) -> int:
    """Choose an even size that gives enough draws, and leaves out as few units as it can."""
    most = min(passes * math.sqrt(units) / _DRAWS_PER_ROOT_OF_N, LARGEST_BATCH, units)
    largest = max(2, int(most) // 2 * 2)
    return min(range(largest, largest // 2, -2), key=lambda size: units % size)
