import numpy as np
import pytest
import torch
from core_support import seeded

from pacssl.augment.augmenter import check_independent_views
from pacssl.augment.finetune_steps import Erasing, Shift

IMAGE = torch.rand(3, 10, 20, generator=seeded())


def views_of(step, count=400):
    generator = seeded(1)

    def random(*shape):
        return torch.rand(count, *shape, generator=generator)

    return step.apply(IMAGE.repeat(count, 1, 1, 1), random)


def test_shifts_are_all_the_windows_of_the_reflected_image_and_no_others():
    padded = np.pad(IMAGE.numpy(), [(0, 0), (1, 1), (2, 2)], "reflect")
    windows = {padded[:, y : y + 10, x : x + 20].tobytes() for y in range(3) for x in range(5)}
    assert {view.numpy().tobytes() for view in views_of(Shift(most=0.1))} == windows


def test_erasing_paints_one_box_of_at_most_its_size_in_the_mean_colour():
    sizes = set()
    for view in views_of(Erasing(side=0.4)):
        changed = (view != IMAGE).any(0)
        height, width = int(changed.any(1).sum()), int(changed.any(0).sum())
        assert changed.sum() == height * width
        assert torch.allclose(view[:, changed].T, IMAGE.mean((1, 2)))
        sizes.add((height, width))
    assert (min(sizes), max(sizes)) == ((2, 4), (4, 8))  # in a corner, and wholly inside


@pytest.mark.parametrize("step", [Shift(most=0), Erasing(side=0)])
def test_a_step_of_no_strength_changes_nothing(step):
    assert (views_of(step) == IMAGE).all()


@pytest.mark.parametrize("step", [Shift(most=0.5), Erasing(side=0.5)])
def test_each_view_depends_on_its_own_image_alone(step):
    check_independent_views(step, "step", (1, 2, 7))
