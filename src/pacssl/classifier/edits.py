"""`EditedMistakes`: misclassified images that the user removed or relabelled after seeing them.

Dropping them would make the next certificate false, so they are put back and count as errors.
docs/certificates.md ("Edited mistakes") proves that the claims then hold.
"""

from dataclasses import replace

import numpy as np
from pydantic import Field

from pacssl.evaluation.scores import Scores
from pacssl.utils.schema import Settings

REMOVED = -1
"""The row of an image that is no longer in the certificate split."""


class EditedMistakes(Settings):
    """The edited mistakes of earlier attempts. Each list has one entry for each of them."""

    rows: list[int] = Field(default_factory=list)
    """Its row in today's certificate split, or `REMOVED`."""
    labels: list[int] = Field(default_factory=list)
    """The label that it had before the edit."""
    units: list[int] = Field(default_factory=list)
    """Its unit, numbered as in `Scores.groups`. A unit that is wholly gone has a new number."""
    splits: list[int] = Field(default_factory=list)
    """The split that it had in the data."""

    def __len__(self) -> int:
        return len(self.rows)

    def restore(self, scores: Scores) -> Scores:
        """Return `scores` with these images as forced errors. The removed ones are appended.

        Every bound rises with each error, so it is then at least that of the unedited sample.
        """
        if not self:
            return scores
        rows, count = np.array(self.rows), len(scores.labels)
        removed = rows == REMOVED
        rows[removed] = count + np.arange(removed.sum())
        # A removed image borrows the logits of row 0. As a forced error, its own do not matter.
        taken = np.r_[np.arange(count), np.zeros(removed.sum(), int)]
        restored = replace(scores, **{name: array[taken] for name, array in vars(scores).items()})
        restored.labels[rows] = self.labels
        restored.groups[rows] = self.units
        restored.forced_errors[rows] = True
        restored.counted[count:] = True
        return restored

    def restore_splits(self, splits: np.ndarray) -> np.ndarray:
        """Append the removed images' splits to those of today's rows, to match `restore`."""
        removed = np.array(self.rows, int) == REMOVED
        return np.r_[splits, np.array(self.splits, int)[removed]]

    def mark_relabelled(self, scores: Scores) -> Scores:
        """Return today's rows and labels, with the relabelled rows as forced errors."""
        relabelled = np.isin(np.arange(len(scores.labels)), self.rows)
        return replace(scores, forced_errors=scores.forced_errors | relabelled)


NO_EDITS = EditedMistakes()
