"""What the title of a column says about it, and which column a setting names."""

import re
from collections.abc import Iterable
from functools import lru_cache

from pacssl.utils.errors import InputError
from pacssl.utils.text import format_list

LABEL_TITLE = re.compile(r"(.+\.)?(labels?|class|category|target|choices?)([ _-]?(name|id))?|y")
"""Also at the end of a nested key, such as `result.value.choices`."""
LABEL_WORD = re.compile(r"(?i)label|annot|class(?!if)|categor|choice|truth|(?<![a-z])gt(?![a-z])")
"""Within the name of a file or of a key."""
SPLIT_TITLE = re.compile(r"split|set|subset|partition")
CAPTION_TITLE = re.compile(r"text|.*(caption|prompt|description|sentence)s?")
ORIGIN_TITLE = re.compile(
    r"(.*[ _-])?(id|group|subject|patient|specimen|session|batch|folder|dir|directory|fold)"
)
"""Of a column that says where an image comes from, not what it shows."""
CIRCUMSTANCE_TITLE = re.compile(
    r"(.*[ _.-])?(site|camera|device|photographer|author|owner|source|licen[cs]e|date|time|format)"
)
PREDICTION_WORD = re.compile(r"y?pred(s|ict|icted|ictions?)?|y?hat|outputs?|guess|argmax")
TRUTH_WORD = re.compile(r"y?true|(ground)?truth|gt|actual|gold|expected|reference")
SCORE_WORD = re.compile(
    r"p|y?prob(a|abilit(y|ie))?s?|conf(idence)?s?|scores?|chances?|softmax|sigmoid|logits?"
)
"""These three are whole words of a title: see `has_word`."""

SEVERAL = "several-classes"
"""The label of an image to which a table gives more than one."""
NONE, ONE_HOT = "none", "one-hot"
"""What `label_column` may say in place of a title, besides a level of the folders."""


def titled(pattern: re.Pattern[str], titles: Iterable[str]) -> list[str]:
    return [title for title in titles if pattern.fullmatch(title.casefold())]


def words(title: str) -> list[str]:
    """In lower case. `predLabel_1` has three."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).casefold())


def has_word(pattern: re.Pattern[str], title: str) -> bool:
    return any(map(pattern.fullmatch, words(title)))


def called(wanted: str | None, titles: Iterable[str]) -> str | None:
    """The title as written, else in another spelling. `3` is the third column of a bare table."""
    titles = list(titles)
    if wanted is None or wanted in titles:
        return wanted
    spellings = (bare(wanted), f"column{wanted}")
    return next((title for title in titles if bare(title) in spellings), None)


def no_such_column(wanted: str, titles: Iterable[str], where: object) -> InputError:
    known = format_list(list(dict.fromkeys(titles)), 20)
    return InputError(
        f"`label_column` is {wanted}, and there is no such column in {where}. "
        + (f"Choose one of: {known}." if known else "Remove the setting.")
    )


@lru_cache(maxsize=4096)
def bare(name: str) -> str:
    """The same for `Big dog` and `big_dog`."""
    return re.sub(r"(?<=\w)[\W_]+(?=\w)|[_:()]", "", name.casefold())


def is_label_title(title: str) -> bool:
    meant = titled(LABEL_TITLE, [title]) or has_word(TRUTH_WORD, title)
    return bool(meant) and not has_word(PREDICTION_WORD, title) and not has_word(SCORE_WORD, title)


def is_score_title(title: str) -> bool:
    meant = has_word(SCORE_WORD, title) or has_word(PREDICTION_WORD, title)
    return meant and not has_word(TRUTH_WORD, title)
