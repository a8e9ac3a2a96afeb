"""What the title of a column says about it, and which column a setting names."""

import re
from collections.abc import Iterable

from pacssl.data.source import some
from pacssl.errors import InputError

LABEL_TITLE = re.compile(r"(labels?|class|category|target)([ _-]?(name|id))?|y")
SPLIT_TITLE = re.compile(r"split|set|subset|partition")
CAPTION_TITLE = re.compile(r"text|.*(caption|prompt|description|sentence)s?")
ORIGIN_TITLE = re.compile(
    r"(.*[ _-])?(id|group|subject|patient|specimen|session|batch|folder|dir|directory|fold)"
)
"""Of a column that says where an image comes from, not what it shows."""

NONE, ONE_HOT = "none", "one-hot"
"""What `label_column` may say in place of a title, besides a level of the folders."""


def titled(pattern: re.Pattern[str], titles: Iterable[str]) -> list[str]:
    return [title for title in titles if pattern.fullmatch(title.casefold())]


def called(wanted: str | None, titles: Iterable[str]) -> str | None:
    """The title as written, else in another spelling. `3` is the third column of a bare table."""
    titles = list(titles)
    if wanted is None or wanted in titles:
        return wanted
    spellings = (_bare(wanted), f"column{wanted}")
    return next((title for title in titles if _bare(title) in spellings), None)


def no_such_column(wanted: str, titles: Iterable[str], where: object) -> InputError:
    known = some(list(dict.fromkeys(titles)), 20)
    return InputError(
        f"`label_column` is {wanted}, and there is no such column in {where}. "
        + (f"Choose one of: {known}." if known else "Remove the setting.")
    )


def _bare(title: str) -> str:
    return re.sub(r"[\W_]", "", title.casefold())
