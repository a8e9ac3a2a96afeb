"""What a certificate rests on: disjoint splits that no pixel or label has influenced."""

import shutil
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from pacssl.data.splits import images_needed, split_sizes
from pacssl.errors import InputError
from pacssl.population import Population
from pacssl.settings.data import DataSettings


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
    assert data.manifest["sizes"] == {"prior": 72, "certificate": 18, "test": 10}
    assert data.manifest.provenance == {"stage": "data"}
    stored = dict(zip(contents(data.everything), data.everything.labels, strict=True))
    assert stored == {image.tobytes(): row // 50 for row, image in enumerate(images)}
    assert all(set(split.labels) == {0, 1} for split in (data.certificate, data.test))
    assert data.manifest["mean"] == pytest.approx((data.prior.images / 255).mean((0, 1, 2)))
    assert data.manifest["std"] == pytest.approx((data.prior.images / 255).std((0, 1, 2)))


def test_the_seed_alone_decides_the_order(images, prepared):
    first, again, other = prepared(), prepared(), prepared(split_seed=1)
    assert first.manifest == again.manifest
    assert first.manifest["checksum"] != other.manifest["checksum"]
    assert set(contents(first.prior)) != set(contents(other.prior))


def test_the_prior_split_ignores_the_certificate_split(root, images, prepared, noise):
    before = prepared()
    changed = np.array([image.tobytes() in contents(before.certificate) for image in images])
    images[changed] = noise(18, 8, 8, 3) // 2
    np.savez(root / "data.npz", images=images, labels=np.where(changed, 0, np.arange(100) // 50))
    after = prepared()
    assert contents(after.prior) == contents(before.prior)
    assert np.array_equal(after.prior.labels, before.prior.labels)
    assert all(after.manifest[key] == before.manifest[key] for key in ("mean", "std"))
    assert after.manifest["checksum"] != before.manifest["checksum"]


def test_a_rehearsal_touches_only_the_prior_split(images, prepared):
    real, rehearsal = prepared(), prepared(rehearsal=True)
    assert contents(rehearsal.everything) == contents(real.prior)
    assert rehearsal.manifest["sizes"] == {"prior": 52, "certificate": 13, "test": 7}


def test_a_limit_draws_from_every_class_and_keeps_the_test_split(images, prepared):
    whole, limited = prepared(), prepared(limit=20)
    assert limited.manifest["sizes"] == {"prior": 16, "certificate": 4, "test": 10}
    assert set(limited.train.labels) == {0, 1}
    assert contents(limited.test) == contents(whole.test)


def test_an_own_test_split_is_kept_apart_and_shuffled(root, noise, prepared):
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
    assert data.manifest.population == Population(unit="first", copies=2)
    assert data.manifest.units == data.manifest.sizes and not data.manifest.warnings
    copies, leaks, conflicts = data.manifest["notes"]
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
    assert "3 unreadable images" in data.manifest["notes"][0]


def test_too_little_data_names_the_exact_number_needed(root, noise, prepared):
    np.savez(root / "data.npz", images=noise(14, 8, 8).repeat(2, 0))
    with pytest.raises(InputError, match=r"at least 15 distinct images, and there are 14.*copies"):
        prepared()
    np.savez(root / "data.npz", images=noise(15, 8, 8))
    assert len(prepared().everything) == 15
    with pytest.raises(InputError, match="Raise `limit`"):
        prepared(limit=3)


def test_images_needed_is_the_least_that_fills_every_split():
    settings = DataSettings(name="own")
    needed = images_needed(250, settings, own_test=True)
    assert split_sizes(needed, 250, settings)["certificate"] == 250
    assert split_sizes(needed - 1, 250, settings)["certificate"] == 249


def test_a_constant_channel_can_be_normalised(root, noise, prepared):
    np.savez(root / "data.npz", images=noise(20, 8, 8, 3) * np.uint8([1, 1, 0]))
    assert prepared().manifest["std"][2] == pytest.approx(1 / 255)


def test_a_full_disk_is_refused_before_decoding(images, prepared, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(InputError, match="smaller `size`"):
        prepared()


def test_pixels_are_streamed(root, noise, prepared):
    images = noise(200, 192, 192, 3)
    np.savez(root / "data.npz", images=images)
    tracemalloc.start()
    data = prepared(size=192)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.nbytes / 8
    assert isinstance(data.prior.images, np.memmap)
