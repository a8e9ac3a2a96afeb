"""`CertificateSettings`: what the user requests of the certificates. The docstrings are --help."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pacssl.utils.errors import InputError
from pacssl.utils.schema import Flag, SettingsWithFlags, int_range
from pacssl.utils.text import format_list


class CertificateSettings(SettingsWithFlags):
    """The `certificate` block of a config, and the flags that set its keys."""

    delta: Annotated[float, Flag("D")] = Field(default=0.04, gt=0, lt=1)
    """The probability that a certificate fails."""
    candidates: Annotated[int, int_range(1, 10**9), Flag("K")] = 1
    """The number of classifiers that you compare on these images in other folders. They share δ."""
    joint: bool = False
    """Share δ among all claims about a run, so that they hold together."""
    class_balance: Literal["measured", "uniform"] = "measured"
    """Transfer bounds use a lower bound on the rarest class's share, or assume equal shares."""
    max_error: Annotated[float | None, Flag("E")] = Field(default=None, gt=0, lt=1)
    """Find a confidence below which the classifier abstains, to err at most so often."""
    coverage: Annotated[float | None, Flag("P")] = Field(default=None, gt=0, lt=1)
    """Find prediction sets that hold the true class at least so often."""
    negative: Annotated[str | None, Flag("LABEL")] = None
    """The class that means nothing was found. Every other label is a positive."""
    sensitivity: Annotated[float | None, Flag("P")] = Field(default=None, gt=0, lt=1)
    """Find a threshold that catches at least this share of the positives."""
    blind_edits: Annotated[bool, Flag()] = False
    """State that images were removed or relabelled without regard to any model's output.

    Otherwise the mistakes of an earlier attempt that were removed or relabelled count as errors.
    """

    @model_validator(mode="after")
    def _check_negative_and_sensitivity(self) -> Self:
        if (self.negative is None) != (self.sensitivity is None):
            raise ValueError("`negative` and `sensitivity` go together: give both, or neither")
        return self

    def check_classes(self, classes: Sequence[str]) -> None:
        """Raise InputError if a target cannot be certified for a classifier with these classes."""
        asked = [key for key in ("max_error", "coverage", "sensitivity") if getattr(self, key)]
        if asked and not classes:
            raise InputError(
                f"`{asked[0]}` needs labels, and this data has none. Add them, or leave it out."
            )
        if self.negative is not None and self.negative not in classes:
            listed = format_list(classes, shown=20)
            raise InputError(f"`negative` is {self.negative!r}, and the classes are {listed}.")
