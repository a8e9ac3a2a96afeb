"""The format of a training curve. It needs no PyTorch, so reports and `status` can read it.

A curve is a list with one row for each epoch. A row has these keys:

- `epoch`: its number, from 1.
- `loss`: the mean loss of its batches.
- `kl`: the KL divergence at its last step.
- `term.NAME`: the mean of each part of the loss.
- `effective_rank` and `accuracy`: two measures of the embeddings' quality.

Only the first two are always there. In fine-tuning, `accuracy` is that on the training views.
"""

from pacssl.utils.storage import Record

Curve = list[Record]

TERM = "term."
"""The prefix of the keys that hold the parts of the loss."""
_FORMATS = {
    "kl": "KL {:.4g}",
    "effective_rank": "effective rank {:.1f}",
    "accuracy": "accuracy {:.1%}",
}


def describe_epoch(row: Record) -> str:
    """Return a row as one line of text, such as "loss 1.5000, KL 3"."""
    terms = [f"{key.removeprefix(TERM)} {row[key]:.4f}" for key in row if key.startswith(TERM)]
    loss = f"loss {row['loss']:.4f}" + (f" ({', '.join(terms)})" if terms else "")
    others = [template.format(row[key]) for key, template in _FORMATS.items() if key in row]
    return ", ".join([loss, *others])


def scale_curve(curve: Curve, factor: float) -> Curve:
    """Return the curve that the same training would show for `factor` times its loss."""
    return [
        row | {key: factor * row[key] for key in row if key == "loss" or key.startswith(TERM)}
        for row in curve
    ]
