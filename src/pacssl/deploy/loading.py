"""Rebuild one predictor of a finished run, and find the certificates that cover it."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import torch
from torch import nn

from pacssl.certificates.certificate import Certificate
from pacssl.certificates.verification import verify
from pacssl.certificates.wording import PREDICTORS
from pacssl.deploy.trained import TrainedEncoder
from pacssl.evaluation.probe_file import Pilot
from pacssl.evaluation.terms import Probes
from pacssl.models.backbone import Backbone
from pacssl.models.encoder import build_encoder
from pacssl.models.encoder_settings import EncoderSettings, Preprocessing
from pacssl.runtime.arithmetic import strict
from pacssl.runtime.devices import pick_device
from pacssl.runtime.tensors import copy_module
from pacssl.store.runs import StoredRun, open_run
from pacssl.store.weights_file import Weights, check_values_agree
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as

_PREDICTORS = {  # the stage that stores each, and the family of certificates that covers it
    "posterior": ("posterior", "certified"),
    "drawn": ("drawn", "drawn"),
    "prior-mean": ("prior", "holdout"),
    "posterior-mean": ("posterior", None),
}
_REMEDIES = {
    "prior": "Keep a study's priors folder beside its runs. Embeddings and predictions have none.",
    "posterior": "A frozen encoder has none.",
    "drawn": "A frozen encoder has none; for a trained one, run the workflow again.",
}
_UNCERTIFIED = "The posterior's mean weights, which no certificate covers."


@strict
def load(
    run: str | os.PathLike[str],
    predictor: Literal["posterior", "drawn", "prior-mean", "posterior-mean"] | None = None,
    *,
    backbone: nn.Module | None = None,
    device: str | torch.device = "cpu",
    seed: int | None = None,
) -> TrainedEncoder:
    """Open a run's folder, or a study or output folder that holds one run.

    `posterior` draws fresh weights for every call, and has the `certified.*` certificates.
    The others are fixed: `drawn` has `drawn.*`, `prior-mean` has `holdout.*`, and
    `posterior-mean` has none. The default is `posterior`, or for a frozen encoder, which has
    no other, `prior-mean`.

    No code that a file names is run: for your own architecture, pass an instance as `backbone`.
    `device` is `cpu`, `cuda`, one card as in `cuda:1`, or `auto`. `seed` makes the sequence of
    draws repeatable.
    """
    if predictor is not None and predictor not in _PREDICTORS:
        raise InputError(f"predictor is {predictor!r}; use one of {', '.join(_PREDICTORS)}.")
    chosen = pick_device(device)

    def given(settings: EncoderSettings) -> nn.Module | None:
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
        return None if backbone is None else copy_module(backbone)  # a network takes its parameters

    found = open_run(Path(run).expanduser())
    predictor = predictor or ("posterior" if "posterior" in found.files else "prior-mean")
    return rebuild(found, predictor, given, chosen, seed)


def rebuild(
    run: StoredRun,
    predictor: str,
    own_module: Callable[[EncoderSettings], nn.Module | None],
    device: torch.device,
    seed: int | None = None,
) -> TrainedEncoder:
    """`own_module` supplies the user's backbone, where the stored settings call for one."""
    (stage, family), files = _PREDICTORS[predictor], run.files
    if stage not in files:
        raise InputError(f"{run.folder.name} has no {stage} weights. {_REMEDIES[stage]}")
    stored = Weights.read(*files[stage])
    header, shape = stored.header, stored.header["images"]["shape"]
    settings = validate_as(EncoderSettings, header["encoder"], f"{stored.path}: ")
    module, steps = own_module(settings), Preprocessing(**header.get("preprocessing") or {})
    backbone = None if module is None else Backbone(module.cpu(), steps)
    network = stored.network(
        build_encoder(settings, shape, 0, backbone, header), device, predictor == "prior-mean"
    )
    probes = Probes.of(Pilot.read(*files["pilot"]), device) if "pilot" in files else None
    generator = torch.Generator(device)
    generator.manual_seed(generator.seed() if seed is None else seed)
    certificates = _certificates(run, family) if family else {}
    if certificates and settings.custom:
        certificates = _covering(certificates, stored.check_values(network), settings.name)
    frozen = network.encoder.described(network.precision, shape)
    description = frozen or (PREDICTORS[family] if family else _UNCERTIFIED)
    return TrainedEncoder(run.folder, description, certificates, stored, network, generator, probes)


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
        if measured and run.frozen_data and "pilot" not in checksums:  # no labels, so no probe
            measured = {stage: checksum for stage, checksum in measured.items() if stage != "pilot"}
        if certificate.quantity == path.stem and measured and measured.items() <= checksums.items():
            found[certificate.quantity] = certificate
        else:
            faults.append(f"{path} is not about the weights and probe that were found.")
    if faults:
        warnings.warn("\n  ".join(["Certificates were left out:", *faults]), stacklevel=5)
    return found


def _covering(
    certificates: dict[str, Certificate], check_values: list[float], name: str
) -> dict[str, Certificate]:
    """Those measured with this very module. Those of format version 3 or earlier do not say."""
    found = {
        quantity: certificate
        for quantity, certificate in certificates.items()
        if check_values_agree(
            check_values, certificate.provenance.get("check_values", check_values)
        )
    }
    if len(found) < len(certificates):
        warnings.warn(
            f"No certificate covers this module: it computes other features than {name} did when "
            "it was measured. Restore its code and the files that it reads, or run again.",
            stacklevel=5,
        )
    return found
