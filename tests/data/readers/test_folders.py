"""Image files that are left out: masks, and images outside the class folders."""

import numpy as np
import pytest
from data.readers.support import TREES, read

from pacssl.utils.errors import InputError


def test_loose_images_beside_classes(root, save):
    for name in ("a/1.png", "b/1.png", "cover.png"):
        save(name)
    assert read(root).notes == ["Found 1 image with no label: cover.png."]
    save("2.png"), save("3.png")
    with pytest.raises(InputError, match="outside its class folders"):
        read(root)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}/scan ({}).png", "{}/scan ({})_mask.png"),
        ("{}/{}.png", "{}/{}_mask_2.png"),
        ("images/{}/{}.png", "masks/{}/{}.png"),
        ("{}/img_{}.png", "{}/GT/seg-{}.jpg"),
    ],
)
def test_masks_are_not_images(root, save, image, mask):
    for number, tree in enumerate(TREES):
        save(image.format(tree, number))
        save(mask.format(tree, number), np.uint8(255 * np.tri(32, k=number)))
    table = read(root)
    assert table.names == [image.format(tree, number) for number, tree in enumerate(TREES)]
    assert table.classes == TREES and "3 masks" in table.notes[0]


def test_photos_of_masks_are_images(root, save):
    for name in ("mask/1.png", "mask/2.png", "bare/1.png", "bare/2.png"):
        save(name)
    assert read(root).classes == ["bare", "mask"]
