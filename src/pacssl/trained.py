"""A finished run as a predictor for new images, with the certificates that cover it."""

import copy
import os
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from pacssl.augment.augmenter import Augmenter
from pacssl.bounds.certificate import Certificate, verify
from pacssl.bounds.wording import PREDICTORS
from pacssl.data.decode import Picture, as_pixels
from pacssl.errors import InputError
from pacssl.measure.probe_file import Pilot
from pacssl.measure.terms import Probes, classify
from pacssl.models.encoder import build_encoder
from pacssl.models.network import Network
from pacssl.models.pretrained import Backbone
from pacssl.models.weights import Weights
from pacssl.runtime.device import pick_device
from pacssl.schema import validated
from pacssl.settings.augment import AugmentSettings
from pacssl.settings.encoder import EncoderSettings, Preprocessing
from pacssl.stored_run import StoredRun, open_run

Images = Picture | Tensor | Iterable[Picture | Tensor]

_IMAGES_AT_ONCE = 256
_PREDICTORS = {  # the stage that stores each, and the family of certificates that covers it
    "posterior": ("posterior", "certified"),
    "drawn": ("drawn", "drawn"),
    "prior-mean": ("prior", "holdout"),
    "posterior-mean": ("posterior", None),
}
_REMEDIES = {
    "prior": "Keep the study's priors folder beside its runs. Stored embeddings have no encoder.",
    "posterior": "A frozen encoder has none.",
    "drawn": "A frozen encoder has none; for a trained one, run the workflow again.",
}
_UNCERTIFIED = "The posterior's mean weights, which no certificate covers."


class TrainedEncoder:
    """One predictor of a run. `pacssl.load` makes it; the constructor is private."""

    run: Path
    predictor: str
    """In words, what computes the outputs."""
    classes: list[str]
    """Empty if the run has no probe."""
    certificates: dict[str, Certificate]
    """Those that cover this predictor and these very weights, by quantity."""

    def __init__(
        self,
        run: Path,
        predictor: str,
        certificates: dict[str, Certificate],
        stored: Weights,
        network: Network,
        generator: torch.Generator,
        probes: Probes | None,
    ) -> None:
        self.run, self.predictor, self.certificates = run, predictor, certificates
        self.classes, images = list(probes.classes) if probes else [], stored.header["images"]
        self._network, self._generator, self._probes = network, generator, probes
        draws = predictor == PREDICTORS["certified"]
        self._weights = stored.gaussian(network) if draws else stored.vector(network)
        self._augmenter = Augmenter(
            AugmentSettings(), images["mean"], images["std"], network.device
        )
        self._shape, self._levels = images["shape"], images.get("levels")
        self._interpolation = images.get("interpolation", "bilinear")

    def embed(self, images: Images, *, head: bool = True) -> np.ndarray:
        """Unit embeddings, or the backbone's features: (n, width), or (width,) for one image.

        The posterior makes one fresh draw a call, so embed together what you will compare.
        """
        many, single = _listed(images, self._shape[2])
        outputs = torch.cat(list(self._outputs(many, head))).cpu().numpy()
        return outputs[0] if single else outputs

    def classify(self, images: Images, *, head: bool = False) -> str | list[str]:
        """Each image's class, by the stored probe on the backbone's features or the embedding."""
        if not self._probes:
            raise InputError(
                f"{self.run.name} can embed but not classify: no probe was found. Its data had no "
                "labels, it is only in the sweep, or the study's priors folder is missing."
            )
        probe = self._probes.tensors["top1_error_projection" if head else "top1_error"]
        many, single = _listed(images, self._shape[2])
        numbers = torch.cat([classify(probe, part) for part in self._outputs(many, head)])
        if (numbers < 0).any():
            raise InputError("The encoder gave values that are not finite.")
        names = [self.classes[number] for number in numbers.tolist()]
        return names[0] if single else names

    def __repr__(self) -> str:
        claims = [f"  {name}: {record.claim}" for name, record in self.certificates.items()]
        lines = [
            f"TrainedEncoder {self.run.name}",
            self.predictor,
            *(claims or ["No certificate."]),
        ]
        return "\n".join(lines)

    @torch.no_grad()
    def _outputs(self, images: Iterator[Any], head: bool) -> Iterator[Tensor]:
        network, pixels = (
            self._network,
            (as_pixels(_plain(i), self._shape, self._levels, self._interpolation) for i in images),
        )
        network.take(self._weights, self._generator)
        if not (chunk := list(islice(pixels, _IMAGES_AT_ONCE))):
            raise InputError("There are no images.")
        while chunk:
            batch = torch.from_numpy(np.stack(chunk)).to(network.device)
            features, embeddings = network(self._augmenter.clean(batch))
            yield embeddings if head else features
            chunk = list(islice(pixels, _IMAGES_AT_ONCE))


