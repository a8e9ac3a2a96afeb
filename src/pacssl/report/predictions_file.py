"""Every certifying image with what the classifier says of it, so that anyone can recount."""

import json
import re
from collections.abc import Sequence
from functools import cache
from itertools import compress
from pathlib import Path

import numpy as np

from pacssl.classifier.decisions import Decisions
from pacssl.evaluation.scores import Scores
from pacssl.report.plain_text import BYTE_ORDER_MARK, no_formula
from pacssl.utils.storage import write_text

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
    columns = _columns(scores, files, classes, decisions) if scores else []
    lines = map(",".join, zip(*columns, strict=True))
    write_text(folder / PREDICTIONS, BYTE_ORDER_MARK + "\n".join([",".join(COLUMNS), *lines, ""]))


def _columns(
    scores: Scores, files: Sequence[str], classes: Sequence[str], decisions: Decisions
) -> list[list[str]]:
    """As they stand in the file. What repeats is formatted once, as rows may be millions."""
    names, chances, predicted = (
        [as_cell(name) for name in classes],
        scores.chances,
        scores.predicted,
    )
    known = (scores.labels >= 0) & (scores.labels < len(names))
    quoted = np.array([*map(_quoted, names), OUTSIDE], object)
    sets = positive = [""] * len(chances)
    if decisions.least_chance is not None:
        held = (tuple(compress(names, row)) for row in decisions.sets(chances).tolist())
        sets = [*map(cache(lambda own: _quoted(json.dumps(own, ensure_ascii=False))), held)]
    if decisions.negative is not None:
        positive = _bits(decisions.positive(chances, predicted))
    confidences, places = np.unique(chances.max(axis=1), return_inverse=True)
    return [
        list(files) if _are_plain(files) else [_quoted(as_cell(file)) for file in files],
        quoted[np.where(known, scores.labels, len(names))].tolist(),
        quoted[predicted].tolist(),
        np.array([*map(str, confidences.tolist())], object)[places].tolist(),
        [*map(str, scores.groups.tolist())],
        _bits(scores.counted),
        _bits(decisions.abstains(chances)),
        sets,
        positive,
        _bits(scores.faults),
    ]


def _are_plain(names: Sequence[str]) -> bool:
    """Whether none needs quotes or an escape, and none could be a formula."""
    joined = "\n" + "\n".join(names)
    odd = re.search(r"[^\w /\\:.()\n-]", joined) or "\n " in joined or "\n-" in joined
    return not odd and joined.count("\n") == len(names)


def _bits(flags: np.ndarray) -> list[str]:
    return np.array(["0", "1"], object)[flags.astype(int)].tolist()


def _quoted(cell: str) -> str:
    """As RFC 4180 asks. The cell has no line break."""
    return '"' + cell.replace('"', '""') + '"' if "," in cell or '"' in cell else cell


def as_cell(name: str) -> str:
    """Spaces are kept as they are, so that a file can be found and no two classes become one."""
    return no_formula(re.sub(r"[\x00-\x1f\x7f]", lambda found: ascii(found[0])[1:-1], name))
