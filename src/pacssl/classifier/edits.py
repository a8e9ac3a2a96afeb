"""Mistakes that were removed or relabelled after an attempt showed them, and that still count."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from pacssl.certificates.reading import Issued, by_quantity
from pacssl.classifier.decisions import Decisions
from pacssl.evaluation.scores import Predictions, Scores
from pacssl.utils.schema import Settings

REMOVED = -1
EDITED = "edited_mistakes"
"""The key under which a run's provenance lists them, for an export to count them too."""


class EditedMistakes(Settings):
    """One entry in each list for each such image."""

    rows: list[int] = Field(default_factory=list)
    """Its row of the certificate split, or `REMOVED`."""
    labels: list[int] = Field(default_factory=list)
    """The label that it had."""
    units: list[int] = Field(default_factory=list)
    """Its unit, numbered as in the scores. One that is wholly gone has a new number."""
    splits: list[int] = Field(default_factory=list)
    """The data's own split that it came from."""

    def __len__(self) -> int:
        return len(self.rows)

    def applied_to(self, predictions: Predictions) -> Predictions:
        """Make these images errors against every claim. The removed ones are appended.

        Every bound rises with each error, so it is then at least that of the unedited sample.
        """
        if not self:
            return predictions
        rows, count = np.array(self.rows), len((scores := predictions.held_out).labels)
        removed = rows == REMOVED
        rows[removed] = count + np.arange(removed.sum())
        taken = np.r_[np.arange(count), np.zeros(removed.sum(), int)]
        whole = replace(scores, **{name: array[taken] for name, array in vars(scores).items()})
        whole.labels[rows], whole.groups[rows], whole.faults[rows] = self.labels, self.units, True
        whole.counted[count:] = True
        return replace(predictions, held_out=whole)

    def splits_after(self, splits: np.ndarray) -> np.ndarray:
        """The data's own split of each row of `applied_to`, from those of today's rows."""
        removed = [s for s, row in zip(self.splits, self.rows, strict=True) if row == REMOVED]
        return np.r_[splits, np.array(removed, int)]

    def marked_in(self, scores: Scores) -> Scores:
        """Return `scores` with today's rows and labels, and the relabelled rows as errors."""
        return replace(
            scores, forced_errors=scores.faults | np.isin(np.arange(len(scores.faults)), self.rows)
        )


def mistakes(scores: Scores, certificates: Issued) -> np.ndarray:
    """Whether what the classifier says of each row counts against one of its claims."""
    given, found = by_quantity(certificates), scores.unmarked.wrong
    decisions = Decisions.of(given)
    if "holdout.abstention" in given:
        found |= decisions.abstains(scores.chances)
    if "holdout.set_miss" in given:  # a label outside the classes is wrong already
        found |= ~decisions.sets(scores.chances[np.arange(len(found)), scores.labels * ~found])
    if "holdout.miss_rate" in given:
        called = decisions.positive(scores.chances, scores.predicted)
        found |= called != (scores.labels != decisions.negative)
    return found
