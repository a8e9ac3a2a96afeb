"""Every certifying image with what the classifier says of it, so that anyone can recount."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from pacssl.bounds.classifier import Decisions
from pacssl.bounds.scores import Scores
from pacssl.report.plain_text import BYTE_ORDER_MARK, csv_text, no_formula
from pacssl.storage import write_text

PREDICTIONS = "predictions.csv"
COLUMNS = ["file", "label", "prediction", "confidence", "unit", "counted", "abstain", "set"]
COLUMNS += ["positive", "fault"]
OUTSIDE = "(another class)"


def write_predictions(
    folder: Path,
    scores: Scores | None,
    files: Sequence[str],
    classes: Sequence[str],
    decisions: Decisions,
) -> None:
    """Without scores, as for unlabelled data, the file has no rows."""
    columns: list[Iterable[object]] = []
    if scores:
        names, chances = np.array([as_cell(name) for name in classes], object), scores.chances
        known, nothing = dict(enumerate(names)), [""] * len(chances)
        sets = [json.dumps([*names[row]], ensure_ascii=False) for row in decisions.sets(chances)]
        columns = [
            [as_cell(file) for file in files],
            [known.get(label, OUTSIDE) for label in scores.labels],
            names[scores.logits.argmax(axis=1)],
            chances.max(axis=1),
            scores.groups,
            scores.counted.astype(int),
            decisions.abstains(chances).astype(int),
            nothing if decisions.least_chance is None else sets,
            nothing if decisions.negative is None else decisions.positive(chances).astype(int),
            [0] * len(chances) if scores.faults is None else scores.faults.astype(int),
        ]
    text = csv_text([COLUMNS, *zip(*columns, strict=True)])
    write_text(folder / PREDICTIONS, BYTE_ORDER_MARK + text)


def as_cell(name: str) -> str:
    """Spaces are kept as they are, so that a file can be found and no two classes become one."""
    return no_formula(re.sub(r"[\x00-\x1f\x7f]", lambda found: ascii(found[0])[1:-1], name))
