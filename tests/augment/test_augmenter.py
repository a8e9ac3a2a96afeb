import subprocess
import sys

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torchvision.transforms import functional as reference

from pacssl.augment import transforms
from pacssl.augment.augmentation import AugmentSettings
from pacssl.augment.augmenter import Augmenter
from pacssl.augment.transforms import draw_parameters
from pacssl.utils.errors import InputError

CPU = torch.device("cpu")
MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.3, 0.25)
DEFAULT = AugmentSettings()
STRONG = AugmentSettings(brightness=1.5, contrast=1.5, saturation=1.5, hue=0.5, min_crop_area=1e-3)
OPTIONAL = {"rotation": 30, "blur_probability": 0.5}
SHAPES = [(32, 32, 3), (28, 28, 1), (9, 20, 3), (31, 5, 1), (1, 1, 3)]
ADJUST = [
    reference.adjust_brightness,
    reference.adjust_contrast,
    reference.adjust_saturation,
    reference.adjust_hue,
]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def augmenter_for(channels, settings=DEFAULT, device=CPU):
    return Augmenter(settings, MEAN[:channels], STD[:channels], device)


def random_images(count, shape):
    images = torch.randint(256, (count, *shape), dtype=torch.uint8, generator=seeded(1))
    images[::3] = images[::3] // 128 * 255  # black, white and tied channels: hue's corner cases
    return images


def torchvision_view(image, box, flip, jitter, order, grayscale):
    height, width, channels = image.shape
    view = reference.resized_crop(
        image.permute(2, 0, 1) / 255, *box.int().tolist(), [height, width]
    )
    if flip:
        view = reference.hflip(view)
    for kind in order:
        view = ADJUST[kind](view, jitter[kind].item())
    if grayscale:
        view = reference.rgb_to_grayscale(view, channels)
    return reference.normalize(view, MEAN[:channels], STD[:channels])


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(
    "settings", [DEFAULT, STRONG, AugmentSettings(crop=False)], ids=["default", "strong", "no crop"]
)
def test_views_match_torchvision(shape, settings):
    images = random_images(150, shape)
    parameters = draw_parameters(settings, len(images), shape[:2], CPU, seeded())
    expected = torch.stack(
        [torchvision_view(*row) for row in zip(images, *parameters, strict=True)]
    )
    views = augmenter_for(shape[2], settings)(images, seeded())
    torch.testing.assert_close(views, expected, atol=3e-4, rtol=0)


@pytest.mark.parametrize("shape", [*SHAPES, (64, 45, 3)], ids=str)
def test_rotation_and_blur_match_torchvision(shape):
    images, generator = random_images(30, shape), seeded()
    plain = Augmenter(DEFAULT, [0] * shape[2], [1] * shape[2], CPU)(images, generator)
    angles = 60 * torch.rand(30, generator=generator) - 30
    choices, amounts = torch.rand(30, 2, generator=generator).T
    kernel = {1: 1, 45: 5}.get(min(shape[:2]), 3)
    views = augmenter_for(shape[2], AugmentSettings(**OPTIONAL))(images, seeded())
    for found, view, angle, choice, amount in zip(
        views, plain, angles, choices, amounts, strict=True
    ):
        view = reference.rotate(view, float(angle), reference.InterpolationMode.BILINEAR)
        if choice < 0.5:
            view = reference.gaussian_blur(view, kernel, float(0.1 + 1.9 * amount))
        expected = reference.normalize(view, MEAN[: shape[2]], STD[: shape[2]])
        torch.testing.assert_close(found, expected, atol=3e-4, rtol=0)


