"""A unit's split follows from the unit and the seed, and from nothing else."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from pacssl.config.data_settings import DataSettings
from pacssl.data.image_table import SPLITS, ImageTable
from pacssl.data.pipeline import split_table
from pacssl.data.random_order import uniform_draws
from pacssl.utils.arrays import digests_of

KEYS = digests_of(map(str, range(2000)))


def splits(digests, groups=None, labels=(), **given):
    """Return the set of rows in each split."""
    names = [f"row {row}" for row in range(len(digests))]
    table = ImageTable(names=names, digests=digests, groups=groups, labels=np.array(labels, int))
    if given.get("group") and not groups:
        table = replace(table, groups=names)
    table = split_table(table, DataSettings(name="own", **given))
    return [set(table.rows_of(split)) for split in SPLITS]


def test_draws_are_uniform_and_each_seed_has_its_own():
    first, second = uniform_draws(KEYS, 0), uniform_draws(KEYS, 1)
    assert stats.kstest(first, "uniform").pvalue > 0.001
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.08


def test_the_draws_of_this_release_never_change():
    """Other draws would let the next release certify on what this one's priors have seen."""
    assert uniform_draws(digests_of(["patient 7"]), 0).tolist() == [0.8565568430134981]


@pytest.mark.parametrize(
    ("given", "shares"),
    [
        ({}, [0.54, 0.36, 0.1]),
        ({"group": "any"}, [0.45, 0.45, 0.1]),
        ({"purpose": "frozen"}, [0.5, 0.5, 0]),
        ({"purpose": "certify"}, [0.1, 0.9, 0]),
        ({"prior_fraction": 0.8, "test_fraction": 0}, [0.8, 0.2, 0]),
    ],
)
def test_the_shares_hold_whatever_the_size_of_the_data(given, shares):
    many, few = splits(KEYS, **given), splits(KEYS[:50], **given)
    assert [len(split) / 2000 for split in many] == pytest.approx(shares, abs=0.035)
    assert few == [split & set(range(50)) for split in many]


def test_the_split_of_a_group_ignores_its_size_and_its_images():
    def of_groups(sizes):
        groups = np.arange(60).repeat(sizes)
        found = splits(KEYS[-len(groups) :], list(map(str, groups)), group="any")
        return [set(groups[list(split)]) for split in found]

    assert of_groups(1) == of_groups(np.arange(1, 61))


def test_kept_copies_are_separate_draws():
    same = np.zeros(400, np.uint64)
    many, few = splits(same, copies="keep"), splits(same[:100], copies="keep")
    assert [len(split) / 400 for split in many] == pytest.approx([0.54, 0.36, 0.1], abs=0.08)
    assert few == [split & set(range(100)) for split in many]


def test_a_limit_moves_no_unit_to_another_split():
    whole, limited = splits(KEYS), splits(KEYS, limit=100)
    assert list(map(len, limited)) == [60, 40, 100]
    assert all(map(set.issubset, limited, whole))
    assert list(map(len, splits(KEYS, limit=100, purpose="certify"))) == [100, 100, 0]


@pytest.mark.parametrize(
    "later", [{}, {"purpose": "frozen"}, {"limit": 50}, {"prior_fraction": 0.9}]
)
def test_rehearsed_images_never_certify(later):
    rehearsal = splits(KEYS[:500], rehearsal=True)
    _, certificate, test = splits(KEYS, **later)
    assert all(rehearsal) and not set.union(*rehearsal) & (certificate | test)


def test_an_imbalance_thins_each_class_in_every_split():
    labels = np.arange(2000) % 3
    whole, thinned = splits(KEYS, labels=labels), splits(KEYS, labels=labels, imbalance=9)
    kept = np.bincount(labels[list(set.union(*thinned))]) / np.bincount(labels)
    assert kept == pytest.approx([1, 1 / 3, 1 / 9], abs=0.05)
    assert all(map(set.issubset, thinned, whole))


@pytest.mark.parametrize("flags", [(), ("--copies", "keep"), ("--group-pattern", r"p\d+")])
def test_new_relabelled_and_renamed_photos_move_no_other(root, save, inspect, flags):
    for row in range(40):
        save(f"{'ab'[row % 2]}/p{row // 2}_{row}.png")
    before = inspect(*flags)["roles"]
    moves = {"a/p0_0.png": "b/p0_0.png", "b/p1_3.png": "b/p1_other.png"}
    for old, new in moves.items():
        (root / old).rename(root / new)
    for row in range(40, 60):
        save(f"c/p{row // 2}_{row}.png")
    after = inspect(*flags)["roles"]
    assert {name: after[moves.get(name, name)] for name in before} == before


def test_a_models_folder_may_have_been_tuned_on_the_images(root, save, inspect):
    flags = "--encoder", str(root.parent)
    for row in range(30):
        save(f"train/{'ab'[row % 2]}/{row}.png")
    assert "`--unseen`" in inspect(*flags)["warnings"][0]
    assert not inspect(*flags, "--unseen")["warnings"]
    for row in range(10):
        save(f"val/{'ab'[row % 2]}/{row}.png")
    assert "`--unseen`" in inspect(*flags)["warnings"][0]
    (root / "val").rename(root / "test")
    shown = inspect(*flags)
    certifying = {name[:4] for name, role in shown["roles"].items() if role == "certificate"}
    assert certifying == {"test"} and not shown["warnings"]
