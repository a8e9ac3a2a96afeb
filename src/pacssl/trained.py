"""A finished run as a predictor for new images, with the certificates that cover it."""

import copy
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from pacssl.augment.augmenter import Augmenter
from pacssl.bounds.certificate import Certificate, verify
from pacssl.bounds.claims import POSTERIOR, PRIOR_MEAN
from pacssl.data.decode import Picture, as_pixels
from pacssl.errors import InputError
from pacssl.measure.pilot import Pilot
from pacssl.measure.sampler import Sampler
from pacssl.measure.terms import classify
from pacssl.models.encoder import build_encoder
from pacssl.models.weights import Weights
from pacssl.runtime.device import pick_device
from pacssl.schema import validated
from pacssl.settings.augment import AugmentSettings
from pacssl.settings.encoder import EncoderSettings
from pacssl.storage import Record, read_record

Images = Picture | Tensor | Iterable[Picture | Tensor]

_IMAGES_AT_ONCE = 256
_PREDICTORS = {  # each with its description, and the family of certificates that covers it
    "posterior": (POSTERIOR, "certified"),
    "prior-mean": (PRIOR_MEAN, "holdout"),
    "posterior-mean": ("The posterior's mean weights, which no certificate covers.", None),
}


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
        sampler: Sampler,
        generator: torch.Generator,
        shape: list[int],
        pilot: Pilot | None,
    ) -> None:
        self.run, self.predictor, self.certificates = run, predictor, certificates
        self.classes = list(pilot.classes) if pilot else []
        self._sampler, self._generator, self._shape, self._pilot = sampler, generator, shape, pilot

    def embed(self, images: Images, *, head: bool = True) -> np.ndarray:
        """Unit embeddings, or the backbone's features: (n, width), or (width,) for one image.

        The posterior makes one fresh draw a call, so embed together what you will compare.
        """
        many, single = _listed(images, self._shape[2])
        outputs = torch.cat(list(self._outputs(many, head))).cpu().numpy()
        return outputs[0] if single else outputs

    def classify(self, images: Images, *, head: bool = False) -> str | list[str]:
        """Each image's class, by the stored probe on the backbone's features or the embedding."""
        if not self._pilot:
            raise InputError(
                f"{self.run.name} can embed but not classify: no probe was found. A run that is "
                "only in the sweep has none; other runs keep theirs in the study's priors folder."
            )
        if not (probes := self._pilot.downstream):
            raise InputError(f"{self.run.name} can embed but not classify: its data had no labels.")
        probe = probes.projection_probe if head else probes.backbone_probe
        many, single = _listed(images, self._shape[2])
        numbers = torch.cat([classify(probe, part) for part in self._outputs(many, head)])
        if (numbers < 0).any():
            raise InputError("The encoder gave values that are not finite.")
        names = [self._pilot.classes[number] for number in numbers.tolist()]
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
        sampler, pixels = self._sampler, (as_pixels(_plain(i), self._shape) for i in images)
        sampler.redraw(self._generator)
        if not (chunk := list(islice(pixels, _IMAGES_AT_ONCE))):
            raise InputError("There are no images.")
        while chunk:
            batch = torch.from_numpy(np.stack(chunk)).to(sampler.network.device)
            features, embeddings = sampler.network(sampler.augmenter.clean(batch))
            yield embeddings if head else features
            chunk = list(islice(pixels, _IMAGES_AT_ONCE))


