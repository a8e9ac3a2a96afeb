"""The network that is deployed: the prior's mean, or the frozen encoder."""

import sys
from contextlib import redirect_stdout
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from pacssl.certificates.reading import refutations
from pacssl.classifier.decisions import Decisions
from pacssl.data.decoding import Decoding
from pacssl.deploy.loading import rebuild
from pacssl.evaluation.distances import nearest_distances
from pacssl.evaluation.inference import Inference
from pacssl.evaluation.probe_file import Pilot
from pacssl.evaluation.scores import Predictions
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.store.runs import open_run
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import import_object


class Deployed:
    """`encoder` is the user's `module:Class`. It must come from the user, never from a file."""

    def __init__(self, folder: Path, encoder: str | None = None) -> None:
        self.run, own_module = open_run(folder), partial(_own_module, encoder)
        with redirect_stdout(sys.stderr):  # what a module prints is no answer
            self.model = rebuild(self.run, "prior-mean", own_module, torch.device("cpu"))
        self.module: Inference = self.model.module()
        self.precision = str(self.module.precision.dtype).removeprefix("torch.")
        self.decoding = Decoding(**self.model.decoding)
        self.classes, self.certificates = self.model.classes, self.model.certificates
        self.decisions = Decisions.of(self.certificates)

    @cached_property
    def certified(self) -> Predictions | None:
        """Its outputs on the certificate split. Version 1 and runs without labels kept none."""
        files = self.run.files
        return Predictions.read(*files["scores"]) if "scores" in files else None

    @property
    def cautions(self) -> list[str]:
        """What speaks against its claims, or departs from what was asked."""
        cautions = refutations(self.certificates) + self.decisions.unmet
        if self.precision != "float32":
            cautions.append(
                f"It was certified in {self.precision}, which rounds differently on other "
                "hardware. `pacssl export` certifies it in float32."
            )
        return cautions

    def require_classifier(self) -> None:
        if not self.classes:
            raise InputError(
                f"{self.run.folder} has no classifier: its images had no labels, or it is only in "
                "the sweep. `pacssl export` and `pacssl.load` give its embeddings."
            )

    def judge(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The logits of decoded images, and each one's distance to the nearest fitted image."""
        logits, features = (part.numpy() for part in self.module.classify(torch.tensor(pixels)))
        if not np.isfinite(logits).all():
            raise InputError("The encoder gave values that are not finite.")
        if self._fitted is None:
            return logits, np.full(len(logits), np.nan)
        return logits, nearest_distances(features, self._fitted)

    @cached_property
    def _fitted(self) -> np.ndarray | None:
        return Pilot.read(*self.run.files["pilot"]).fitted


def _own_module(encoder: str | None, settings: EncoderSettings) -> nn.Module | None:
    name, arguments = settings.name, settings.arguments
    if not settings.custom:
        if encoder not in (None, name):
            raise InputError(f"This run has the encoder {name}. Leave --encoder out.")
        return None
    if not encoder:
        raise InputError(
            f"This run has the module {name!r}, with the arguments {arguments}. No code that "
            "a file names is run, so if you trust these, name the module with --encoder."
        )
    build = import_object(encoder)
    try:
        module = build(**arguments)
    except Exception as error:  # the user's module may raise anything
        raise InputError(f"Cannot build {encoder} with {arguments}: {error!r}.") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{encoder} gives a {type(module).__name__}, not a torch.nn.Module.")
    return module
