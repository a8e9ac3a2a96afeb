"""A fixed classifier's answer for each new image file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax

from pacssl.bounds.certificate import Certificate
from pacssl.bounds.classifier import Decisions
from pacssl.data.decode import Decoding
from pacssl.data.readers.listing import IMAGE_SUFFIXES, walk
from pacssl.errors import InputError
from pacssl.trained import TrainedEncoder


@dataclass(frozen=True)
class Answer:
    file: str
    label: str
    confidence: float
    abstain: bool
    set: list[str] | None


def answers(model: TrainedEncoder, paths: Iterable[Path]) -> Iterator[Answer | InputError]:
    """In the order of `paths`. A file or folder that cannot be read gives its error instead."""
    module, decisions = model.module(), Decisions.of(model.certificates)

    def answer(file: Path) -> Answer:
        # Alone, since rounding depends on the size of a batch.
        logits = module(torch.from_numpy(Decoding(**model.decoding).pixels(file))[None])[0][
            0
        ].numpy()
        if not np.isfinite(logits).all():
            raise InputError(f"The encoder gave values that are not finite for {file}.")
        chances = softmax(logits.astype(float))
        members = list(compress(model.classes, decisions.sets(chances)))
        return Answer(
            file=str(file),
            label=model.classes[logits.argmax()],
            confidence=float(chances.max()),
            abstain=bool(decisions.abstains(chances)),
            set=None if decisions.least_chance is None else members,
        )

    for file in (file for path in paths for file in _image_files(path)):
        try:
            yield file if isinstance(file, InputError) else answer(file)
        except InputError as error:
            yield error


def uncertified_abstention(certificates: dict[str, Certificate]) -> str | None:
    """A warning, if `max_error` was asked for and no threshold is certified."""
    asked = {record.statistics.get("max_error") for record in certificates.values()} - {None}
    if not asked or Decisions.of(certificates).least_confidence is not None:
        return None
    return (
        f"An error of at most {asked.pop()} among the answers was asked for, and could not be "
        "certified. So the classifier never abstains, and that limit does not hold."
    )


def _image_files(path: Path) -> list[Path] | list[InputError]:
    try:
        if not path.is_dir():
            return [path]
        files = [file for file in walk(path) if file.name.lower().endswith(IMAGE_SUFFIXES)]
    except OSError as error:
        return [InputError(f"Cannot list {error.filename}: {error.strerror}.")]
    except InputError as error:
        return [error]
    return files or [InputError(f"{path} holds no image files.")]
