"""The settings of a data set: where its images are, how they are read, and how they are split."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator

from pacssl.models.encoder_settings import EncoderSettings
from pacssl.utils.schema import Flag, SettingsWithFlags

NAMED_DATASETS = ("mnist", "fashion-mnist", "cifar10", "mnist-5k")
Fraction = Annotated[float, Field(ge=0, lt=1)]


class DataSettings(SettingsWithFlags):
    """One entry of `datasets` in a config, or the flags that say how to read the images."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")
    """`mnist`, `fashion-mnist`, `cifar10`, `mnist-5k`, or a name of your own with a `path`."""
    path: str | None = None
    """Your images, or your copy of a named data set."""
    labels: Annotated[str | None, Flag("TABLE")] = None
    """A table of file names and labels, if it is not the only table in `path`."""
    title: str | None = None
    """What the tables of results call the data set."""
    size: Annotated[int | None, Field(ge=8, le=4096), Flag()] = None
    """The side of the square to which images are resized. Unset: fitted to the data."""
    channels: Annotated[Literal[1, 3] | None, Flag()] = None
    """The number of colour channels. Unset: 1 if every image is gray, else 3."""
    pixel_range: Annotated[tuple[float, float] | None, Flag(("BLACK", "WHITE"))] = None
    """The values of black and white in 16-bit, float and DICOM images. Unset: fitted."""
    fit: Annotated[Literal["crop", "whole"] | None, Flag()] = None
    """Crop an image to a square, or squash it whole. Unset: crop, unless that loses over half."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    """How images are resized."""
    resize_first: bool = False
    """Resize the shorter side and then crop, as the image processors of published models do."""
    shrink_only: bool = False
    """Store small images as they are, whatever `size` says, for a model that enlarges them."""
    skip_unreadable: Annotated[bool, Flag()] = False
    """Leave out images that cannot be decoded, instead of stopping."""
    label_column: Annotated[str | None, Flag("COLUMN")] = None
    """The title of the column of labels; or `one-hot`, `none`, or a level of the folders."""
    exclude_labels: Annotated[list[str], Flag("LABEL", "--exclude-label")] = Field(default=[])
    """Leave out the images with this label. The flag may be repeated."""
    keep_labels: Annotated[list[str], Flag("LABEL", "--keep-label")] = Field(default=[])
    """Keep as a class a label that looks like a missing one, such as NA. It may be repeated."""
    group: Annotated[str | None, Flag("COLUMN")] = None
    """The title of the column that names each image's group, such as its patient."""
    group_pattern: Annotated[str | None, Flag("REGEX")] = None
    """A regular expression, searched in each path or in `group`. Its capture names the group."""
    independent: Annotated[bool, Flag()] = False
    """State that the images, or the named groups, are independent, even if they look grouped."""
    copies: Annotated[Literal["group", "keep"] | None, Flag()] = None
    """Count an image and its copies once, or count every file. Unset: a few copies count once."""
    unseen: Annotated[bool, Flag()] = False
    """State that the encoder has seen none of these images, in training, tuning or selection."""
    prior_fraction: Fraction | None = None
    """The prior's share of the training units; the rest certify. Unset: see `fractions`."""
    test_fraction: Fraction | None = None
    """The share that is set aside for testing if the data has no test split of its own."""
    limit: Annotated[int, Field(gt=0)] | None = None
    """Use at most this many training units, and as many test units, drawn at random."""
    label_limit: Annotated[int, Field(gt=0)] | None = None
    """Keep this many random labels in the prior and certificate splits, and hide the others."""
    use_unlabelled: bool = True
    """Train the encoder on the images without a label too, unless it is frozen."""
    reserve: Annotated[Fraction, Flag("SHARE")] = 0.05
    """The share of unlabelled units that do not train, so that they can certify once labelled."""
    imbalance: Annotated[float, Field(ge=1)] = 1
    """Thin the classes to a long tail, in which the last keeps one in this many of its images."""
    split_seed: Annotated[int, Field(ge=0)] = 0
    """The key of the hash that gives each unit its split."""
    rehearsal: bool = False
    """Take all three splits from the prior split, to choose a recipe without touching the rest."""
    shuffled: bool = False
    """Shuffle and split by count, as with the named data sets. New images then move old ones."""
    purpose: Literal["training", "frozen", "certify"] = "training"
    """What the splits are for. `for_encoders` sets it."""
    own_weights: bool = False
    """Whether the encoder may have been trained on these images. `for_encoders` sets it."""
    local_model: bool = False
    """What format version 3 stored in place of `own_weights` for a model in a local folder."""

    @property
    def grouped_by(self) -> str | None:
        """The column or pattern that names the groups, for messages; None without groups."""
        if self.group and self.group_pattern:
            return f"{self.group_pattern} in {self.group}"
        return self.group or self.group_pattern or None

    @property
    def named_labels(self) -> list[str]:
        """The labels that are kept or excluded by name, and so do not mean that there is none."""
        return self.keep_labels + self.exclude_labels

    @property
    def by_count(self) -> bool:
        """Whether the splits are cut by count, as for the published results, and not by hash."""
        return self.shuffled or (self._is_named_dataset and self.purpose != "certify")

    @property
    def benchmark(self) -> bool:
        """Whether a named data set is used as published.

        Its exact copies are then dropped, and it is searched for neither near copies nor groups.
        """
        return self._is_named_dataset and self.by_count and self.copies != "keep"

    @property
    def trains_on_unlabelled(self) -> bool:
        """Whether a prior is trained, and may use the images that have no label."""
        has_prior = self.purpose == "training" and self.prior_fraction != 0
        return has_prior and self.use_unlabelled

    @property
    def _is_named_dataset(self) -> bool:
        """A named data set for which the user names groups is treated like any other data."""
        return self.name in NAMED_DATASETS and not self.grouped_by

    def encoder_may_have_seen(self, has_splits: bool) -> bool:
        """Tell whether the encoder may know these images. `has_splits`: the data gives several."""
        return (self.own_weights or (self.local_model and has_splits)) and not self.unseen

    def for_encoders(self, encoders: Iterable[EncoderSettings]) -> Self:
        """Return the settings for the splits that these encoders need."""
        encoders, purpose = list(encoders), "training"
        if self.purpose == "certify":
            purpose = "certify"
        elif encoders and all(encoder.frozen for encoder in encoders) and not self.by_count:
            purpose = "frozen"
        own_weights = any(encoder.own_weights for encoder in encoders)
        return self.model_copy(update={"purpose": purpose, "own_weights": own_weights})

    def fractions(self, labelled: bool = True) -> tuple[float, float]:
        """Return `prior_fraction` and `test_fraction`, or their defaults for the purpose.

        Neither depends on the amount of data, or adding images would move others.
        """
        prior, test = 0.5, 0.0
        if self.by_count:
            prior, test = 0.8, 0.1
        elif self.purpose == "training":
            prior, test = 0.5 if self.grouped_by else 0.6, 0.1
        elif self.purpose == "certify" and not labelled:  # there is no probe to fit
            prior = 0.1
        return (
            prior if self.prior_fraction is None else self.prior_fraction,
            test if self.test_fraction is None else self.test_fraction,
        )

    @field_validator("exclude_labels", "keep_labels", mode="before")
    @classmethod
    def _accept_one_label(cls, labels: Any) -> Any:
        if labels is None:
            return []
        return labels if isinstance(labels, list | tuple) else [labels]

    @field_validator("group_pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"{pattern} is not a regular expression ({error})") from None
        return pattern

    @field_validator("pixel_range")
    @classmethod
    def _check_pixel_range(cls, levels: tuple[float, float] | None) -> tuple[float, float] | None:
        if levels and not -(2**31) <= levels[0] < levels[1] < 2**32:
            raise ValueError("give the value of black and then the larger one of white, in 32 bits")
        if levels and all(level.is_integer() for level in levels):
            return int(levels[0]), int(levels[1])
        return levels