def load(
    run: str | os.PathLike[str],
    predictor: Literal["posterior", "prior-mean", "posterior-mean"] = "posterior",
    *,
    backbone: nn.Module | None = None,
    device: Literal["cpu", "cuda", "auto"] = "cpu",
    seed: int | None = None,
) -> TrainedEncoder:
    """Open a run's folder, or a study or output folder that holds one run.

    `posterior` draws fresh weights for every call, and has the `certified.*` certificates.
    `prior-mean` is fixed, and has `holdout.*`. `posterior-mean` is fixed, and has none.

    No code that a file names is run: for your own architecture, pass an instance as `backbone`.
    `seed` makes the sequence of draws repeatable.
    """
    if predictor not in _PREDICTORS:
        raise InputError(f"predictor is {predictor!r}; use one of {', '.join(_PREDICTORS)}.")
    if device not in ("cpu", "cuda", "auto"):
        raise InputError(f"device is {device!r}; use one of cpu, cuda, auto.")
    folder, place = _find_run(Path(run).expanduser()), pick_device(device)
    records = _records(folder)
    checksums = {stage: record["weights"] for stage, (_, record) in records.items()}
    files = {stage: path.with_suffix(".safetensors") for stage, (path, _) in records.items()}
    stored = {s: Weights.read(files[s], checksums[s]) for s in ("prior", "posterior") if s in files}
    pilot = Pilot.read(files["pilot"], checksums["pilot"], place) if "pilot" in files else None
    if not (weights := stored.get("prior" if predictor == "prior-mean" else "posterior")):
        raise InputError(f"The prior of {folder.name} is not in {folder.parents[1] / 'priors'}.")

    generator = torch.Generator(place)
    generator.manual_seed(generator.seed() if seed is None else seed)
    sampler = _sampler(weights, predictor == "posterior", backbone, place)
    description, family = _PREDICTORS[predictor]
    certificates = _certificates(folder, family, checksums) if family else {}
    shape = weights.header["images"]["shape"]
    return TrainedEncoder(folder, description, certificates, sampler, generator, shape, pilot)


def _find_run(folder: Path) -> Path:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give a run's folder, or a study's.")
    for pattern in (".", "*", "runs/*", "*/runs/*", "results/*/runs/*"):
        runs = sorted(path.parent for path in folder.glob(f"{pattern}/posterior.json"))
        if len(runs) == 1:
            return runs[0].resolve()
        if runs:
            choices = "".join(f"\n  {run}" for run in runs)
            raise InputError(f"{folder} holds {len(runs)} runs. Load one of them:{choices}")
    raise InputError(f"{folder} holds no trained run. Has `pacssl run` finished there?")


def _records(run: Path) -> dict[str, tuple[Path, Record]]:
    """By stage: the posterior, the prior that it started from, and the pilot made from that."""
    posterior = read_record(run / "posterior.json", "posterior")
    found = {"posterior": (run / "posterior.json", posterior)}
    wanted, recipe = posterior["provenance"]["inputs"]["prior"], _prior_recipe(posterior)
    for path in sorted(run.parent.parent.glob("priors/*/prior.json")):
        with suppress(InputError):  # another run's damage is not this one's
            prior = read_record(path, "prior")
            # Untrained priors of different recipes have equal weights.
            if prior["checksum"] == wanted and _prior_recipe(prior) == recipe:
                found["prior"] = path, prior
    if "prior" in found and (path := found["prior"][0].with_name("pilot.json")).exists():
        pilot = read_record(path, "pilot")
        if pilot["provenance"]["inputs"]["prior"] == wanted:
            found["pilot"] = path, pilot
    return found


def _prior_recipe(record: Record) -> Record:
    return record["provenance"]["settings"]["recipe"] | {"posterior": None}


def _sampler(
    weights: Weights, draws: bool, backbone: nn.Module | None, device: torch.device
) -> Sampler:
    settings = validated(EncoderSettings, weights.header["encoder"], f"{weights.path}: ")
    if settings.built_in and backbone is not None:
        raise InputError(
            f"This run has the built-in encoder {settings.name}. Leave `backbone` out."
        )
    if not settings.built_in and not isinstance(backbone, nn.Module):
        raise InputError(
            f"This run trained {settings.name} with the arguments {settings.arguments}. Loading "
            "runs no code that a file names, so build that module and pass it as `backbone=`."
        )
    images = weights.header["images"]
    # A network takes over its module's parameters, so it gets a copy.
    own = None if backbone is None else copy.deepcopy(backbone).to("cpu", torch.float32)
    network = weights.network(build_encoder(settings, images["shape"], 0, own), device)
    augmenter = Augmenter(AugmentSettings(), images["mean"], images["std"], device)
    gaussian = weights.gaussian(network)
    return Sampler(network, augmenter, gaussian if draws else gaussian.mean)


def _certificates(run: Path, family: str, checksums: dict[str, str]) -> dict[str, Certificate]:
    found, faults = {}, []
    for path in sorted((run / "certificates").glob(f"{family}.*.json")):
        try:
            certificate = verify(path)
        except InputError as error:
            faults.append(str(error))
            continue
        if (certificate.quantity, certificate.provenance.get("weights")) == (path.stem, checksums):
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
