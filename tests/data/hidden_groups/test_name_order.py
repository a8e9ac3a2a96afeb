"""Frames that are only numbered are refused, with blocks that keep nearly every clip whole."""

import re
import shlex

import numpy as np
import pytest

from pacssl import certify_predictions
from pacssl.adapters.embeddings import SplitEmbeddings, certify_embeddings
from pacssl.config.data_settings import DataSettings
from pacssl.data.groups import assign_groups, assign_units, capture_groups
from pacssl.data.hidden_groups.name_order import Series
from pacssl.data.hidden_groups.search import describe_hidden_groups
from pacssl.data.image_table import ImageTable
from pacssl.data.pipeline import split_table
from pacssl.data.splits import assign_splits
from pacssl.utils.arrays import digests_of
from pacssl.utils.errors import InputError

COUNT = 3000
ROW = np.arange(COUNT)
NUMBERED = [f"{row}.png" for row in ROW]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def clips_of(rng, shortest=4, longest=12):
    return np.repeat(ROW, rng.integers(shortest, longest + 1, size=COUNT))[:COUNT]


def frames(rng, clips, alike=0.7):
    """Looks that correlate by `alike` within a clip."""
    scenes, noise = rng.normal(size=(2, COUNT, 20))
    return np.sqrt(alike) * scenes[clips] + np.sqrt(1 - alike) * noise


def table_of(names, labels, looks, settings=None, **more):
    table = ImageTable(
        names=names,
        labels=labels,
        looks=looks,
        digests=digests_of(map(str, ROW)),
        originals=ROW,
        given_splits=np.zeros(COUNT, int),
        **{"names_are_paths": True} | more,
    )
    return assign_units(assign_groups(table, settings) if settings else table)


def pattern_in(message):
    return shlex.split(re.search(r"pass --group-pattern (.*) \(in a config", message)[1])[0]


