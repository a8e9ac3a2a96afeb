"""Join a reader's parts into a source: a training pool, a test pool, and their classes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pacssl.data.safeguards import check_count
from pacssl.data.source import NO_LABEL, Part, Source, counted, means_unlabelled, some
from pacssl.utils.errors import InputError


class UnknownLabelsError(InputError):
    """Labels were to be left out, and no image has them."""

    def __init__(self, message: str, labels: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.labels = list(labels)


def assemble(
    format: str,
    files: Iterable[Path],
    parts: Iterable[Part],
    labels_from: str,
    order: Sequence[str] = (),
    notes: Iterable[str] = (),
    excluded: Sequence[str] = (),
) -> Source:
    """Decide which parts train and which test. `order` is the format's own order of classes."""
    parts, notes = list(parts), list(notes)
    left_out, unlabelled = _count_excluded(parts, excluded), 0
    if left_out:
        notes.append(
            f"Left out by label: {', '.join(f'{x} ({n:,})' for x, n in left_out.items())}."
        )
    parts = [kept for part in parts if (kept := part.without(excluded)).count]
    if not parts:
        raise InputError(f"The data ({format}) holds no images. Check `path`.")
    check_count(sum(part.count for part in parts), "The data")
    if any(part.labels for part in parts):
        for part in (part for part in parts if not part.labels):
            if part.split == "train":
                raise InputError(
                    f"{part.name(0)} and the training images beside it have no labels, but other "
                    "images do. Label them, or point `path` at the unlabelled images alone."
                )
            notes.append(f"Left out {counted(part.count, f'unlabelled {part.split} image')}.")
            unlabelled += part.count
        parts = [part for part in parts if part.labels]

    splits = [name for name in ("train", "val", "test") if any(p.split == name for p in parts)]
    held_out = splits[-1] if len(splits) > 1 else None
    train = [replace(p, split="train", given=p.split) for p in parts if p.split != held_out]
    test = [replace(p, split="test", given=p.split) for p in parts if p.split == held_out]

    seen, tested = ({x for p in pool for x in p.labels or ()} for pool in (train, test))
    if tested and not tested & seen:
        raise InputError(
            f"The test classes ({some(sorted(tested))}) are none of the training classes "
            f"({some(sorted(seen))}). Name them alike, or point `path` at the training images."
        )
    if tested - seen:
        notes.append(f"Only the test images have these classes: {some(sorted(tested - seen))}.")
    present = seen | tested
    classes = [name for name in dict.fromkeys(order) if name in present]
    classes += sorted(present - set(classes), key=_numbers_first)
    if len(classes) == 1:
        notes.append(f"Every image has the class {classes.pop()}, so they count as unlabelled.")
    if len(classes) > max(20, sum(part.count for part in parts) / 2):
        notes.append(
            f"There are {len(classes):,} classes, nearly one for each image. If they are no "
            "labels, choose others with `label_column`, or set `label_column: none`."
        )
    return Source(
        format,
        list(files),
        train + test,
        classes,
        notes,
        held_out=held_out,
        labels_from=labels_from if classes else None,
        excluded=left_out,
        unlabelled=unlabelled,
    )


def _count_excluded(parts: list[Part], excluded: Sequence[str]) -> dict[str, int]:
    if not excluded:
        return {}
    counts = Counter(label for part in parts for label in part.labels or ())
    if unknown := [
        x for x in excluded if x not in (*counts, *NO_LABEL) and not means_unlabelled(x)
    ]:
        raise UnknownLabelsError(
            f"`exclude_labels` names {some(unknown)}, which no image has. "
            f"The labels are: {some(sorted(counts), 30) or 'none'}.",
            unknown,
        )
    if set(counts) <= set(excluded):
        raise InputError("`exclude_labels` leaves no labelled image. Exclude fewer labels.")
    return {label: counts[label] for label in excluded if counts[label]}


def _numbers_first(name: str) -> tuple[float, str]:
    return (int(name) if re.fullmatch(r"-?\d{1,18}", name) else float("inf"), name)
