"""What one independent draw is. The data decides it, and every claim names it."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from pacssl.utils.schema import Settings


class Population(Settings):
    unit: Literal["image", "first", "distinct", "group"] = "image"
    """`image`: each file or row. `first`: the first of each set of exact copies, the rest being
    dropped. `distinct`: an image with its exact and near copies. `group`: a named group."""
    grouped_by: str | None = None
    """For `group`: the column or the pattern."""
    copies: NonNegativeInt = 0
    """Images that were joined to an earlier one as its copies, or dropped as such."""
    faults: NonNegativeInt = 0
    """Certifying images that count against every claim, since the prior split shares them."""
    given_test: bool = False
    """Whether the certificate split is the data's own test split."""
    labels_from: str | None = None
    """Such as "the class folders"."""
    left_out: dict[str, NonNegativeInt] = Field(default_factory=dict)
    """Images that are in no split, by what they are: "unreadable", "labelled Skip"."""
    independent: bool = False
    """The user vouched that the units are independent, whatever looks like groups."""
    recurring: bool = False
    """The user vouched that equal images are draws of their own."""
    unseen: bool = False
    """The user vouched that the encoder has seen none of the images."""

    @property
    def noun(self) -> str:
        return {"image": "image", "group": "group"}.get(self.unit, "distinct image")

    @property
    def one(self) -> str:
        if self.unit == "group":
            return f"a group of images with the same {self.grouped_by}"
        return "an image" if self.unit == "image" else "an image with its copies"

    def conditions(self) -> list[str]:
        """Whom a claim is for, beyond its unit, and what it takes on trust."""
        left_out = ", ".join(f"{count:,} {kind}" for kind, count in sorted(self.left_out.items()))
        sentences = {
            f"The labels are from {self.labels_from}.": self.labels_from,
            f"Nothing is claimed for images like those left out: {left_out}.": left_out,
            "The data's own test split certifies, so the claim is for its source.": self.given_test,
            "Certifying images that share a group or a copy with the prior split count as "
            f"faults: {self.faults:,}.": self.faults,
            f"The user stated that the {self.noun}s are independent.": self.independent,
            "The user stated that equal images are draws of their own.": self.recurring,
            "The user stated that the encoder has seen none of the images.": self.unseen,
        }
        return [sentence for sentence, applies in sentences.items() if applies]