@pytest.mark.parametrize(
    "form",
    [
        "{label}/{row}.png",
        "{label}/frame_{count:05}.jpg",
        "cam2 ({row}).jp2",
        "{label}\\f{row:04}",
        "v_{row:06}_jpg.rf.{hash}.jpg",
        "{hash}-frame{row}.png",
        "2024-05-03_{hour:02}-{minute:02}-{second:02}.png",
        "frames.npz:images[{row}]",
    ],
)
def test_the_advised_blocks_keep_the_clips_in_one_split(rng, form):
    clips = clips_of(rng)
    labels, looks = rng.integers(3, size=COUNT)[clips], frames(rng, clips)
    times = {"hour": ROW // 3600, "minute": ROW // 60 % 60, "second": ROW % 60}
    names = [
        form.format(
            row=row + 1,
            label=labels[row],
            count=np.sum(labels[:row] == labels[row]),
            hash=rng.bytes(8).hex(),
            **{unit: values[row] for unit, values in times.items()},
        )
        for row in ROW
    ]
    mixed = rng.permutation(COUNT)
    names, clips, labels, looks = (
        np.array(names)[mixed].tolist(),
        *(x[mixed] for x in (clips, labels, looks)),
    )
    message = describe_hidden_groups(table_of(names, labels, looks), None)
    settings = DataSettings(name="own", purpose="frozen", group_pattern=pattern_in(message))
    table = split_table(table_of(names, labels, looks), settings)
    assert sum(table.unit_counts.values()) >= 12
    # A classifier that remembers the prior's clips gets only these right.
    assert np.isin(clips[table.rows_of("certificate")], clips[table.rows_of("prior")]).mean() < 0.08


@pytest.mark.parametrize("lengths", [(2, 4), (20, 40)])
def test_the_advised_blocks_give_a_bound_that_holds(rng, lengths):
    """The classifier knows the prior split's clips by heart, and errs on 60% of all others."""
    clips = clips_of(rng, *lengths)
    labels, looks = rng.integers(3, size=COUNT)[clips], frames(rng, clips)
    pattern = pattern_in(describe_hidden_groups(table_of(NUMBERED, labels, looks), None))
    settings = DataSettings(name="own", purpose="frozen", group_pattern=pattern, independent=True)
    table, bounds = table_of(NUMBERED, labels, looks, settings), []
    for seed in range(50):
        split = assign_splits(table, settings.model_copy(update={"split_seed": seed}))
        if split.unit_counts["certificate"] >= 2:
            prior, rows = split.rows_of("prior"), split.rows_of("certificate")
            wrong = (rng.random(COUNT) < 0.6)[clips[rows]] & ~np.isin(clips[rows], clips[prior])
            predicted, groups = (labels[rows] + wrong) % 3, split.ordered_units[len(prior) :]
            issued = certify_predictions(labels[rows], predicted, groups=groups, independent=True)
            bounds.append(issued["holdout.top1_error"].bound)
    assert len(bounds) >= 45 and np.mean(np.array(bounds) < 0.6) <= 0.04


def test_a_capture_makes_blocks_of_a_number():
    names = ["a0.png", "a029.png", "a30.png", "b30.png", "59.png", "30.png", "x.png"]
    groups = capture_groups(names, r"([a-z]*)(?P<per30>\d+)")
    assert [groups.index(group) for group in groups] == [0, 0, 2, 3, 4, 4, 6] and not groups[6]


def test_the_message_shows_two_frames_of_one_clip(rng):
    clips = clips_of(rng)
    message = describe_hidden_groups(table_of(NUMBERED, clips % 3, frames(rng, clips)), None)
    first, second = map(int, re.search(r"(\d+).png and (\d+).png follow", message).groups())
    assert second == first + 1 and clips[first] == clips[second]


def test_blocks_that_are_shorter_than_the_clips_are_refused(rng):
    clips = clips_of(rng, 40, 60)
    settings = DataSettings(name="own", group_pattern=r"^(\d*)\d(\.png)")
    rows = table_of(NUMBERED, clips % 3, frames(rng, clips), settings)
    assert "follow each other" in describe_hidden_groups(rows, settings.grouped_by)


def test_a_few_long_clips_get_no_pattern(rng):
    clips = ROW // 430
    message = describe_hidden_groups(table_of(NUMBERED, clips % 2, frames(rng, clips, 0.9)), None)
    assert "a new column" in message and "--group" not in message


def test_clips_show_among_independent_photos(rng):
    clips = np.where(ROW < COUNT / 5, ROW // 25, ROW)
    assert describe_hidden_groups(
        table_of(NUMBERED, ROW * 3 // COUNT, frames(rng, clips, 0.85)), None
    )


def test_a_faint_similarity_counts_only_if_the_labels_come_in_runs(rng):
    """As with handwriting, where each writer in turn writes every digit."""
    writers = clips_of(rng, 30, 60)
    looks = frames(rng, writers, 0.35)
    assert not describe_hidden_groups(table_of(NUMBERED, rng.integers(3, size=COUNT), looks), None)
    assert describe_hidden_groups(
        table_of(NUMBERED, rng.integers(3, size=COUNT)[writers], looks), None
    )


def test_errors_in_runs_show_only_in_the_order_of_real_names(rng):
    clips = clips_of(rng)
    labels, wrong = rng.integers(3, size=COUNT)[clips], (rng.random(COUNT) < 0.1)[clips]
    table = {
        "looks": wrong[:, None] * 1.0,
        "look_kind": "errors",
        "predicted": (labels + wrong) % 3,
    }
    assert "share their errors" in describe_hidden_groups(table_of(NUMBERED, labels, **table), None)
    assert not describe_hidden_groups(
        table_of(NUMBERED, labels, names_are_paths=False, **table), None
    )


def test_two_rare_errors_in_a_row_are_no_evidence():
    wrong, labels = np.isin(ROW, (700, 701, 2000)), np.zeros(COUNT, int)
    assert not describe_hidden_groups(
        table_of(NUMBERED, labels, 1.0 * wrong[:, None], predicted=wrong * 1), None
    )


def test_the_statistic_is_standard_normal_although_the_classes_vary_differently(rng):
    cells = np.repeat(np.arange(4), 100)
    scales = np.where(np.arange(8) // 2 == cells[:, None], 1, 0.05)
    products = (
        Series(ROW[:400], scales * rng.normal(size=(400, 8)), cells).lag_products(1)
        for _ in range(1000)
    )
    statistics = [p.sum() / np.linalg.norm(p) for p in products]
    assert abs(np.mean(statistics)) < 0.1 and np.std(statistics) == pytest.approx(1, abs=0.07)


def test_embeddings_of_frames_are_refused_until_they_are_grouped(rng):
    clips = clips_of(rng)
    arrays = {"clean": frames(rng, clips) @ rng.normal(size=(20, 100)), "labels": clips % 3}
    with pytest.raises(InputError, match="follow each other") as refusal:
        SplitEmbeddings(arrays, DataSettings(name="rows"))
    settings = DataSettings(name="rows", group_pattern=pattern_in(str(refusal.value)))
    rows = SplitEmbeddings(arrays, settings)
    assert rows.held_out.whole_groups and len(rows.held_out.units) < 30
    certifying, prior = np.split(clips[rows.order][::-1], [len(rows.held_out.labels)])
    assert np.isin(certifying, prior).mean() < 0.08


def test_views_may_be_sorted_by_class_but_not_by_clip(rng):
    def certified(clips, alike, **stated):
        a, b = frames(rng, clips, alike) + 0.1 * rng.normal(size=(2, COUNT, 20))
        return certify_embeddings(a, b, **stated).statistics["about"]["population"]["independent"]

    assert not certified(ROW // 300, 0.9)
    with pytest.raises(InputError, match="follow each other"):
        certified(ROW // 10, 0.6)
    assert certified(ROW // 10, 0.6, independent=True)
