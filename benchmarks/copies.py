"""Measure how well and how fast copies are found.

python -m benchmarks.copies found PATH    the share of altered copies that join their original
python -m benchmarks.copies false PATH    how many images of a data set are joined as it stands
python -m benchmarks.copies time KIND     inspect --images N synthetic ones of 32 × 32 pixels
"""

import argparse
import io
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from pacssl.config.data_settings import DataSettings
from pacssl.data.collection import collect
from pacssl.data.describe import describe
from pacssl.data.locate import read_source
from pacssl.data.readers.detection import list_files
from pacssl.data.scan_cache import without_pixels
from pacssl.data.shape import choose_decoding
from pacssl.data.source import Part, Source

ALTERED = 500
"""Images that get a copy of each kind."""
KINDS = ("noise", "blank", "cluster")


def recompressed(image: Image.Image, quality: int) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def scaled(
    image: Image.Image, factor: float, method: int = Image.Resampling.BICUBIC
) -> Image.Image:
    return image.resize((round(image.width * factor), round(image.height * factor)), method)


ALTERATIONS = {
    "JPEG quality 75": lambda image: recompressed(image, 75),
    "JPEG quality 20": lambda image: recompressed(image, 20),
    "half the size, quality 60": lambda image: recompressed(scaled(image, 0.5), 60),
    "twice the size": lambda image: scaled(image, 2),
    "three quarters, nearest neighbour": lambda image: scaled(image, 0.75, 0),
    "squeezed to 64 × 64": lambda image: image.resize((64, 64)),
    "mirrored, quality 75": lambda image: recompressed(image.transpose(0), 75),
    "turned, three quarters, quality 50": lambda image: recompressed(
        scaled(image.rotate(90, expand=True), 0.75), 50
    ),
}


def groups_of(source: Source, settings: DataSettings) -> np.ndarray:
    with collect(source, settings, without_pixels) as found:
        return found.rows.originals


def false_joins(source: Source, settings: DataSettings) -> None:
    sizes = np.bincount(groups_of(source, settings))
    joined = sizes[sizes > 1].sum()
    print(f"{joined} of {sizes.sum()} images ({joined / sizes.sum():.2%}); at most {sizes.max()}")


def found_copies(source: Source, settings: DataSettings) -> None:
    """Each kind alone, among all the originals, so that no copy is found by way of another."""
    decoding = choose_decoding(source, settings)
    images = [decoding.full_image(picture).convert("RGB") for picture in source.pictures()]
    for name, alter in ALTERATIONS.items():
        both = [*images, *map(alter, islice(images, ALTERED))]
        part = Part("train", len(both), both.copy, str, None)
        groups = groups_of(Source("", [], [part], []), settings)
        copies = groups[len(images) :]
        print(f"{name}: {np.mean(copies == groups[: len(copies)]):.1%}")


def synthetic(kind: str, count: int, file: Path) -> None:
    """`noise` is all equally bright; 30% of `blank` is black; half of `cluster` is one picture."""
    rng = np.random.default_rng(0)
    images = np.zeros((count, 32, 32, 3), np.uint8)
    for row in range(round(0.3 * count) if kind == "blank" else 0, count):
        picture = np.random.default_rng(0 if kind == "cluster" and row % 2 else row)
        coarse = Image.fromarray(picture.integers(248, size=(8, 8, 3), dtype=np.uint8))
        smooth = np.asarray(coarse.resize((32, 32), Image.Resampling.BILINEAR))
        noise = rng.integers(256 if kind == "noise" else 3, size=(32, 32, 3))
        images[row] = noise if kind == "noise" else smooth + noise
    np.savez(file, images=images)


def timed(kind: str, count: int) -> None:
    """The images are made in another process, whose memory does not count."""
    with tempfile.TemporaryDirectory() as name:
        file = Path(name, "images.npz")
        with ProcessPoolExecutor(1) as maker:
            maker.submit(synthetic, kind, count, file).result()
        start = time.process_time()
        found = describe(DataSettings(name=kind, path=str(file)))
    seconds, usage = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF)
    print(f"{found['groups']} groups, {seconds:.0f} CPU s, {usage.ru_maxrss / 1e6:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("found", "false", "time"))
    parser.add_argument("data", help=f"a path, or for `time` one of {', '.join(KINDS)}")
    parser.add_argument("--images", metavar="N", type=int, default=100_000, help="for `time`")
    arguments = parser.parse_args()
    if arguments.measure == "time":
        timed(arguments.data, arguments.images)
        return
    settings = DataSettings(name="own", path=arguments.data, size=8, independent=True)
    measure = found_copies if arguments.measure == "found" else false_joins
    measure(read_source(list_files(settings), settings), settings)


if __name__ == "__main__":
    main()
