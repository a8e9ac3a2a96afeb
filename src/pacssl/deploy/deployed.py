"""The fixed network that `predict`, `monitor` and `export` work with.

It is the prior's mean, or the frozen encoder, which the `holdout.*` certificates cover.
"""

import sys
from contextlib import redirect_stdout
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from pacssl.certificates.reading import certified_decisions, refutations
from pacssl.data.decoding import Decoding
from pacssl.deploy.trained import load_predictor
from pacssl.evaluation.pilot import nearest_distances
from pacssl.evaluation.scores import Predictions
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.store.finished_runs import open_run
from pacssl.store.pilots import read_pilot
from pacssl.store.scores_file import read_scores
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import import_object


class DeployedModel:
    """A run's fixed network on the CPU, with its certificates and their thresholds.

    `encoder` names the user's `module:Class`, if the run has one. It is imported, so it must come
    from the user and never from a file.
    """

    def __init__(self, folder: Path, encoder: str | None = None) -> None:
        self.run = open_run(folder)
        with redirect_stdout(sys.stderr):  # what a user's module prints must not enter the output
            trained = load_predictor(
                self.run, "prior-mean", partial(_build_backbone, encoder), torch.device("cpu")
            )
        self.module, self.description = trained.module(), trained.predictor
        self.precision = self.module.encoder.precision
        self.decoding = Decoding(**trained.decoding)
        self.classes, self.certificates = trained.classes, trained.certificates
        self.decisions = certified_decisions(self.certificates)

    @cached_property
    def certified_predictions(self) -> Predictions | None:
        """Its outputs on the certificate split. Runs without labels, or of version 1, have none."""
        return read_scores(*self.run.files["scores"]) if "scores" in self.run.files else None

    def warnings(self) -> list[str]:
        """List the evidence against its claims, and where it falls short of what was requested."""
        warnings = refutations(self.certificates) + self.decisions.unmet
        if self.precision != "float32":
            warnings.append(
                f"It was certified in {self.precision}, which rounds differently on other "
                "hardware. `pacssl export` certifies it in float32."
            )
        return warnings

    def check_has_classifier(self) -> None:
        """Raise an `InputError` if the run can only embed images."""
        if not self.classes:
            raise InputError(
                f"{self.run.folder} has no classifier: its images had no labels, or it is only in "
                "the sweep. `pacssl export` and `pacssl.load` give its embeddings."
            )

    def classify(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the logits of decoded images, and each one's distance to the nearest fitted image.

        The distances are NaN for a run of an earlier version, which kept no features to compare.
        """
        logits, features = (part.numpy() for part in self.module.classify(torch.tensor(pixels)))
        if not np.isfinite(logits).all():
            raise InputError("The encoder gave values that are not finite.")
        if self._reference_features is None:
            return logits, np.full(len(logits), np.nan)
        return logits, nearest_distances(features, self._reference_features)

    @cached_property
    def _reference_features(self) -> np.ndarray | None:
        return read_pilot(*self.run.files["pilot"]).reference_features


def _build_backbone(encoder: str | None, settings: EncoderSettings) -> nn.Module | None:
    """Build the module that `--encoder` names with the run's stored arguments, if it needs one."""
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
