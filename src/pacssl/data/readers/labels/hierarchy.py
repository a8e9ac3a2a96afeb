"""What the folders above each image file say about it: its split, and perhaps its class."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from pacssl.data.readers.listing import Listing
from pacssl.data.tables.vocabulary import NO_COLUMN, SPLIT_WORDS, means_unlabelled, split_named_in
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_list

FolderPath = tuple[str, ...]
"""The names of the folders that lead to an image, such as `("bird", "heron")`."""
FolderPaths = dict[Path, FolderPath]

TOP_FOLDER, LEAF_FOLDER, FOLDER_PATH = "top-folder", "leaf-folder", "folder-path"
LEVELS: dict[str, Callable[[FolderPath], str]] = {
    TOP_FOLDER: lambda path: path[0],
    LEAF_FOLDER: lambda path: path[-1],
    FOLDER_PATH: "/".join,
}
"""The values of `label_column` that take the labels from the folders, each with its rule."""

_WORD = re.compile(r"(?<![^\W_])[^\W\d_]{4,}(?![^\W_])")
"""Four or more letters that touch no digit."""


class Hierarchy:
    """The splits and the labels that a data set's folders give to its image files.

    Attributes:
        splits: In the order of the data set. An image outside the split folders is not listed.
        unsorted: The images in a folder with a name like `unlabelled`.
        folders: The folders between a labelled image and the folder of its split.
        level: Which of those folders gave the `labels`: a key of `LEVELS`.
        nesting: If the folders are nested and no setting chose a level, the choices, in sentences.
        is_ambiguous: Whether either level of the nested folders could well be the classes.
    """

    def __init__(self, images: list[Path], listing: Listing) -> None:
        level = listing.settings.label_column
        paths = {file: tuple(listing.name(file).split("/")[:-1]) for file in images}
        self.unsorted = unsorted = _find_unsorted(paths, listing.settings.keep_labels)
        by_split = _group_by_split({file: paths[file] for file in images if file not in unsorted})
        self.splits = {file: split for split, files in by_split.items() for file in files}
        for file in (file for file in images if file in unsorted):
            split = split_named_in(listing.name(file.parent)) if len(by_split) > 1 else None
            self.splits[file] = split or "train"

        labelled = [] if level == NO_COLUMN else _with_class_folders(list(by_split.values()))
        self.folders = {file: path for files in labelled for file, path in files.items() if path}
        self.level, self.nesting, self.is_ambiguous = TOP_FOLDER, "", False
        if level not in LEVELS:
            self._choose_level(labelled, has_groups=bool(listing.settings.grouped_by))
        elif self.folders:
            self.level = level
        else:
            raise InputError(f"`label_column` is {level}, but {listing.root} has no class folders.")
        self.labels = {file: LEVELS[self.level](path) for file, path in self.folders.items()}
        self.classes = classes_of(self.labels)

    def describe_labels(self) -> str:
        """Say where the labels come from. For nested folders, this names the level."""
        paths = set(self.folders.values())
        if len(paths) == len({path[0] for path in paths}):
            return "the class folders"
        return {
            TOP_FOLDER: f"the top folders, which hold {len(paths):,} leaf folders",
            LEAF_FOLDER: "the leaf folders",
            FOLDER_PATH: "the folder paths",
        }[self.level]

    def _choose_level(self, splits: list[FolderPaths], has_groups: bool) -> None:
        """Inner folders may be finer classes, or else subjects, views or batches within a class."""
        paths = set(self.folders.values())
        tops, leaves = {path[0] for path in paths}, {path[-1] for path in paths}
        if len(paths) == len(tops):
            return
        # Views and batches have the same names in every class, and subjects have numbers.
        named_like_classes = len(leaves) > 0.8 * len(paths) and not _are_mostly_codes(leaves)
        images_above_leaves = any(path[:end] in paths for path in paths for end in range(len(path)))
        is_clean_tree = len(leaves) == len(paths) and not images_above_leaves

        # Classes recur in every split, and subjects do not.
        *smaller, largest = sorted((set(files.values()) for files in splits), key=len)
        mostly_recur = all(len(split & largest) > len(split) / 2 for split in smaller)
        could_be_classes = (
            named_like_classes and mostly_recur and (is_clean_tree or len(paths) >= 2 * len(tops))
        )
        if named_like_classes and is_clean_tree and smaller and largest >= paths:
            self.level = LEAF_FOLDER
            outcome = "Took the leaf folders, which recur across the splits"
        elif could_be_classes and not has_groups:
            self.is_ambiguous = True
            outcome = "Set one of these"
        else:
            outcome = "Took the top folders"
        self.nesting = (
            f"The folders are nested. `label_column: {TOP_FOLDER}` gives {len(tops):,} classes "
            f"({format_list(sorted(tops), 3)}), `label_column: {LEAF_FOLDER}` {len(leaves):,} "
            f"({format_list(sorted(leaves), 3)}), and `label_column: {FOLDER_PATH}` "
            f"{len(paths):,}. {outcome}."
        )


def classes_of(labels: Mapping[Path, str]) -> set[str]:
    """Return the distinct labels, or none if there is just one, such as `images`."""
    names = set(labels.values())
    return names if len(names) > 1 else set()


def are_numbered(names: Collection[str]) -> bool:
    """Return whether folders are named like `batch1` and `batch2` or like dates, as for storage.

    Plain numbers do not count, since they often are classes.
    """
    patterns = set(map(_without_numbers, names))
    return len(patterns) == 1 and patterns != {"0"}


def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _find_unsorted(paths: FolderPaths, kept_labels: Collection[str]) -> set[Path]:
    """Find the images below a folder like `unlabelled`, unless all of them are."""
    names = {name for path in set(paths.values()) for name in path} - set(kept_labels)
    marks = set(filter(means_unlabelled, names))
    unsorted = {file for file, path in paths.items() if marks.intersection(path)}
    return unsorted if len(unsorted) < len(paths) else set()


def _group_by_split(paths: FolderPaths) -> dict[str, FolderPaths]:
    """Group by `train/`, `val/` and `test/`, and strip all that lies above the class folders."""
    paths = _strip_shared_folders(paths, keep=0)
    split_of = _find_split_folders({path[0] for path in paths.values() if path})
    if not split_of:
        return {"train": paths}
    by_split: dict[str, FolderPaths] = defaultdict(dict)
    for file, path in paths.items():
        if path and path[0] in split_of:
            by_split[split_of[path[0]]][file] = path[1:]
    return {split: _strip_shared_folders(files, keep=1) for split, files in by_split.items()}


def _find_split_folders(names: set[str]) -> dict[str, str]:
    """Return the split of each folder that names one.

    It takes two splits, since one folder called `train`, beside `bus` and `car`, is a class.
    Names like `seg_train` count only if every folder names a split.
    """
    split_of = {name: split for name in names if (split := split_named_in(name))}
    if len(split_of) < len(names):
        split_of = {name: split_of[name] for name in split_of if name.lower() in SPLIT_WORDS}
    return split_of if len(set(split_of.values())) > 1 else {}


def _strip_shared_folders(paths: FolderPaths, keep: int) -> FolderPaths:
    """Drop the folders that all images share, as unpacking leaves them, but not the last `keep`."""
    distinct = set(paths.values())
    depth = 0
    while (
        all(len(path) > depth + keep for path in distinct)
        and len({path[depth] for path in distinct}) == 1
    ):
        depth += 1
    return {file: path[depth:] for file, path in paths.items()}


def _with_class_folders(splits: list[FolderPaths]) -> list[FolderPaths]:
    """Keep the splits that are sorted by class. A lone folder like `val/images` may not be one."""
    top_folders = [{path[0] for path in files.values() if path} for files in splits]
    classes = {name for names in top_folders if len(names) > 1 for name in names}
    if not classes:
        return splits
    return [files for files, names in zip(splits, top_folders, strict=True) if names & classes]


def _are_mostly_codes(names: Collection[str]) -> bool:
    """Return whether most names are like `P017` or `patient_3`, and unlike `012.Warbler`."""
    patterns = Counter(map(_without_numbers, names))
    with_digits = (name for name in names if re.search(r"\d", name))
    codes = sum(
        patterns[_without_numbers(name)] > 2 or not _WORD.search(name) for name in with_digits
    )
    return codes > len(names) / 2
