"""What the folders above each image say: its split, and perhaps its class."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from pacssl.data.readers.listing import Listing
from pacssl.data.readers.titles import NONE
from pacssl.data.source import SPLIT_WORDS, means_unlabelled, some, split_named_in
from pacssl.utils.errors import InputError

Steps = tuple[str, ...]
Folders = dict[Path, Steps]
"""For each image, the names of the folders that lead to it."""

_WORD = re.compile(r"(?<![^\W_])[^\W\d_]{4,}(?![^\W_])")

TOP, LEAF, WHOLE = "top-folder", "leaf-folder", "folder-path"
LEVELS: dict[str, Callable[[Steps], str]] = {
    TOP: lambda steps: steps[0],
    LEAF: lambda steps: steps[-1],
    WHOLE: "/".join,
}
"""What `label_column` may say to take the classes from the folders."""


@dataclass(frozen=True)
class Layout:
    """What is known of each image file."""

    splits: dict[Path, str]
    """In the order of the source. An image without a split is not used."""
    labels: dict[Path, str]
    folders: Folders = field(default_factory=dict)
    """Below its split's."""
    level: str = TOP
    """Which of them gave the labels."""
    unsorted: set[Path] = field(default_factory=set)
    """The images in a folder such as `unlabelled`."""
    nesting: str = ""
    """What to say, if the labels are those of folders that lie within folders."""
    in_doubt: bool = False
    """Whether either level of those folders could well be the classes."""
    by_folder: bool = True
    origins: list[str] = field(default_factory=list)
    """In words, the columns of tables that gave labels."""
    columns: dict[str, dict[Path, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    def classes(self) -> set[str]:
        """A single name, such as `images`, is no class."""
        return names if len(names := set(self.labels.values())) > 1 else set()

    def source_of_classes(self) -> str:
        """In words. Of nested folders, it says which level gave them."""
        paths = set(self.folders.values())
        if len(paths) == len({steps[0] for steps in paths}):
            return "the class folders"
        top = f"the top folders, which hold {len(paths):,} leaf folders"
        return {TOP: top, LEAF: "the leaf folders", WHOLE: "the folder paths"}[self.level]


def read_layout(images: list[Path], listing: Listing) -> Layout:
    paths = {file: tuple(listing.name(file).split("/")[:-1]) for file in images}
    names = {step for path in set(paths.values()) for step in path} - {*listing.kept}
    no_class = set(filter(means_unlabelled, names))
    unsorted = {file for file, path in paths.items() if no_class.intersection(path)}
    if len(unsorted) == len(images):
        unsorted = set()
    pools = _by_split({file: path for file, path in paths.items() if file not in unsorted})
    splits = {file: name for name, pool in pools.items() for file in pool}
    for file in filter(unsorted.__contains__, images):
        split = split_named_in(listing.name(file.parent)) if len(pools) > 1 else None
        splits[file] = split or "train"
    if listing.label_column == NONE:
        return Layout(splits, {})

    # A split's only folder, such as `val/images`, is no class unless another split has it too.
    tops = {name: {steps[0] for steps in pool.values() if steps} for name, pool in pools.items()}
    classes = {top for names in tops.values() if len(names) > 1 for top in names}
    sorted_pools = [pool for name, pool in pools.items() if tops[name] & classes or not classes]
    folders = {file: steps for pool in sorted_pools for file, steps in pool.items() if steps}

    level, nesting, in_doubt = listing.label_column or "", "", False
    if level in LEVELS and not folders:
        raise InputError(f"`label_column` is {level}, but {listing.root} has no class folders.")
    if level not in LEVELS:
        level, nesting, in_doubt = _level(folders, sorted_pools, listing)
    labels = {file: LEVELS[level](steps) for file, steps in folders.items()}
    return Layout(splits, labels, folders, level, unsorted, nesting, in_doubt)


def are_numbered(names: Collection[str]) -> bool:
    """Like `batch1` and `batch2`, or like dates, which is how folders for storage are named."""
    forms = {re.sub(r"\d+", "0", name) for name in names}
    return len(forms) == 1 and forms != {"0"}


def _level(folders: Folders, pools: list[Folders], listing: Listing) -> tuple[str, str, bool]:
    """Inner folders may be finer classes, or subjects, views and batches within a class."""
    paths = set(folders.values())
    tops, leaves = ({LEVELS[level](steps) for steps in paths} for level in (TOP, LEAF))
    if len(paths) == len(tops):
        return TOP, "", False
    nesting = (
        f"The folders are nested. `label_column: {TOP}` gives {len(tops):,} classes "
        f"({some(sorted(tops), 3)}), `label_column: {LEAF}` {len(leaves):,} "
        f"({some(sorted(leaves), 3)}), and `label_column: {WHOLE}` {len(paths):,}."
    )
    # Views and batches have the same names in every class, and subjects have numbers.
    named_like_classes = len(leaves) > 0.8 * len(paths) and not _mostly_numbered(leaves)
    tidy = len(leaves) == len(paths) and not any(
        steps[:depth] in paths for steps in paths for depth in range(len(steps))
    )
    # Classes recur in every split, and subjects do not.
    *others, largest = sorted((set(pool.values()) for pool in pools), key=len)
    if named_like_classes and tidy and others and largest >= paths:
        return LEAF, f"{nesting} Took the leaf folders, which recur across the splits.", False
    recur = all(len(other & largest) > len(other) / 2 for other in others)
    plausible = named_like_classes and recur and (tidy or len(paths) >= 2 * len(tops))
    if plausible and not (listing.group or listing.group_pattern):
        return TOP, f"{nesting} Set one of these.", True
    return TOP, f"{nesting} Took the top folders.", False


def _mostly_numbered(names: Collection[str]) -> bool:
    """Like `P017` or `patient_3`, and unlike `Milk-1.5` or `012.Yellow_Warbler`."""
    forms = Counter(re.sub(r"\d+", "0", name) for name in names)
    numbered = (name for name in names if re.search(r"\d", name))
    coded = [x for x in numbered if forms[re.sub(r"\d+", "0", x)] > 2 or not _WORD.search(x)]
    return len(coded) > len(names) / 2


def _by_split(images: Folders) -> dict[str, Folders]:
    """Group by `train/`, `val/` and `test/`, and strip all that lies above the class folders."""
    images = _unwrapped(images, keep=0)
    split_of = _split_folders({path[0] for path in images.values() if path})
    if not split_of:
        return {"train": images}
    splits: dict[str, Folders] = defaultdict(dict)
    for file, path in images.items():
        if path and path[0] in split_of:
            splits[split_of[path[0]]][file] = path[1:]
    return {name: _unwrapped(split, keep=1) for name, split in splits.items()}


def _split_folders(names: set[str]) -> dict[str, str]:
    """It takes two: one folder called `train`, beside `bus` and `car`, is a class."""
    loose = {name: split for name in names if (split := split_named_in(name))}
    exact = {name: split for name, split in loose.items() if name.lower() in SPLIT_WORDS}
    found = loose if len(loose) == len(names) else exact
    return found if len(set(found.values())) > 1 else {}


def _unwrapped(images: Folders, keep: int) -> Folders:
    """Drop the folders that all images share, as unpacking an archive leaves them."""
    paths = set(images.values())
    depth = 0
    while all(len(path) > depth + keep for path in paths) and len({p[depth] for p in paths}) == 1:
        depth += 1
    return {file: path[depth:] for file, path in images.items()}
