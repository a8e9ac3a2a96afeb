"""Remember which images have served to choose a recipe, so that none certifies it unnoticed."""

import base64
from pathlib import Path

import numpy as np

from pacssl.storage import digest, read_record, write_record


def record_rehearsal(folder: Path, name: str, digests: np.ndarray) -> None:
    """Named by its content, so that studies can share the folder and need no lock."""
    images = base64.b64encode(np.unique(digests).tobytes()).decode()
    write_record(folder / f"{name}-{digest(images)}.json", "rehearsal", {"images": images})


def rehearsed(folder: Path, digests: np.ndarray, sizes: dict[str, int]) -> list[str]:
    """A warning, if a rehearsal has used images that are now in the certificate split."""
    prior, certificate, _ = np.split(digests, np.cumsum([sizes["prior"], sizes["certificate"]]))
    seen, files = np.zeros(len(certificate), bool), []
    # Under `copies: keep` an image may recur, and then it was the prior's draw that was rehearsed.
    new = ~np.isin(certificate, prior)
    for file in sorted(folder.glob("[!.]*.json")):
        images = base64.b64decode(read_record(file, "rehearsal")["images"])
        if (found := new & np.isin(certificate, np.frombuffer(images, digests.dtype))).any():
            seen |= found
            files.append(file.name)
    warning = (
        f"A rehearsal has used {seen.sum():,} of the {len(seen):,} images of the certificate split "
        f"({seen.mean():.1%}), because the data or its split has changed since. The certificates "
        "do not hold for a recipe that was chosen there. Go back to the rehearsal's images, "
        "groups, `split_seed`, `limit` and fractions, or keep every recipe that you tried in the "
        f"grid, which pays for the choice. The rehearsal is on record in {folder}, as "
        f"{', '.join(files)}."
    )
    return [warning] if files else []
