"""What a certificate rests on: disjoint splits that no pixel or label has influenced."""

import shutil
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from pacssl.utils.errors import InputError


def contents(split):
    return [image.tobytes() for image in split.images]


@pytest.fixture
def images(root, noise):
    """100 images, sorted by class."""
    images = noise(100, 8, 8, 3)
    np.savez(root / "data.npz", images=images, labels=np.arange(100) // 50)
    return images


def test_splits_hold_each_image_once_with_its_label(images, prepared):
    data = prepared()
    assert data.manifest.provenance == {"stage": "data"}
    stored = dict(zip(contents(data.everything), data.everything.labels, strict=True))
    assert stored == {image.tobytes(): row // 50 for row, image in enumerate(images)}
    assert all(set(split.labels) == {0, 1} for split in (data.certificate, data.test))
    assert data.manifest.mean == pytest.approx((data.prior.images / 255).mean((0, 1, 2)))
    assert data.manifest.std == pytest.approx((data.prior.images / 255).std((0, 1, 2)))


def test_the_seed_alone_decides_the_order(images, prepared):
    first, again, other = prepared(), prepared(), prepared(split_seed=1)
    assert first.manifest == again.manifest
    assert first.manifest.checksum != other.manifest.checksum
    assert set(contents(first.prior)) != set(contents(other.prior))


def test_no_label_moves_an_image_and_the_classes_are_the_prior_splits(root, images, prepared):
    before = prepared()
    certifies = np.array([image.tobytes() in contents(before.certificate) for image in images])
    labels = np.where(certifies, np.arange(100) % 2, 1 + np.arange(100) % 2)
    np.savez(root / "data.npz", images=images, labels=np.array(["ant", "bee", "cat"])[labels])
    after = prepared()
    assert all(
        after.manifest.pixels[key] == before.manifest.pixels[key] for key in ("prior", "train")
    )
    assert after.manifest.checksum != before.manifest.checksum
    assert (after.classes, after.manifest.other_classes) == (["bee", "cat"], ["ant"])
    stored = dict(zip(contents(after.everything), after.everything.labels, strict=True))
    assert [stored[image.tobytes()] for image in images] == ((labels - 1) % 3).tolist()


def test_certifying_images_have_no_say_in_how_images_are_stored(save, prepared, noise):
    for row in range(20):
        save(f"train/{row}.png", noise(12, 12))
        save(f"test/{row}.png", noise(20, 90, 3))
    save("test/last.png", noise(20, 90, 3))
    data = prepared(purpose="certify")
    assert data.manifest.shape == (12, 12, 1) and data.manifest.decoding.fit == "crop"
    assert len(set(contents(data.certificate))) == 21


def test_the_population_names_its_labels_and_what_was_left_out(save, prepared):
    for row in range(30):
        save(f"{('cat', 'dog', 'skip')[row % 3]}/{row}.png")
    population = prepared(exclude_labels=["skip"], unseen=True).manifest.population
    labels, left_out, stated = population.conditions()
    assert "class folders" in labels and "10 labelled skip" in left_out and "seen none" in stated


def test_a_named_set_is_cut_by_count_as_published(images, prepared):
    order = np.random.default_rng([0, 0]).permutation(100)
    whole = prepared(name="mnist")
    assert whole.manifest.sizes == {"prior": 72, "certificate": 18, "test": 10}
    assert contents(whole.train) == [image.tobytes() for image in images[order[:90]]]
    rehearsal, limited = prepared(name="mnist", rehearsal=True), prepared(name="mnist", limit=20)
    assert contents(rehearsal.everything) == contents(whole.prior)
    assert rehearsal.manifest.sizes == {"prior": 52, "certificate": 13, "test": 7}
    assert contents(limited.everything) == contents(whole.train[:20]) + contents(whole.test)


def test_a_given_test_split_is_kept_apart_and_shuffled(root, noise, prepared):
    test = noise(20, 8, 8, 1)
    np.savez(root / "data.npz", x_train=noise(20, 8, 8), x_test=test)
    stored, given = contents(prepared().test), [image.tobytes() for image in test]
    assert stored != given and sorted(stored) == sorted(given)


def test_a_benchmark_drops_exact_copies_whatever_their_format(save, prepared):
    train = [save(f"train/{'ab'[row % 2]}/{row}.png") for row in range(10)]
    for row in range(3):
        save(f"test/a/{row}.png")
    save("train/b/copy.bmp", train[0])
    save("test/b/leak.tiff", train[1])
    save("train/b/mirrored.png", train[2][:, ::-1])
    data = prepared(name="mnist")
    assert len(set(contents(data.everything))) == len(data.everything) == 14
    assert (data.manifest.population.unit, data.manifest.population.copies) == ("first", 2)
    assert data.manifest.units == data.manifest.sizes
    copies, leaks, conflicts = data.manifest.notes
    assert "two splits: 2 " in copies
    assert "test/b/leak.tiff = train/b/1.png" in leaks
    assert "train/b/copy.bmp = train/a/0.png" in conflicts


@pytest.mark.parametrize("threads", ["1", "3"])
def test_unreadable_images_are_all_listed(root, save, prepared, noise, monkeypatch, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    good = {save(f"{row}.png").tobytes() for row in range(60)}
    (root / "empty.jpg").touch()
    (root / "1 cut.png").write_bytes((root / "0.png").read_bytes()[:120])
    (root / "link.png").symlink_to("nowhere")
    names = r"(?s)1 cut\.png.*empty\.jpg.*link\.png"
    with pytest.raises(InputError, match=names + ".*skip_unreadable"):
        prepared()
    assert not any((root.parent / "prepared").iterdir())
    data = prepared(skip_unreadable=True)
    assert set(contents(data.everything)) == good
    assert "3 unreadable images" in data.manifest.notes[0]
    assert data.manifest.population.left_out == {"unreadable": 3}


def test_too_little_data_is_refused(root, images, noise, prepared):
    with pytest.raises(InputError, match="Raise `limit`"):
        prepared(limit=3)
    np.savez(root / "data.npz", images=noise(3, 8, 8))
    with pytest.raises(InputError, match=r"Too little data.*Add distinct images"):
        prepared()


def test_without_a_prior_split_no_image_sets_the_normalisation(images, prepared):
    data = prepared(prior_fraction=0, test_fraction=0)
    assert len(data.certificate) == 100 and data.manifest.mean == [0.5] * 3


def test_a_constant_channel_can_be_normalised(root, noise, prepared):
    np.savez(root / "data.npz", images=noise(20, 8, 8, 3) * np.uint8([1, 1, 0]))
    assert prepared().manifest.std[2] == pytest.approx(1 / 255)


def test_a_full_disk_is_refused_before_decoding(images, prepared, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(InputError, match="smaller `size`"):
        prepared()


def test_pixels_are_streamed(root, noise, prepared):
    images = noise(200, 192, 192, 3)
    np.savez(root / "data.npz", images=images)
    tracemalloc.start()
    data = prepared(size=192, copies="keep")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.nbytes / 8
    assert isinstance(data.prior.images, np.memmap)
