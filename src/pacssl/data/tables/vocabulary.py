"""The words by which users name things: file types, splits, missing labels and column titles.

Label tables, prediction tables, arrays and folders are all read with this one vocabulary.
Unlike the rest of this package, the module does not import pyarrow.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from pacssl.config.data_settings import DataSettings
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_list

FEW = 10
"""Fewer rows than this do not show what kind of values a column holds."""

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif", ".heic", ".heif", ".hif", ".dcm", ".dicom"),
)
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".txt", *WORKBOOK_SUFFIXES)
"""Without Parquet, whose files may hold images instead."""

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
"""The split for which each word stands."""


def split_named_in(text: str) -> str | None:
    """Return the split that a name like `x_train` or `test-00000-of-00002` stands for, if any."""
    words = re.findall("t10k|[a-z]+", text.lower())
    return next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), None)


# Cells and labels

NO_LABEL = frozenset(("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "-", "?"))
"""The marks by which people and tools leave a cell without a value."""
SEVERAL_CLASSES = "several-classes"
"""The label of an image to which a table gives more than one class."""
ONES = frozenset(("1", "true", "True", "TRUE"))
ZEROS = frozenset(("", "0", "false", "False", "FALSE"))

_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_UNLABELLED = re.compile(
    "(un|no|not|non|to|without)(labell?|sort|annotat|classif[iy]|tagg?|categori[sz])(e?d|e|s)?"
    "(images|data)?"
)


def cell_text(value: object) -> str:
    """Return a stored value as the text that a CSV file would hold."""
    if isinstance(value, float) and not value.is_integer():
        return "" if math.isnan(value) else str(value)
    return label_text(value).strip()


def label_text(value: object, class_names: Sequence[str] = ()) -> str:
    """Return a stored label as text, or "" if it is invalid. A number indexes `class_names`."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float):
        value = int(value) if value.is_integer() else None
    if isinstance(value, int) and class_names:
        return class_names[value] if 0 <= value < len(class_names) else ""
    return "" if value is None else str(value)


@lru_cache(maxsize=4096)
def tidy_cell(cell: str) -> str:
    """Remove invisible characters and extra spaces, and write whole numbers without decimals.

    pandas writes class 3 as `3.0` once its column has a gap.
    """
    visible = re.sub("[\\0\\u200b\\ufeff]", "", cell)
    spaced = unicodedata.normalize("NFC", " ".join(visible.split()))
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", spaced)


@lru_cache(maxsize=4096)
def loose_spelling(name: str) -> str:
    """Return a name without case and separators, so that `Big dog` equals `big_dog`."""
    return re.sub(r"(?<=\w)[\W_]+(?=\w)|[_:()]", "", name.casefold())


def are_numbers(cells: Iterable[str]) -> bool:
    """Return whether all the cells hold numbers."""
    return all(map(_NUMBER.fullmatch, cells))


def single_label(cell: object) -> object:
    """Reduce a list of labels to its only label or to `SEVERAL_CLASSES`; an empty list to None."""
    if not isinstance(cell, list):
        return cell
    return SEVERAL_CLASSES if len(set(cell)) > 1 else next(iter(cell), None)


def means_unlabelled(name: str) -> bool:
    """Return whether a folder's name or a cell says `unlabelled`, `to_sort` or the like.

    `unknown`, `other` and `none` do not count, because they often are classes.
    """
    return bool(_UNLABELLED.fullmatch(re.sub(r"[\W_]", "", name.lower())))


def find_no_label_marks(counts: Mapping[str, int], where: str, settings: DataSettings) -> set[str]:
    """Return the values in a column of labels that mean "no label", given the count of each value.

    `NA` may as well be North America, and `-` a test's result. So a mark that looks like the
    classes, or is about as common, raises an error unless the settings keep or exclude it.
    """
    marks = {cell for cell in counts if cell in NO_LABEL or means_unlabelled(cell)}
    marks -= set(settings.keep_labels)
    classes = counts.keys() - marks - {SEVERAL_CLASSES}
    if are_numbers(classes):
        return marks
    mean_class_size = sum(counts[name] for name in classes) / len(classes)
    for mark in sorted((marks & NO_LABEL) - {"", "#N/A", *settings.exclude_labels}):
        like_classes = not mark.islower() and set(map(_outline, classes)) == {_outline(mark)}
        if like_classes or counts[mark] >= max(5, mean_class_size / 2):
            raise InputError(
                f"{where} gives {counts[mark]:,} of its {sum(counts.values()):,} rows the "
                f"label {mark}. If that is a class like {format_list(sorted(classes), 3)}, set "
                f"`keep_labels: {mark}`. If it means no label, set `exclude_labels: {mark}`."
            )
    return marks


