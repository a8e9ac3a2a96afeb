"""Keep what a fixed classifier says of each image, for its further guarantees and its card."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pacssl.bounds.scores import Predictions, Scores
from pacssl.measure.meter import Meter
from pacssl.measure.outputs import Outputs, Units
from pacssl.measure.terms import logits_of
from pacssl.runtime.feeder import sent

_MISTAKES, _PICTURE_SIDE = 24, 96


def scores_of(meter: Meter, outputs: Outputs, units: Units, logits: Tensor) -> Scores:
    counted = np.isin(units.rows, meter.counted(units, outputs.labels.device))
    return Scores(
        logits.cpu().numpy(), outputs.labels[units.rows].cpu().numpy(), units.groups, counted
    )


class Scorer:
    """`outputs` note the logits of each clean image that a measurement reads: none is run twice."""

    def __init__(self, outputs: Outputs, probe: Tensor) -> None:
        self._plain, self._probe, self.outputs = outputs, probe, outputs.with_clean(self._clean)
        self._logits = probe.new_zeros(len(outputs.labels), probe.shape[1])
        self._seen = np.zeros(len(outputs.labels), bool)

    def _clean(self, rows: np.ndarray) -> dict[str, Tensor]:
        read = self._plain.clean(rows)
        self._logits[sent(rows, self._logits.device)], self._seen[rows] = (
            logits_of(self._probe, read["features"].float()),
            True,
        )
        return read

    def predictions(self, meter: Meter, trial: Scores, images: np.ndarray | None) -> Predictions:
        """Call this after the measurement. `images` are those of the outputs' rows."""
        units = self.outputs.units
        self.outputs.all_clean(units.rows[~self._seen[units.rows]], torch.Generator())
        scores = scores_of(meter, self.outputs, units, self._logits[units.rows])
        wrong = np.flatnonzero(scores.logits.argmax(1) != scores.labels)
        worst = wrong[np.argsort(-scores.chances[wrong].max(1), kind="stable")[:_MISTAKES]]
        shown = [] if images is None else [_small(images[row]) for row in units.rows[worst]]
        return Predictions(
            scores, trial, worst, np.array(shown or np.zeros((0, 1, 1, 1)), np.uint8)
        )


def _small(pixels: np.ndarray) -> np.ndarray:
    image = Image.fromarray(pixels.squeeze())
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    return np.atleast_3d(np.asarray(image))
