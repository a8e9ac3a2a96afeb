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
from pacssl.data.headers import choose_decoding, read_headers
from pacssl.data.image_table import TRAIN, ImageTable
from pacssl.data.inspection import describe
from pacssl.data.pipeline import complete_table
from pacssl.data.readers.detection import list_files, read_images

ALTERED = 500
"""The number of images that get a copy of each kind."""
KINDS = ("noise", "blank", "cluster")


def recompress(image: Image.Image, quality: int) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def scale(image: Image.Image, factor: float, method: int = Image.Resampling.BICUBIC) -> Image.Image:
    return image.resize((round(image.width * factor), round(image.height * factor)), method)


ALTERATIONS = {
    "JPEG quality 75": lambda image: recompress(image, 75),
    "JPEG quality 20": lambda image: recompress(image, 20),
    "half the size, quality 60": lambda image: recompress(scale(image, 0.5), 60),
    "twice the size": lambda image: scale(image, 2),
    "three quarters, nearest neighbour": lambda image: scale(image, 0.75, 0),
    "squeezed to 64 × 64": lambda image: image.resize((64, 64)),
    "mirrored, quality 75": lambda image: recompress(image.transpose(0), 75),
    "turned, three quarters, quality 50": lambda image: recompress(
        scale(image.rotate(90, expand=True), 0.75), 50
    ),
}


def find_originals(table: ImageTable, settings: DataSettings) -> np.ndarray:
    """Return for each image the first of its copies."""
    with complete_table(table, settings, storage=None) as (table, _):
        return table.originals


def print_false_joins(table: ImageTable, settings: DataSettings) -> None:
    """Print how many images are taken for copies, and the size of the largest set."""
    sizes = np.bincount(find_originals(table, settings))
    joined = sizes[sizes > 1].sum()
    print(f"{joined} of {sizes.sum()} images ({joined / sizes.sum():.2%}); at most {sizes.max()}")


def print_found_copies(table: ImageTable, settings: DataSettings) -> None:
    """Print for each alteration the share of such copies that are found.

    Each kind is tested alone among the originals, so that no copy is found by way of another.
    """
    decoding = choose_decoding(read_headers(table, settings), settings)
    images = [decoding.full_image(picture).convert("RGB") for picture in table.pictures()]
    for name, alter in ALTERATIONS.items():
        pictures = [*images, *map(alter, islice(images, ALTERED))]
        count = len(pictures)
        with_copies = ImageTable(
            names=[str(row) for row in range(count)],
            labels=np.full(count, -1),
            given_splits=np.full(count, TRAIN),
            shapes=np.zeros((count, 3), int),
            pictures=pictures.copy,
            names_are_paths=True,
        )
        originals = find_originals(with_copies, settings)
        of_copies = originals[len(images) :]
        print(f"{name}: {np.mean(of_copies == originals[: len(of_copies)]):.1%}")


def write_synthetic(kind: str, count: int, file: Path) -> None:
    """Write images that are hard to search for copies.

    `noise` is all equally bright, 30% of `blank` is black, and half of `cluster` is one picture.
    """
    rng = np.random.default_rng(0)
    images = np.zeros((count, 32, 32, 3), np.uint8)
    for row in range(round(0.3 * count) if kind == "blank" else 0, count):
        picture = np.random.default_rng(0 if kind == "cluster" and row % 2 else row)
        coarse = Image.fromarray(picture.integers(248, size=(8, 8, 3), dtype=np.uint8))
        smooth = np.asarray(coarse.resize((32, 32), Image.Resampling.BILINEAR))
        noise = rng.integers(256 if kind == "noise" else 3, size=(32, 32, 3))
        images[row] = noise if kind == "noise" else smooth + noise
    np.savez(file, images=images)


def time_inspection(kind: str, count: int) -> None:
    """Time `inspect`. The images are made in another process, whose memory does not count."""
    with tempfile.TemporaryDirectory() as name:
        file = Path(name, "images.npz")
        with ProcessPoolExecutor(1) as maker:
            maker.submit(write_synthetic, kind, count, file).result()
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
        time_inspection(arguments.data, arguments.images)
        return
    settings = DataSettings(name="own", path=arguments.data, size=8, independent=True)
    measure = print_found_copies if arguments.measure == "found" else print_false_joins
    measure(read_images(list_files(settings)), settings)


if __name__ == "__main__":
    main()
