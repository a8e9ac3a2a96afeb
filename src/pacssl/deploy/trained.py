"""`load`: one predictor of a finished run, with the certificates that cover it."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from pacssl.certificates.certificate import Certificate
from pacssl.certificates.reading import refutations
from pacssl.certificates.wording import PREDICTORS
from pacssl.data.decoding import Decoding, Picture
from pacssl.evaluation.pilot import Pilot
from pacssl.evaluation.terms import Probes, apply_probe, classify
from pacssl.models.backbone import Backbone
from pacssl.models.encoder import Encoder, build_encoder
from pacssl.models.encoder_settings import EncoderSettings, Preprocessing
from pacssl.models.inference import FeatureExtractor
from pacssl.runtime.arithmetic import strict
from pacssl.runtime.devices import pick_device
from pacssl.runtime.tensors import copy_module
from pacssl.store.evaluation_files import read_pilot
from pacssl.store.finished_runs import FinishedRun, open_run
from pacssl.store.weights_file import Weights, check_values_agree
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import Record

Images = Picture | Tensor | Iterable[Picture | Tensor]
Predictor = Literal["posterior", "drawn", "prior-mean", "finetuned", "posterior-mean"]

_PREDICTORS = {  # the stage that stores each, and the family of certificates that covers it
    "posterior": ("posterior", "certified"),
    "drawn": ("drawn", "drawn"),
    "prior-mean": ("prior", "holdout"),
    "finetuned": ("finetune", "holdout"),
    "posterior-mean": ("posterior", None),
}
_IF_MISSING = {
    "prior": "Keep a study's priors folder beside its runs. Embeddings and predictions have none.",
    "finetune": "It does not fine-tune, or its probe won in validation.",
    "posterior": "A frozen encoder has none, nor has a run that fine-tunes.",
    "drawn": "A frozen or fine-tuned encoder has none; for any other, run the workflow again.",
}
_UNCERTIFIED = "The posterior's mean weights, which no certificate covers."
_IMAGES_AT_ONCE = 256


class InferenceModule(nn.Module):
    """The normalisation, the encoder and the probe as one module, from stored pixels to logits.

    It computes what was measured of clean images, in a form that `torch.export` and autograd
    accept. It shares the encoder's weights. `float()` converts a bfloat16 encoder to float32.
    """

    mean: Tensor
    scale: Tensor
    probe: Tensor | None

    def __init__(
        self, encoder: Encoder, mean: Sequence[float], std: Sequence[float], probe: Tensor | None
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.register_buffer("mean", torch.tensor(mean, device=encoder.device))
        self.register_buffer("scale", 1 / torch.tensor(std, device=encoder.device))
        self.register_buffer("probe", probe)
        self.eval()

    @strict
    def forward(self, images: Tensor) -> tuple[Tensor, Tensor] | Tensor:
        """Map uint8 images (n, height, width, channels) to float32 logits and unit embeddings.

        Without a probe, it returns the embeddings alone.
        """
        features, embeddings = self.encoder.encode(self.normalise(images))
        return embeddings if self.probe is None else (apply_probe(self.probe, features), embeddings)

    def normalise(self, images: Tensor) -> Tensor:
        """Turn stored pixels into the encoder's input, of shape (n, channels, height, width)."""
        if images.dtype != torch.uint8 or images.ndim != 4 or images.shape[3] != len(self.mean):
            raise ValueError(
                f"Images must be uint8 of shape (n, height, width, {len(self.mean)}), "
                f"not {images.dtype} of shape {tuple(images.shape)}."
            )
        normalised = (images.float() * (1 / 255) - self.mean) * self.scale
        return normalised.contiguous().permute(0, 3, 1, 2)


