"""`Population`: what counts as one independent draw from the data. Every claim states it."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from pacssl.utils.schema import Settings


class Population(Settings):
    """The unit of a data set, where its labels come from, and what the user stated about it."""

    unit: Literal["image", "first", "distinct", "group"] = "image"
    """What one independent draw is.

    `image`: each file or row. `first`: the first of each set of exact copies, the rest being
    dropped. `distinct`: an image with its exact and near copies. `group`: a named group.
    """
    grouped_by: str | None = None
    """For the unit `group`: the column or the pattern that names the groups."""
    copies: NonNegativeInt = 0
    """The number of images that were joined to an earlier one as its copies, or were dropped."""
    leaked_images: NonNegativeInt = Field(
        default=0, validation_alias="faults", serialization_alias="faults"
    )
    """The number of certifying images that share a group or a copy with the prior split.

    They count against every claim.
    """
    given_test: bool = False
    """Whether the certificate split is the test split that came with the data."""
    labels_from: str | None = None
    """The source of the labels, such as "the class folders"."""
    left_out: dict[str, NonNegativeInt] = Field(default_factory=dict)
    """The number of images that are in no split, by reason: "unreadable", "labelled Skip"."""
    unlabelled: NonNegativeInt = 0
    """The number of images without a label, beside those with one. They may train an encoder."""
    independent: bool = False
    """The user stated that the units are independent, even if they look as if they form groups."""
    recurring: bool = False
    """The user stated that equal images are separate draws."""
    unseen: bool = False
    """The user stated that the encoder has seen none of the images."""

    @property
    def grouped(self) -> bool:
        """Whether the units are groups that the user named."""
        return self.unit == "group"

    @property
    def noun(self) -> str:
        """The word for a unit: "image", "group" or "distinct image"."""
        return {"image": "image", "group": "group"}.get(self.unit, "distinct image")

    @property
    def unit_description(self) -> str:
        """A phrase for one unit, such as "an image with its copies"."""
        if self.grouped:
            return f"a group of images with the same {self.grouped_by}"
        return "an image" if self.unit == "image" else "an image with its copies"

    def conditions(self) -> list[str]:
        """Return sentences on which images a claim covers, and on what it takes on trust."""
        sentences = []
        if self.labels_from:
            sentences.append(f"The labels are from {self.labels_from}.")
        if self.unlabelled:
            sentences.append(
                "The claim is about images like the labelled ones. Images without a label: "
                f"{self.unlabelled:,}."
            )
        if self.unlabelled and self.grouped:
            sentences.append(
                "A claim on a class, or on positives or negatives, is about groups in which such "
                "an image was labelled. Groups that have few of them count less if they are only "
                "partly labelled."
            )
        if self.left_out:
            counts = ", ".join(f"{count:,} {kind}" for kind, count in sorted(self.left_out.items()))
            sentences.append(f"Nothing is claimed for images like those left out: {counts}.")
        if self.given_test:
            sentences.append("The data's own test split certifies, so the claim is for its source.")
        if self.leaked_images:
            sentences.append(
                "Certifying images that share a group or a copy with the prior split count as "
                f"errors: {self.leaked_images:,}."
            )
        if self.independent:
            sentences.append(f"The user stated that the {self.noun}s are independent.")
        if self.recurring:
            sentences.append("The user stated that equal images are draws of their own.")
        if self.unseen:
            sentences.append("The user stated that the encoder has seen none of the images.")
        return sentences
