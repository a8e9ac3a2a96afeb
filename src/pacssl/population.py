"""What one independent draw is. The data decides it, and every claim names it."""

from typing import Literal

from pydantic import NonNegativeInt

from pacssl.schema import Settings


class Population(Settings):
    unit: Literal["image", "first", "distinct", "group"] = "image"
    """`image`: each file or row. `first`: the first of each set of exact copies, the rest being
    dropped. `distinct`: an image with its exact and near copies. `group`: a group that the user
    named, together with any other that shares a copy with it."""
    grouped_by: str | None = None
    """For `group`: the column or the pattern."""
    copies: NonNegativeInt = 0
    """Images that were joined to an earlier one as its copies, or dropped as such."""

    @property
    def noun(self) -> str:
        return {"image": "image", "group": "group"}.get(self.unit, "distinct image")
