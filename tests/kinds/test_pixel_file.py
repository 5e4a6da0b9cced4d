"""Large images are decoded once, on many cores, and reach a model as they otherwise would."""

import io
import os
import shutil
import tempfile
import threading
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
import transformers
from datasets import Dataset, Features, Image
from timm.data import create_transform, resolve_model_data_config

from hard_bench.catalog import TASKS
from hard_bench.kinds import image_examples
from hard_bench.kinds.image_examples import PixelFile
from hard_bench.kinds.images import encode
from hard_bench.models.loading import load_classifier

PIXELS = np.random.default_rng(0).integers(256, size=(40, 3, 5, 4), dtype=np.uint8)
ROW_BYTES = PIXELS[0].nbytes
BATCHES = [np.array(rows) for rows in ([3, 1], [1, 0, 2, 2], [2, 3, 0, 1])]


@pytest.fixture(scope="module")
def photos():
    rng, shapes = np.random.default_rng(0), [(50, 70, 3), (90, 41, 3), (9, 12, 3), (40, 40)]
    cells = [encode(rng.integers(256, size=shape, dtype=np.uint8)) for shape in shapes]
    return Dataset.from_dict({"image": cells}, Features({"image": Image()}))


@pytest.fixture
def decoded(monkeypatch):
    """The rows decoded so far."""
    rows, decode = [], image_examples.decode
    monkeypatch.setattr(
        image_examples, "decode", lambda cell, row: rows.append(row) or decode(cell, row)
    )
    return rows


@pytest.fixture(autouse=True)
def no_other_files(monkeypatch):
    monkeypatch.setattr(image_examples, "_IN_USE", type(image_examples._IN_USE)())


def assert_prepared_as(encoded, photos, transform):
    for rows in BATCHES:
        expected = torch.stack(
            [transform(photos[int(row)]["image"].convert("RGB")) for row in rows]
        )
        found = encoded.batch(rows)["pixel_values"]
        assert torch.equal(found, expected) and found.is_contiguous()
        # As CutMix may.
        found.zero_()


def test_a_timm_model_gets_timms_own_pixels_from_one_decoding(photos, decoded):
    classifier = load_classifier("test_resnet", TASKS["imagenet"], 0, pretrained=False)
    encoded = classifier.encode(photos)
    decoded.clear()
    transform = create_transform(**resolve_model_data_config(classifier.network))
    assert_prepared_as(encoded, photos, transform)
    assert sorted(decoded) == [0, 1, 2, 3]


def test_our_networks_get_the_same_pixels_from_a_file_as_from_memory(photos, decoded, monkeypatch):
    form = TASKS["imagenet"].image
    in_memory = image_examples.formatted_images(photos, "image", form)
    monkeypatch.setattr(image_examples, "MOST_DECODED_BYTES", 0)
    in_a_file = image_examples.formatted_images(photos, "image", form)
    decoded.clear()
    for rows in BATCHES:
        assert torch.equal(in_a_file.pixel_values(rows), in_memory.pixel_values(rows))
    assert sorted(decoded) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("name", "options", "is_kept"),
    [
        ("ViT", {"size": {"height": 32, "width": 24}}, True),
        ("CLIP", {"size": {"shortest_edge": 32}, "crop_size": 32}, True),
        ("ConvNext", {"size": {"shortest_edge": 32}}, True),
        # It swaps red and blue, and in two steps would swap them back.
        ("MobileViT", {"size": {"shortest_edge": 40}, "crop_size": 32}, False),
    ],
)
def test_a_transformers_model_gets_its_processors_pixels(photos, decoded, name, options, is_kept):
    processor = getattr(transformers, f"{name}ImageProcessor")(**options)
    encoded = image_examples.processed_images(photos, "image", processor)
    decoded.clear()
    assert_prepared_as(
        encoded, photos, lambda image: processor(image, return_tensors="pt")["pixel_values"][0]
    )
    assert len(decoded) == (4 if is_kept else sum(map(len, BATCHES)))


def test_images_are_decoded_on_the_processs_share_of_the_cores(photos, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(24), raising=False)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 64)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    threads, together = set(), threading.Barrier(1)

    def transform(image):
        threads.add(threading.get_ident())
        together.wait(60)
        return torch.zeros(3, 8, 8)

    encoded = image_examples.transformed_images(photos, "image", transform)
    threads, together = set(), threading.Barrier(12)
    encoded.batch(np.arange(24) % 4)
    assert len(threads) == 12


def decoded_again():
    """A file that has been through three shuffled epochs, and how many rows its last decoded."""
    rng, asked = np.random.default_rng(1), []
    file = PixelFile(40, PIXELS.shape[1:], lambda rows: asked.extend(rows) or PIXELS[rows])
    for _ in range(3):
        asked.clear()
        for rows in rng.permutation(40).reshape(-1, 4):
            np.testing.assert_array_equal(file.take(rows), PIXELS[rows])
    return file, len(asked)


def test_all_files_of_all_processes_share_one_limit(monkeypatch):
    monkeypatch.setattr(image_examples, "MOST_FILE_BYTES", 2 * 50 * ROW_BYTES)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    first, again = decoded_again()
    assert again == 0
    assert decoded_again()[1] == 32
    del first
    assert decoded_again()[1] == 0


def test_half_of_the_free_disk_stays_free(monkeypatch):
    def usage(folder):
        return SimpleNamespace(
            free=40 * ROW_BYTES - sum(file.size for file in image_examples._IN_USE)
        )

    monkeypatch.setattr(shutil, "disk_usage", usage)
    assert decoded_again()[1] == 20


@pytest.mark.parametrize("fails", [False, True])
def test_a_disk_that_fills_up_only_costs_time(monkeypatch, fails):
    class Filling(io.FileIO):
        def write(self, data):
            room = 10 * ROW_BYTES - self.tell()
            if fails and data.nbytes > room:
                raise OSError(28, "No space left on device")
            return super().write(bytes(data)[:room])

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Filling("pixels", "w+"))
    assert decoded_again()[1] == 32


@pytest.mark.skipif(os.name != "posix", reason="Windows lists the file until it is closed")
def test_the_file_has_no_name_and_is_closed_with_its_rows(monkeypatch, tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    file, _ = decoded_again()
    handle = file._file
    assert os.fstat(handle.fileno()).st_size == PIXELS.nbytes and not list(folder.iterdir())
    del file
    assert handle.closed