def test_steps_that_are_off_draw_nothing():
    used, expected = seeded(), seeded()
    augmenter_for(3)(random_images(5, SHAPES[0]), used)
    torch.rand(5, 33, generator=expected)  # as in the first release, whose runs must resume
    assert torch.equal(used.get_state(), expected.get_state())


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_clean_images_are_views_with_everything_switched_off(shape):
    nothing = AugmentSettings(
        crop=False, flip_probability=0, jitter_probability=0, grayscale_probability=0
    )
    images, channels = random_images(5, shape), shape[2]
    augmenter = augmenter_for(channels, nothing)
    expected = reference.normalize(
        images.permute(0, 3, 1, 2) / 255, MEAN[:channels], STD[:channels]
    )
    for result in augmenter.clean(images), augmenter(images, seeded()):
        torch.testing.assert_close(result, expected)
        assert result.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("shape", SHAPES[:2], ids=str)
def test_only_the_generator_decides(shape):
    images, augmenter = (
        random_images(20, shape),
        augmenter_for(shape[2], AugmentSettings(**OPTIONAL)),
    )
    global_state = torch.get_rng_state()
    views = augmenter(images, seeded())
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(augmenter(images, seeded()), views)
    assert not torch.equal(augmenter(images, seeded(2)), views)
    assert torch.equal(torch.get_rng_state(), global_state)
    assert torch.equal(images, random_images(20, shape))


@pytest.mark.parametrize("shape", SHAPES[:2], ids=str)
def test_a_view_does_not_depend_on_the_other_images(shape):
    images, augmenter = (
        random_images(20, shape),
        augmenter_for(shape[2], AugmentSettings(**OPTIONAL)),
    )
    others_changed = images.clone()
    others_changed[1::2] = 255
    assert torch.equal(augmenter(images, seeded())[::2], augmenter(others_changed, seeded())[::2])


@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize("channels", [1, 3])
def test_tiny_batches(count, channels):
    views = augmenter_for(channels, AugmentSettings(**OPTIONAL))(
        random_images(count, (4, 6, channels)), seeded()
    )
    assert views.shape == (count, channels, 4, 6)


@pytest.mark.parametrize("crop", [True, False])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_host_never_reads_from_an_accelerator(channels, crop):
    """Fake tensors hold no values, and refuse to mix devices."""
    device = torch.device("meta")
    with FakeTensorMode(allow_non_fake_inputs=True):
        augmenter = augmenter_for(channels, AugmentSettings(crop=crop, **OPTIONAL), device)
        images = torch.empty(7, 8, 12, channels, dtype=torch.uint8, device=device)
        for result in augmenter(images, None), augmenter.clean(images):
            assert (result.device, result.shape) == (device, (7, channels, 8, 12))


def test_accelerators_compute_the_same_views(monkeypatch):
    images, augmenter = random_images(300, SHAPES[0]), augmenter_for(3)
    expected = augmenter(images, seeded())
    monkeypatch.setattr(transforms, "_change_chosen", transforms._change_all_then_pick)
    monkeypatch.setattr(transforms, "_transpose", lambda matrices: matrices.mT.contiguous())
    torch.testing.assert_close(augmenter(images, seeded()), expected)


@pytest.mark.parametrize(
    "images",
    [torch.zeros(2, 8, 8, 3), torch.zeros(2, 3, 8, 8).byte(), torch.zeros(8, 8, 3).byte()],
    ids=["float", "channels first", "no batch"],
)
def test_other_images_are_refused(images):
    with pytest.raises(InputError, match="must be uint8"):
        augmenter_for(3)(images, seeded())
    with pytest.raises(InputError, match="must be uint8"):
        augmenter_for(3).clean(images)


@pytest.mark.parametrize(("mean", "std"), [([0], [0]), ([0, 0], [1, 1]), ([0, 0, 0], [1])])
def test_impossible_normalisation_is_refused(mean, std):
    with pytest.raises(InputError, match="Cannot normalise"):
        Augmenter(DEFAULT, mean, std, CPU)


def test_slow_imports_are_avoided():
    code = """
import sys, pacssl.augment.augmentation
assert "torch" not in sys.modules
import pacssl.augment.augmenter
assert "torchvision" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
