"""From a user's images to a task."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from datasets import ClassLabel, Dataset, Features
from datasets import Image as ImageFeature
from own_datasets import (
    found,
    image_bytes,
    imported,
    labelled,
    noise,
    write,
    write_csv,
    write_images,
)
from PIL import Image

from hard_bench import HardBenchError
from hard_bench.sources.files import table as limits
from hard_bench.sources.own import pictures

ORIENTATION, MAKE = 0x0112, 0x010F


def stored(data, file):
    rows = [row for table in data.tables.values() for row in table.to_pylist()]
    return next(row["image"]["bytes"] for row in rows if row["file"] == file)


def test_litter_and_split_folders_are_no_classes():
    folders = ["cat", "dog", "dog/more", ".ipynb_checkpoints", "__MACOSX/cat", "train", "test/cat"]
    root = write_images("pets", folders)
    for name in ("cat/._0.png", "cat/notes.txt", "logs/run.txt", ".DS_Store"):
        write(root / name, "x")
    write(root / "loose.png", image_bytes(noise(9)))
    (root / "cat/loop").symlink_to(root.absolute())
    data = imported(root)
    assert (data.task.labels, data.label_counts) == (("cat", "dog"), [4, 8])
    skipped = [place.split("/")[0] for place in found(data)["not_a_class"].places]
    assert skipped == ["logs", "test", "train"]
    assert found(data)["not_an_image"].places == ("cat/notes.txt",)
    assert found(data)["unlabelled"].places == ("loose.png",)


def test_a_label_is_its_folders_name():
    names = ("0", "1", "2", "10", "Crane", "crane")
    data = imported(write_images("a", [*names, "-1"]), drop_minus_one=True)
    assert data.task.labels == names
    assert all(file.split("/")[0] == label for file, label in labelled(data, "file"))
    assert (found(data)["alike_labels"].count, found(data)["unlabelled"].count) == (1, 5)


@pytest.mark.parametrize("arguments", [("a", None), ("a/train", "a/val")])
def test_a_class_without_a_test_folder_shifts_no_id(arguments):
    write_images("a", ["train/ant", "train/bee", "train/cow", "val/ant", "val/cow"])
    write("a/val/cow/copy.bmp", image_bytes(Image.open("a/train/cow/0.png"), "BMP"))
    data = imported(arguments[0], test=arguments[1])
    assert (data.task.labels, data.label_counts) == (("ant", "bee", "cow"), [5, 5, 4])
    assert data.tables["test"]["label"].to_pylist() == [0] * 5 + [2] * 6
    assert found(data)["test_copies"].count == 1


def test_splits_are_found_inside_a_wrapper_and_under_longer_names():
    classes = ("test_tube", "train_station")
    write_images("a/a", [f"{split}/{c}" for split in ("training_set", "seg test") for c in classes])
    data = imported("a")
    assert (data.task.labels, data.label_counts) == (classes, [5, 5])
    assert all(file.startswith("seg test/") for file, _ in labelled(data, "file", ["test"]))


def test_a_splits_plain_name_wins_and_two_longer_ones_are_a_question():
    splits = ("train", "train_small", "test_old", "val")
    root = write_images("a", [f"{split}/{c}" for split in splits for c in "xy"], each=2)
    write(root / "loose.png", image_bytes(noise(9)))
    data = imported(root)
    assert {file.split("/")[0] for file, _ in labelled(data, "file")} == {"train", "val"}
    assert found(data)["unlabelled"].places == ("loose.png",)
    (root / "train").rename(root / "train_large")
    with pytest.raises(HardBenchError, match=r"train_large, train_small\. Give the training"):
        imported(root)


def test_a_split_may_lie_in_a_folder_of_its_own_name():
    write_images("a", [f"{s}/{s}/{c}" for s in ("seg_train", "seg_test") for c in "xy"], each=2)
    data = imported("a")
    assert (data.task.labels, data.label_counts, len(data.tables["test"])) == (
        ("x", "y"),
        [2, 2],
        4,
    )


def test_a_class_that_two_systems_spelled_loses_no_image():
    root = write_images("a", ["caf\u00e9", "cafe\u0301", "tea"])
    assert len(labelled(imported(root), "file")) == len(list(root.glob("*/*")))


def test_a_list_of_files_and_class_folders_can_test_each_other():
    write_images("a", ["x", "y"], each=2)
    write_images("a/more", ["x", "y"], each=2, seed=1)
    rows = [[f"{c}/{i}.png", c] for c in "xy" for i in "01"]
    listed = write_csv("a/list.csv", rows, ("file", "label"))
    one, other = imported(listed, test="a/more"), imported("a/more", test=str(listed))
    assert "test_copies" not in found(one)
    assert labelled(one, "image", ["test"]) == labelled(other, "image", ["train"])
    assert labelled(one, "image", ["train"]) == labelled(other, "image", ["test"])


def test_every_kind_of_image_is_read_as_rgb_and_a_broken_one_is_named():
    root, red = write_images("a", ["x", "y"]), Image.new("RGB", (8, 8), (200, 30, 30))
    cases = {
        "cmyk.jpg": (image_bytes(red.convert("CMYK"), "JPEG"), (200, 30, 30)),
        "grey.png": (image_bytes(Image.new("L", (8, 8), 90)), (90, 90, 90)),
        "deep.png": (image_bytes(Image.new("I;16", (8, 8), 257 * 100)), (100, 100, 100)),
        "unit.tif": (image_bytes(Image.new("F", (8, 8), 0.4), "TIFF"), (102, 102, 102)),
        "float.tif": (image_bytes(Image.new("F", (8, 8), 80), "TIFF"), (80, 80, 80)),
        "whole.tif": (image_bytes(Image.new("I", (8, 8), 70), "TIFF"), (70, 70, 70)),
        "solid.png": (image_bytes(red.convert("RGBA")), (200, 30, 30)),
        "clear.png": (image_bytes(Image.new("RGBA", (8, 8))), (255, 255, 255)),
        "palette.gif": (image_bytes(red, "GIF"), (200, 30, 30)),
        "exif.JPG": (image_bytes(red, "JPEG", exif=b"Exif\0\0II*\0\xff\xffbad"), (200, 30, 30)),
    }
    for name, (content, _) in cases.items():
        write(root / "x" / name, content)
    write(root / "x/cut.png", image_bytes(noise(0, 64))[:200])
    write(root / "x/page.jpg", "<html>")
    data = imported(root)
    for name, (_, colour) in cases.items():
        image = Image.open(io.BytesIO(stored(data, f"x/{name}")))
        assert image.mode == "RGB"
        np.testing.assert_allclose(image.getpixel((4, 4)), colour, atol=4, err_msg=name)
    named = [place.split()[0] for place in found(data)["unreadable"].places]
    assert named == ["x/cut.png", "x/page.jpg"]


def test_a_photo_is_turned_upright_scaled_and_stripped_of_its_metadata():
    root, exif = write_images("a", ["x", "y"]), Image.Exif()
    exif.update({ORIENTATION: 6, MAKE: "my own camera"})
    photo = image_bytes(Image.new("RGB", (2200, 1100)), "JPEG", exif=exif, comment="my own words")
    write(root / "x/photo.jpg", photo)
    plain = write(root / "x/plain.jpg", image_bytes(noise(0), "JPEG"))
    data = imported(root)
    assert Image.open(io.BytesIO(stored(data, "x/photo.jpg"))).size == (512, 1024)
    assert b"my own" not in stored(data, "x/photo.jpg")
    assert stored(data, "x/plain.jpg") == plain.read_bytes()
    assert found(data)["scaled"].count == 1


@pytest.fixture
def decoded(monkeypatch):
    calls, clean = [], pictures._clean
    monkeypatch.setattr(pictures, "_clean", lambda *given: calls.append(given) or clean(*given))
    return calls


def test_far_too_many_images_are_refused_from_a_sample(decoded, monkeypatch):
    root = write_images("a", ["x", "y"], each=20)
    size = sum(path.stat().st_size for path in root.glob("*/*"))
    monkeypatch.setattr(pictures, "_TRIED_IMAGES", 4)
    monkeypatch.setattr(limits, "MOST_BYTES", size // 3)
    with pytest.raises(HardBenchError, match="more than the limit"):
        imported(root)
    assert len(decoded) == 4
    monkeypatch.setattr(limits, "MOST_BYTES", size)
    assert imported(root).label_counts == [16, 16]


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_an_image_past_the_limit_is_refused_before_any_is_decoded(side, decoded):
    png = image_bytes(noise(0))
    chunk = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    write("a/x/huge.png", png[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:])
    with pytest.raises(HardBenchError, match=r"x/huge\.png has more than the limit of 150,000,000"):
        imported(write_images("a", ["x", "y"]))
    assert not decoded


def test_folders_a_list_of_files_and_parquet_give_the_same_images():
    root = write_images("a", ["x", "y"])
    files = sorted(root.glob("*/*.png"))
    rows = [[path.relative_to(root), path.parent.name] for path in files]
    columns = {"pic": [path.read_bytes() for path in files], "kind": [0] * 5 + [1] * 5}
    features = Features({"pic": ImageFeature(), "kind": ClassLabel(names=["x", "y"])})
    Dataset.from_dict(columns, features).to_parquet("a.parquet")
    expected = labelled(imported(root), "image")
    assert {(cell["bytes"], cell["path"]) for cell, _ in expected} == {
        (path.read_bytes(), None) for path in files
    }
    assert labelled(imported("a.parquet"), "image") == expected
    listed = imported(write_csv("a/list.csv", [*rows, ["gone.png", "x"]], ("file", "label")))
    assert labelled(listed, "image") == expected
    assert "gone.png (there is no such file)" in found(listed)["unreadable"].places[0]


def test_a_folder_without_classes_says_what_it_needs():
    write_csv("a/train.txt", [])
    with pytest.raises(HardBenchError, match=r"no class folders.*give that file: train\.txt"):
        imported(Path("a"))
