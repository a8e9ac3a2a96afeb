"""Where a data set comes from, and how it is cut."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from pacssl.schema import Flag, Settings

MAX_SIZE = 4096
Fraction = Annotated[float, Field(gt=0, lt=1)]


class DataSettings(Settings):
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
    pixel_range: Annotated[tuple[int, int] | None, Flag(("BLACK", "WHITE"))] = None
    """The values of black and white in 16-bit images. Unset: fitted to the data."""
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    """How images are resized."""
    skip_unreadable: Annotated[bool, Flag()] = False
    """Leave out images that cannot be decoded, instead of stopping."""
    label_column: Annotated[str | None, Flag("COLUMN")] = None
    """Title of the table's column of labels; or `one-hot`, `none`, or a level of the folders."""
    exclude_labels: Annotated[list[str], Flag("LABEL", "--exclude-label")] = Field(default=[])
    """Labels that are no class: their images are left out. The flag may be repeated."""
    group: Annotated[str | None, Flag("COLUMN")] = None
    """Title of the table's column that names each image's group."""
    group_pattern: Annotated[str | None, Flag("REGEX")] = None
    """A regular expression, searched in each relative path. Its first capture names the group."""
    copies: Annotated[Literal["group", "keep"], Flag()] = "group"
    """Join copies of an image into one group, or treat each file as a draw of its own."""
    prior_fraction: Fraction = 0.8
    """Share of the training images that the prior sees; the rest certify."""
    test_fraction: Fraction = 0.1
    """Share set aside for testing when the data has no test split of its own."""
    limit: Annotated[int, Field(gt=0)] | None = None
    """Use at most this many training images, and as many test images, drawn at random."""
    split_seed: Annotated[int, Field(ge=0)] = 0
    """Seed of the shuffle that cuts the splits."""
    rehearsal: bool = False
    """Cut all three splits from the prior split, to choose a recipe without touching the rest."""

    @field_validator("exclude_labels", mode="before")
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
    def _rises(cls, levels: tuple[int, int] | None) -> tuple[int, int] | None:
        if levels and not -(2**31) <= levels[0] < levels[1] < 2**32:
            raise ValueError("give the value of black and then the larger one of white, in 32 bits")
        return levels

    @model_validator(mode="after")
    def _one_source_of_groups(self) -> Self:
        if self.group and self.group_pattern:
            raise ValueError("`group` and `group_pattern` are both set. Keep one")
        return self