def _outline(name: str) -> tuple[tuple[bool, bool], ...]:
    """Return the kind of each character, which is the same for `NA` and `EU`."""
    return tuple((letter.isalnum(), letter.isupper()) for letter in name)


# Column titles

NO_COLUMN = "none"
"""The value of `label_column` that reads the images without labels."""
ONE_HOT = "one-hot"
"""The value of `label_column` that takes the labels from columns of ones and zeros."""
PARQUET_LABEL_TITLES = ("label", "labels", "fine_label", "class", "category", "target")
"""The usual titles of the labels in a Hugging Face data set, the most usual first."""

# These match a whole title: see `title_matches`.
LABEL_TITLE = re.compile(r"(.+\.)?(labels?|class|category|target|choices?)([ _-]?(name|id))?|y")
"""It also matches the end of a nested key, such as `result.value.choices`."""
SPLIT_TITLE = re.compile(r"split|set|subset|partition")

# These match one word of a title: see `has_word`.
PREDICTION_WORD = re.compile(r"y?pred(s|ict|icted|ictions?)?|y?hat|outputs?|guess|argmax")
TRUTH_WORD = re.compile(r"y?true|(ground)?truth|gt|actual|gold|expected|reference")
SCORE_WORD = re.compile(
    r"p|y?prob(a|abilit(y|ie))?s?|conf(idence)?s?|scores?|chances?|softmax|sigmoid|logits?"
)

LABEL_WORD = re.compile(r"(?i)label|annot|class(?!if)|categor|choice|truth|(?<![a-z])gt(?![a-z])")
"""A hint of labels, which is searched for anywhere in a title or in a file's name."""


def title_matches(pattern: re.Pattern[str], title: str) -> bool:
    """Return whether the title matches the pattern as a whole, in either case."""
    return bool(pattern.fullmatch(title.casefold()))


def split_words(title: str) -> list[str]:
    """Split a title into lower-case words: `predLabel_1` gives `pred`, `label` and `1`."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).casefold())


def has_word(pattern: re.Pattern[str], title: str) -> bool:
    """Return whether one of the title's words matches the pattern."""
    return any(map(pattern.fullmatch, split_words(title)))


def is_label_title(title: str) -> bool:
    """Return whether a title suggests true labels, and neither predictions nor scores."""
    suggested = title_matches(LABEL_TITLE, title) or has_word(TRUTH_WORD, title)
    return suggested and not has_word(PREDICTION_WORD, title) and not has_word(SCORE_WORD, title)


def is_output_title(title: str) -> bool:
    """Return whether a title suggests a model's predictions or scores, and not the truth."""
    suggested = has_word(SCORE_WORD, title) or has_word(PREDICTION_WORD, title)
    return suggested and not has_word(TRUTH_WORD, title)


def find_title(wanted: str | None, titles: Iterable[str]) -> str | None:
    """Return the title that a setting names, as written or else in another spelling.

    In a table without a header, `3` names the title `column 3`.
    """
    titles = list(titles)
    if wanted is None or wanted in titles:
        return wanted
    spellings = (loose_spelling(wanted), f"column{wanted}")
    return next((title for title in titles if loose_spelling(title) in spellings), None)


def unknown_label_column(wanted: str, titles: Iterable[str], where: object) -> InputError:
    """Return the error for a `label_column` that is none of the `titles` in the file `where`."""
    choices = format_list(list(dict.fromkeys(titles)), 20)
    remedy = f"Choose one of: {choices}." if choices else "Remove the setting."
    return InputError(
        f"`label_column` is {wanted}, and there is no such column in {where}. {remedy}"
    )


def list_column_error(title: str, where: object) -> InputError:
    """Return the error for a column of labels whose cells are lists."""
    return InputError(
        f"The column {title} of {where} holds lists, and an image takes one label. Choose another "
        f"with `label_column`, or set `label_column: {NO_COLUMN}`."
    )
