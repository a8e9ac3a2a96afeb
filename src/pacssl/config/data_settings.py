"""Where a data set comes from, and how it is cut."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator

from pacssl.models.encoder_settings import EncoderSettings
from pacssl.utils.schema import Flag, SettingsWithFlags

MAX_SIZE = 4096
Fraction = Annotated[float, Field(ge=0, lt=1)]
NAMED = ("mnist", "fashion-mnist", "cifar10", "mnist-5k")


class DataSettings(SettingsWithFlags):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")
    """`mnist`, `fashion-mnist`, `cifar10`, `mnist-5k`, or a name of your own with a `path`."""
    path: str | None = None
    """Your images, or your copy of a named data set."""
    labels: Annotated[str | None, Flag("TABLE")] = None
    """A table of file names and labels, if it is not the only one in `path`."""
    title: str | None = None
    """What tables call the data set."""
    size: Annotated[int | None, Field(ge=8, le=MAX_SIZE), Flag()] = None
    """Side of the square that images are resized to. Unset: fitted to the data."""
    channels: Annotated[Literal[1, 3] | None, Flag()] = None
    """Unset: 1 if every image is gray, else 3."""
    pixel_range: Annotated[tuple[float, float] | None, Flag(("BLACK", "WHITE"))] = None
    """The values of black and white in 16-bit, float and DICOM images. Unset: fitted."""
    fit: Annotated[Literal["crop", "whole"] | None, Flag()] = None
    """How a photo becomes a square. Unset: crop, unless that cuts off more than half."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    """How images are resized."""
    resize_first: bool = False
    """Resize the shorter side and then crop, as published models' own processors do."""
    shrink_only: bool = False
    """Store small images as they are, whatever `size` says, for a model that enlarges them."""
    skip_unreadable: Annotated[bool, Flag()] = False
    """Leave out images that cannot be decoded, instead of stopping."""
    label_column: Annotated[str | None, Flag("COLUMN")] = None
    """Title of the table's column of labels; or `one-hot`, `none`, or a level of the folders."""
    exclude_labels: Annotated[list[str], Flag("LABEL", "--exclude-label")] = Field(default=[])
    """Labels that are no class: their images are left out. The flag may be repeated."""
    keep_labels: Annotated[list[str], Flag("LABEL", "--keep-label")] = Field(default=[])
    """A label that is a class, although it reads as none, such as NA. The flag may be repeated."""
    group: Annotated[str | None, Flag("COLUMN")] = None
    """Title of the table's column that names each image's group."""
    group_pattern: Annotated[str | None, Flag("REGEX")] = None
    """A regular expression, searched in each path or in `group`. Its capture names the group."""
    independent: Annotated[bool, Flag()] = False
    """The images, or the named groups, are independent, whatever looks like groups."""
    copies: Annotated[Literal["group", "keep"] | None, Flag()] = None
    """Count an image and its copies once, or each file as a draw. Unset: a few are joined."""
    unseen: Annotated[bool, Flag()] = False
    """The encoder has seen none of these images, in training, tuning or selection."""
    prior_fraction: Fraction | None = None
    """Share of the training units that the prior sees; the rest certify. Unset: see `shares`."""
    test_fraction: Fraction | None = None
    """Share set aside for testing when the data has no test split of its own."""
    limit: Annotated[int, Field(gt=0)] | None = None
    """Use at most this many training units, and as many test units, drawn at random."""
    imbalance: Annotated[float, Field(ge=1)] = 1
    """Thin the classes to a long tail: the last keeps one in so many of its images."""
    split_seed: Annotated[int, Field(ge=0)] = 0
    """Key of the hash that gives each unit its split."""
    rehearsal: bool = False
    """Cut all three splits from the prior split, to choose a recipe without touching the rest."""
    shuffled: bool = False
    """Cut by count after a shuffle, as the named data sets are. New images then move old ones."""
    purpose: Literal["training", "frozen", "certify"] = "training"
    """What the splits are for. `for_encoders` sets it."""
    own_weights: bool = False
    """The encoder may have been trained on these images. `for_encoders` sets it."""
    local_model: bool = False
    """Format version 3 stored this for a model's folder, in place of `own_weights`."""

    @property
    def grouped_by(self) -> str | None:
        if self.group and self.group_pattern:
            return f"{self.group_pattern} in {self.group}"
        return self.group or self.group_pattern or None

    @property
    def by_count(self) -> bool:
        """A named data set keeps the splits under which its results are published."""
        named = self.name in NAMED and not self.grouped_by and self.purpose != "certify"
        return named or self.shuffled

    @property
    def benchmark(self) -> bool:
        """It keeps its published images too: exact copies are dropped, and nothing is refused."""
        named = self.name in NAMED and not self.grouped_by
        return named and self.by_count and self.copies != "keep"

    def maybe_seen(self, has_splits: bool) -> bool:
        return (self.own_weights or (self.local_model and has_splits)) and not self.unseen

    def for_encoders(self, encoders: Iterable[EncoderSettings], certify: bool = False) -> Self:
        """Set to be split as these encoders need; with `certify`, as `pacssl certify` does."""
        encoders, purpose = list(encoders), "training"
        if certify or self.purpose == "certify":
            purpose = "certify"
        elif encoders and all(encoder.frozen for encoder in encoders) and not self.by_count:
            purpose = "frozen"
        own_weights = any(encoder.own_weights for encoder in encoders)
        return self.model_copy(update={"purpose": purpose, "own_weights": own_weights})

    def shares(self, labelled: bool = True) -> tuple[float, float]:
        """`prior_fraction` and `test_fraction`. Neither depends on the size of the data."""
        prior, test = 0.5, 0.0
        if self.by_count:
            prior, test = 0.8, 0.1
        elif self.purpose == "training":
            prior, test = 0.5 if self.grouped_by else 0.6, 0.1
        elif self.purpose == "certify" and not labelled:
            prior = 0.1
        return (
            prior if self.prior_fraction is None else self.prior_fraction,
            test if self.test_fraction is None else self.test_fraction,
        )

    @field_validator("exclude_labels", "keep_labels", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        return given if isinstance(given, list | tuple) else [] if given is None else [given]

    @field_validator("group_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"{pattern} is no regular expression ({error})") from None
        return pattern

    @field_validator("pixel_range")
    @classmethod
    def _rises(cls, levels: tuple[float, float] | None) -> tuple[float, float] | None:
        if levels and not -(2**31) <= levels[0] < levels[1] < 2**32:
            raise ValueError("give the value of black and then the larger one of white, in 32 bits")
        if levels and all(level.is_integer() for level in levels):
            return int(levels[0]), int(levels[1])
        return levels