class TrainedEncoder:
    """One predictor of a run, ready for new images. Get one from `pacssl.load`."""

    run: Path
    predictor: str
    """A sentence that says what computes the outputs."""
    classes: list[str]
    """The class names, in the order of the logits. Empty if the run has no probe."""
    certificates: dict[str, Certificate]
    """The certificates that cover this predictor and these very weights, by quantity."""
    decoding: Record
    """How an image becomes stored pixels: their `shape`, `fit`, `interpolation` and more."""

    def __init__(
        self,
        run: FinishedRun,
        predictor: str,
        custom_backbone: Callable[[EncoderSettings], nn.Module | None],
        device: torch.device,
        seed: int | None = None,
    ) -> None:
        """`custom_backbone` gets the stored settings, and returns the user's module, if any."""
        stage, family = _PREDICTORS[predictor]
        if stage == "prior" and "finetune" in run.files:
            raise InputError(
                f'{run.folder.name} certifies its fine-tuned network. Load "finetuned".'
            )
        if stage not in run.files:
            raise InputError(f"{run.folder.name} has no {stage} weights. {_IF_MISSING[stage]}")
        weights = Weights.read(*run.files[stage])
        header, images = weights.header, weights.header["images"]
        settings = validate_as(EncoderSettings, header["encoder"], f"{weights.path}: ")
        backbone = None
        if (module := custom_backbone(settings)) is not None:
            backbone = Backbone(module.cpu(), Preprocessing(**header.get("preprocessing") or {}))
        encoder = build_encoder(settings, images["shape"], 0, backbone, header)
        self._redraw = None
        if predictor == "posterior":
            self._redraw = weights.load_gaussian(encoder, device).sampler()
        else:
            weights.load_mean(encoder, device, deployed=family == "holdout")
        self._features = encoder.features if self._redraw else FeatureExtractor(encoder)
        self._generator = torch.Generator(device)
        self._generator.manual_seed(self._generator.seed() if seed is None else seed)

        pilot = read_pilot(*run.files["pilot"]) if "pilot" in run.files else Pilot()
        self._probes = Probes.on_device(pilot.classes, pilot.probes, encoder.device).tensors
        probe = self._probes.get("top1_error")
        self._module = InferenceModule(encoder, images["mean"], images["std"], probe)
        self.run, self.classes = run.folder, list(pilot.classes) if pilot.probes else []
        self.decoding = weights.decoding.model_dump(mode="json")
        frozen = encoder.describe(images["shape"])
        self.predictor = frozen or (PREDICTORS[family] if family else _UNCERTIFIED)

        self.certificates, problems = run.read_certificates(family) if family else ({}, [])
        if problems:
            warnings.warn("\n  ".join(["Certificates were left out:", *problems]), stacklevel=4)
        if self.certificates and settings.custom:
            self._drop_certificates_of_other_code(weights.check_values(encoder), settings.name)

    def _drop_certificates_of_other_code(self, check_values: list[float], name: str) -> None:
        """Keep those measured on a module with these outputs. Versions 1 to 3 stored no outputs."""
        matching = {
            quantity: record
            for quantity, record in self.certificates.items()
            if check_values_agree(check_values, record.provenance.get("check_values", check_values))
        }
        if len(matching) < len(self.certificates):
            warnings.warn(
                f"No certificate covers this module: it computes other features than {name} did "
                "when it was measured. Restore its code and the files that it reads, or run again.",
                stacklevel=5,
            )
        self.certificates = matching

    @strict
    def embed(self, images: Images, *, head: bool = True) -> np.ndarray:
        """Return unit embeddings or, with `head=False`, the backbone's features.

        The result has shape (n, width), or (width,) for a single image. The posterior makes one
        fresh draw in each call, so embed together the images that you will compare.
        """
        each_image, single = _iterate_images(images, self.decoding["shape"][2])
        outputs = torch.cat(list(self._encode(each_image, head))).cpu().numpy()
        return outputs[0] if single else outputs

    @strict
    def classify(self, images: Images, *, head: bool = False) -> str | list[str]:
        """Return each image's class name, or one name for a single image.

        The stored probe reads the backbone's features or, with `head=True`, the embedding.
        """
        if not self._probes:
            raise InputError(
                f"{self.run.name} can embed but not classify: no probe was found. Its data had no "
                "labels, it is only in the sweep, or the study's priors folder is missing."
            )
        if (probe := self._probes.get("top1_error_projection" if head else "top1_error")) is None:
            raise InputError(f"{self.run.name} has no probe on an embedding. Leave `head` out.")
        each_image, single = _iterate_images(images, self.decoding["shape"][2])
        labels = torch.cat([classify(probe, batch) for batch in self._encode(each_image, head)])
        if (labels < 0).any():
            raise InputError("The encoder gave values that are not finite.")
        names = [self.classes[label] for label in labels.tolist()]
        return names[0] if single else names

    def module(self, *, copy: bool = True) -> InferenceModule:
        """Return a fixed predictor as a module, for images of the stored size.

        With `copy=False` it shares this object's weights, which must then be left unchanged.
        """
        if self._redraw:
            raise InputError(
                "The posterior draws new weights for every call, so no one module stands for it. "
                'Load the predictor "prior-mean" or "drawn", which are fixed and certified.'
            )
        return (copy_module(self._module) if copy else self._module).requires_grad_(False)

    def __repr__(self) -> str:
        claims = [f"  {name}: {record.claim}" for name, record in self.certificates.items()]
        lines = [
            f"TrainedEncoder {self.run.name}",
            *refutations(self.certificates),
            self.predictor,
            *(claims or ["No certificate."]),
        ]
        return "\n".join(lines)

    @torch.no_grad()
    def _encode(self, images: Iterator[Any], head: bool) -> Iterator[Tensor]:
        """Decode and encode the images in batches, all with one draw of the weights."""
        decoding = Decoding(**self.decoding)
        pixels = (decoding.pixels(_to_numpy(image)) for image in images)
        if self._redraw:
            self._redraw(self._generator)
        if not (batch := list(islice(pixels, _IMAGES_AT_ONCE))):
            raise InputError("There are no images.")
        while batch:
            stacked = torch.from_numpy(np.stack(batch)).to(self._module.encoder.device)
            features = self._features(self._module.normalise(stacked))
            yield self._module.encoder.unit_embeddings(features) if head else features.float()
            batch = list(islice(pixels, _IMAGES_AT_ONCE))


