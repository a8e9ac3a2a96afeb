import numpy as np
import pytest
import torch
from pydantic import ValidationError
from scipy import stats
from torchvision.transforms import ColorJitter, RandomResizedCrop

from pacssl.augment.augmentation import AugmentSettings
from pacssl.augment.transforms import draw_parameters

LEVEL = 1e-4


def draw(count, size=(32, 32), generator=None, **settings):
    generator = generator or torch.Generator().manual_seed(0)
    return draw_parameters(AugmentSettings(**settings), count, size, torch.device("cpu"), generator)


def from_torchvision(count, function, *arguments):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(1)
        return [function(*arguments) for _ in range(count)]


def box_statistics(boxes):
    top, left, height, width = np.asarray(boxes, dtype=float).T
    return top, left, height, width, height * width, height / width, top + height, left + width


@pytest.mark.parametrize(
    ("size", "area"),
    [((32, 32), 0.08), ((8, 40), 0.08), ((41, 9), 0.08), ((6, 6), 0.9), ((3, 2), 0.01)],
    ids=["square", "wide", "tall", "often too large", "often empty"],
)
def test_boxes_follow_torchvision(size, area):
    arguments = torch.empty(1, *size), (area, 1), (3 / 4, 4 / 3)
    expected = from_torchvision(2500, RandomResizedCrop.get_params, *arguments)
    boxes = draw(20_000, size, min_crop_area=area).box
    for ours, theirs in zip(box_statistics(boxes.numpy()), box_statistics(expected), strict=True):
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > LEVEL
    assert boxes[:, :2].min() >= 0 and boxes[:, 2:].min() >= 1
    assert (boxes[:, :2] + boxes[:, 2:] <= torch.tensor(size)).all()


@pytest.mark.parametrize("size", [(5, 100), (101, 7)])
def test_when_no_box_fits_the_central_one_is_torchvisions(size):
    [expected] = from_torchvision(
        1, RandomResizedCrop.get_params, torch.empty(1, *size), (0.9, 1), (3 / 4, 4 / 3)
    )
    assert draw(50, size, min_crop_area=0.9).box.tolist() == [list(expected)] * 50


def test_jitter_follows_torchvision():
    strengths = {"brightness": 1.5, "contrast": 0.4, "saturation": 0.7, "hue": 0.1}
    jitter = ColorJitter(**strengths)
    ranges = [getattr(jitter, name) for name in strengths]
    expected = np.array([row[1:] for row in from_torchvision(2500, jitter.get_params, *ranges)])
    amounts = draw(20_000, jitter_probability=1, **strengths).jitter.numpy()
    assert stats.ks_2samp(amounts, expected, method="asymp").pvalue.min() > LEVEL


def test_one_batch_holds_all_orders_equally_often():
    orders, counts = draw(20_000).order.unique(dim=0, return_counts=True)
    assert orders.sort().values.tolist() == [[0, 1, 2, 3]] * 24
    assert stats.chisquare(counts.numpy()).pvalue > LEVEL


def test_yes_or_no_choices_have_their_probabilities():
    drawn = draw(20_000)
    jittered = (drawn.jitter != torch.tensor([1, 1, 1, 0])).any(dim=1)
    for chosen, probability in (drawn.flip, 0.5), (jittered, 0.8), (drawn.grayscale, 0.2):
        assert stats.binomtest(int(chosen.sum()), len(chosen), probability).pvalue > LEVEL


def test_nothing_is_shared_between_images_or_between_choices():
    generator = torch.Generator().manual_seed(0)
    rows = []
    for _ in range(1000):
        box, flip, jitter, order, grayscale = draw(3, generator=generator)
        area = box[:, 2] * box[:, 3]
        rows.append(torch.column_stack([area, flip, jitter, order[:, 0], grayscale]).flatten())
    correlations = torch.stack(rows).T.corrcoef().fill_diagonal_(0)
    assert correlations.abs().max() < 4.5 / len(rows) ** 0.5


@pytest.mark.parametrize(
    "bad", [{"min_crop_area": 0}, {"hue": 0.6}, {"flip_probability": 1.1}, {"contrast": -1}]
)
def test_impossible_settings_are_refused(bad):
    with pytest.raises(ValidationError):
        AugmentSettings(**bad)