def load(
    run: str | os.PathLike[str],
    predictor: Literal["posterior", "drawn", "prior-mean", "posterior-mean"] | None = None,
    *,
    backbone: nn.Module | None = None,
    device: Literal["cpu", "cuda", "auto"] = "cpu",
    seed: int | None = None,
) -> TrainedEncoder:
    """Open a run's folder, or a study or output folder that holds one run.

    `posterior` draws fresh weights for every call, and has the `certified.*` certificates.
    The others are fixed: `drawn` has `drawn.*`, `prior-mean` has `holdout.*`, and
    `posterior-mean` has none. The default is `posterior`, or for a frozen encoder, which has
    no other, `prior-mean`.

    No code that a file names is run: for your own architecture, pass an instance as `backbone`.
    `seed` makes the sequence of draws repeatable.
    """
    if predictor is not None and predictor not in _PREDICTORS:
        raise InputError(f"predictor is {predictor!r}; use one of {', '.join(_PREDICTORS)}.")
    if device not in ("cpu", "cuda", "auto"):
        raise InputError(f"device is {device!r}; use one of cpu, cuda, auto.")
    found, place = open_run(Path(run).expanduser()), pick_device(device)
    files = found.files
    stage, family = _PREDICTORS[
        predictor or ("posterior" if "posterior" in files else "prior-mean")
    ]
    if stage not in files:
        raise InputError(f"{found.folder.name} has no {stage} weights. {_REMEDIES[stage]}")
    stored = Weights.read(*files[stage])
    network = _network(stored, backbone, place)
    probes = Pilot.read(*files["pilot"], place).probes if "pilot" in files else None
    generator = torch.Generator(place)
    generator.manual_seed(generator.seed() if seed is None else seed)
    certificates = _certificates(found, family) if family else {}
    frozen = network.encoder.described(network.precision, stored.header["images"]["shape"])
    description = frozen or (PREDICTORS[family] if family else _UNCERTIFIED)
    return TrainedEncoder(
        found.folder, description, certificates, stored, network, generator, probes
    )


def _network(weights: Weights, backbone: nn.Module | None, device: torch.device) -> Network:
    settings = validated(EncoderSettings, weights.header["encoder"], f"{weights.path}: ")
    if not settings.own_module and backbone is not None:
        kind = "built-in" if settings.built_in else "published"
        raise InputError(f"This run has the {kind} encoder {settings.name}. Leave `backbone` out.")
    if settings.own_module and not isinstance(backbone, nn.Module):
        raise InputError(
            f"This run has {settings.name} with the arguments {settings.arguments}. Loading runs "
            "no code that a file names, so build that module and pass it as `backbone=`."
        )
    header, own = weights.header, None
    if backbone is not None:  # a network takes over its module's parameters, so it gets a copy
        own = Backbone(
            copy.deepcopy(backbone).cpu(), Preprocessing(**header.get("preprocessing") or {})
        )
    return weights.network(
        build_encoder(settings, header["images"]["shape"], 0, own, header), device
    )


def _certificates(run: StoredRun, family: str) -> dict[str, Certificate]:
    found, faults = {}, []
    checksums = {stage: checksum for stage, (_, checksum) in run.files.items()}
    for path in sorted(run.certificates.glob(f"{family}.*.json")):
        try:
            certificate = verify(path)
        except InputError as error:
            faults.append(str(error))
            continue
        measured = certificate.provenance.get("files") or certificate.provenance.get("weights")
        if certificate.quantity == path.stem and measured and measured.items() <= checksums.items():
            found[certificate.quantity] = certificate
        else:
            faults.append(f"{path} is not about the weights and probe that were found.")
    if faults:
        warnings.warn("\n  ".join(["Certificates were left out:", *faults]), stacklevel=3)
    return found


def _plain(images: Any) -> Any:
    if not isinstance(images, Tensor):
        return images
    return (images.float() if images.is_floating_point() else images).numpy(force=True)


def _listed(images: Images, channels: int) -> tuple[Iterator[Any], bool]:
    """The images one by one, and whether the caller gave a single one."""
    given = _plain(images)
    if isinstance(given, np.ndarray) and given.dtype.kind not in "OU":
        planes = given.ndim == 3 and (given.shape[2] <= 4 or given.shape[0] == channels == 3)
        single = given.ndim < 3 or planes
    else:
        single = isinstance(given, str | os.PathLike | bytes | Image.Image)
        single = single or not isinstance(given, Iterable)
    return iter([given] if single else given), single