@strict
def load(
    run: str | os.PathLike[str],
    predictor: Predictor | None = None,
    *,
    backbone: nn.Module | None = None,
    device: str | torch.device = "cpu",
    seed: int | None = None,
) -> TrainedEncoder:
    """Load one predictor of a finished run.

    Args:
        run: A run's folder, or a study's or output folder that holds exactly one run.
        predictor: `posterior` draws fresh weights for every call, and has the `certified.*`
            certificates. The others are fixed: `drawn` has `drawn.*`, `prior-mean` has
            `holdout.*`, and `posterior-mean` has none. `finetuned` takes the place of `prior-mean`
            where fine-tuning won in validation. The default is `posterior` if the run has one,
            and otherwise its only network.
        backbone: An instance of your own architecture, if the run has one. Loading never runs
            code that a file names.
        device: `cpu`, `cuda`, one card as in `cuda:1`, or `auto`.
        seed: Makes the posterior's sequence of draws repeatable.
    """
    if predictor is not None and predictor not in _PREDICTORS:
        raise InputError(f"predictor is {predictor!r}; use one of {', '.join(_PREDICTORS)}.")
    chosen_device = pick_device(device)

    def custom_backbone(settings: EncoderSettings) -> nn.Module | None:
        if not settings.custom and backbone is not None:
            kind = "built-in" if settings.built_in else "published"
            raise InputError(
                f"This run has the {kind} encoder {settings.name}. Leave `backbone` out."
            )
        if settings.custom and not isinstance(backbone, nn.Module):
            raise InputError(
                f"This run has {settings.name} with the arguments {settings.arguments}. Loading "
                "runs no code that a file names, so build that module and pass it as `backbone=`."
            )
        return None if backbone is None else copy_module(backbone)  # loading overwrites its weights

    finished = open_run(Path(run).expanduser())
    default = "posterior" if "posterior" in finished.files else holdout_predictor(finished)
    return TrainedEncoder(finished, predictor or default, custom_backbone, chosen_device, seed)


def holdout_predictor(run: FinishedRun) -> Predictor:
    """Return the predictor that the run's `holdout.*` certificates are about."""
    return "finetuned" if "finetune" in run.files else "prior-mean"


def _to_numpy(images: Any) -> Any:
    if not isinstance(images, Tensor):
        return images
    return (images.float() if images.is_floating_point() else images).numpy(force=True)


def _iterate_images(images: Images, channels: int) -> tuple[Iterator[Any], bool]:
    """Return the images one by one, and whether the caller gave a single image."""
    given = _to_numpy(images)
    if isinstance(given, np.ndarray) and given.dtype.kind not in "OU":  # pixels, and not paths
        # Three axes are one image with channels last or first, or else a stack of gray images.
        has_channels = given.ndim == 3 and (given.shape[2] <= 4 or given.shape[0] == channels == 3)
        single = given.ndim < 3 or has_channels
    else:
        single = isinstance(given, str | os.PathLike | bytes | Image.Image)
        single = single or not isinstance(given, Iterable)
    return iter([given] if single else given), single
