"""A training's curve: a row for each epoch, kept in a file of its own until the training ends.

A row has `epoch`, `loss` and `kl`, and may have `effective_rank`, `accuracy` and each `term.NAME`.
"""

from pathlib import Path

from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, read_record

TERM = "term."


def live_path(record: Path) -> Path:
    """Beside a stage's record, or its checkpoint."""
    return record.with_suffix(".curve.json")


def live_curve(record: Path) -> list[Record]:
    """The finished epochs of the training that will write `record`."""
    try:
        return read_record(live_path(record), "curve")["curve"]
    except InputError:
        if live_path(record).exists():
            raise
        return []


def epoch_in_words(row: Record) -> str:
    terms = [f"{key.removeprefix(TERM)} {row[key]:.4f}" for key in row if key.startswith(TERM)]
    parts = [f"loss {row['loss']:.4f}" + (f" ({', '.join(terms)})" if terms else "")]
    forms = {
        "kl": "KL {:.4g}",
        "effective_rank": "effective rank {:.1f}",
        "accuracy": "accuracy {:.1%}",
    }
    return ", ".join(parts + [form.format(row[key]) for key, form in forms.items() if key in row])


def scaled(curve: list[Record], factor: float) -> list[Record]:
    """The curve of the same training, for `factor` times its loss."""
    return [
        row | {key: factor * row[key] for key in row if key == "loss" or key.startswith(TERM)}
        for row in curve
    ]
