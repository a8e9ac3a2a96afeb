"""Write predictions.csv, which lists every certifying image so that anyone can recount a bound.

The file can have millions of rows. It is therefore built column by column, without the csv module,
and a value that repeats is formatted only once.
"""

import json
import re
from collections.abc import Sequence
from functools import cache
from itertools import compress
from pathlib import Path

import numpy as np

from pacssl.classifier.decisions import Decisions
from pacssl.evaluation.scores import Scores
from pacssl.report.formatting import BYTE_ORDER_MARK, escape_formula
from pacssl.utils.storage import write_text

PREDICTIONS = "predictions.csv"
_HEADER = "file,label,prediction,confidence,unit,counted,abstain,set,positive,fault"
_UNKNOWN_CLASS = "(another class)"


def write_predictions(
    folder: Path,
    scores: Scores | None,
    files: Sequence[str],
    classes: Sequence[str],
    decisions: Decisions,
) -> None:
    """Write predictions.csv into `folder`. Unlabelled data has no scores, and gets no rows."""
    columns = _columns(scores, files, classes, decisions) if scores else []
    lines = map(",".join, zip(*columns, strict=True))
    write_text(folder / PREDICTIONS, BYTE_ORDER_MARK + "\n".join([_HEADER, *lines, ""]))


def _columns(
    scores: Scores, files: Sequence[str], classes: Sequence[str], decisions: Decisions
) -> list[list[str]]:
    """Return the text of each column, in the order of the header."""
    probabilities, predicted = scores.probabilities, scores.predicted
    names = [escape_name(name) for name in classes]
    class_texts = np.array([*map(_quote, names), _UNKNOWN_CLASS], object)
    is_known = (scores.labels >= 0) & (scores.labels < len(names))

    @cache
    def set_text(members: tuple[str, ...]) -> str:
        return _quote(json.dumps(members, ensure_ascii=False))

    sets = positive = [""] * len(probabilities)
    if decisions.least_chance is not None:
        in_set = decisions.sets(probabilities).tolist()
        sets = [set_text(tuple(compress(names, row))) for row in in_set]
    if decisions.negative is not None:
        positive = _bits(decisions.positive(probabilities, predicted))
    confidences, places = np.unique(probabilities.max(axis=1), return_inverse=True)
    return [
        list(files) if _are_plain(files) else [_quote(escape_name(file)) for file in files],
        class_texts[np.where(is_known, scores.labels, len(names))].tolist(),
        class_texts[predicted].tolist(),
        np.array([*map(str, confidences.tolist())], object)[places].tolist(),
        [*map(str, scores.groups.tolist())],
        _bits(scores.counted),
        _bits(decisions.abstains(probabilities)),
        sets,
        positive,
        _bits(scores.forced_errors),
    ]


def _are_plain(names: Sequence[str]) -> bool:
    """Return whether no name needs quotes or an escape, and none could be taken for a formula."""
    joined = "\n" + "\n".join(names)
    unsafe = re.search(r"[^\w /\\:.()\n-]", joined) or "\n " in joined or "\n-" in joined
    return not unsafe and joined.count("\n") == len(names)


def _bits(flags: np.ndarray) -> list[str]:
    return np.array(["0", "1"], object)[flags.astype(int)].tolist()


def _quote(text: str) -> str:
    """Quote a field as RFC 4180 asks. It must not contain a line break."""
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text


def escape_name(name: str) -> str:
    """Return a file's or a class's name with control codes spelt out, and safe for a spreadsheet.

    Spaces are kept as they are, so that the file can be found and no two classes become one.
    """
    return escape_formula(re.sub(r"[\x00-\x1f\x7f]", lambda match: ascii(match[0])[1:-1], name))
