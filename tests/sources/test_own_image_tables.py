"""Images that use little of their range, and tables that name images without saying where."""

import io
from pathlib import Path

import numpy as np
import pytest
from own_datasets import (
    found,
    image_bytes,
    imported,
    labelled,
    noise,
    text_rows,
    write,
    write_csv,
    write_images,
)
from PIL import Image

from hard_bench import HardBenchError

RAMP = np.linspace(0, 1, 64).reshape(8, 8)


def greys(data):
    return {
        row["file"]: np.asarray(Image.open(io.BytesIO(row["image"]["bytes"])))[..., 0] / 255
        for table in data.tables.values()
        for row in table.to_pylist()
    }


def write_ramps(folder, black, white, dtype, gains, corner=None, ramp=RAMP):
    for label, gain in gains.items():
        for i in range(3):
            values = (black + np.rot90(ramp, i) * gain * (white - black)).astype(dtype)
            values[4, 4] = values[4, 4] if corner is None else corner
            write(f"{folder}/{label}/{i}.tif", image_bytes(Image.fromarray(values), "TIFF"))


@pytest.mark.parametrize(
    ("black", "white", "dtype", "corner"),
    [
        (0, 4095, np.uint16, None),
        (0, 255, np.uint16, None),
        (0, 1023, np.uint16, 65535),
        (30_000, 31_000, np.uint16, None),
        (-1000, 3000, np.int32, None),
        (0, 0.02, np.float32, -9999),
        (-1, 1, np.float32, np.nan),
        (0, 16, np.uint8, None),
    ],
)
def test_images_keep_their_contrast_and_a_dark_class_stays_dark(black, white, dtype, corner):
    write_ramps("a/train", black, white, dtype, {"bright": 1, "dark": 0.5}, corner)
    write_ramps("a/test", black, white, dtype, {"dark": 0.5}, corner, RAMP.T)
    data = imported("a")
    images = greys(data)
    bright, dark = (images[f"train/{label}/0.tif"] for label in ("bright", "dark"))
    assert bright[-1, -1] - bright[0, 0] > 0.6
    assert (dark[-1, -1] - dark[0, 0]) / (bright[-1, -1] - bright[0, 0]) == pytest.approx(0.5, 0.05)
    assert (dark == images["test/dark/0.tif"].T).all()
    assert found(data)["stretched"].count == 9


@pytest.mark.parametrize(("white", "dtype"), [(255, np.uint8), (65535, np.uint16), (1, np.float32)])
def test_dark_images_among_ordinary_ones_are_left_as_they_are(white, dtype):
    write_ramps("a", 0, white, dtype, {"day": 0.7, "night": 0.05})
    data = imported("a")
    np.testing.assert_allclose(greys(data)["night/0.tif"], RAMP * 0.05, atol=1 / 255)
    assert "stretched" not in found(data)


def write_table(column, cell, file="pets/images/{name}.png"):
    """Ten images, and a table that names them. Gives each image's bytes with its label."""
    rows, expected = [], []
    for i in range(10):
        values = {"name": f"pet_{'abcdefghij'[i]}", "number": i + 40, "label": "xy"[i % 2]}
        path = write(file.format(**values), image_bytes(noise(i)))
        rows.append([cell.format(**values), values["label"]])
        expected.append((path.read_bytes(), values["label"]))
    write_csv("pets/labels.csv", rows, (column, "label"))
    return sorted(expected)


def images_of(data):
    return sorted((cell["bytes"], label) for cell, label in labelled(data, "image"))


@pytest.mark.parametrize(
    ("column", "cell", "file"),
    [
        ("file", "{name}.png", "pets/images/{name}.png"),
        ("animal", "{name}", "pets/images/{name}.PNG"),
        ("animal", "{name} (1)", "pets/{name} (1).png"),
        ("id", "{number}", "pets/data/train/00{number}.png"),
        ("id", "{name}", "pets/images/{label}/{name}.png"),
        ("path", "C:\\old\\images\\{name}.png", "pets/images/{name}.png"),
        ("link", "https://example.org/a/{name}.png?size=2", "pets/images/{name}.png"),
    ],
)
def test_names_of_images_nearby_are_no_texts_and_are_read_with_their_folder(column, cell, file):
    expected, folder = write_table(column, cell, file), file.partition("{")[0].rpartition("/")[0]
    for source, text in (("pets/labels.csv", None), ("pets/labels.csv", [column])):
        with pytest.raises(HardBenchError, match="--images FOLDER"):
            imported(source, text=text)
        assert images_of(imported(source, text=text, images=folder)) == expected
    assert images_of(imported("pets", images=folder)) == expected


@pytest.mark.parametrize(
    ("column", "cell"),
    [("a", "{name}.png"), ("image_id", "{name}"), ("id", "{number}"), ("a", "x://y/{name}.png")],
)
def test_images_that_are_nowhere_near_are_asked_for(column, cell):
    file = "elsewhere/{number}.png" if "number" in cell else "elsewhere/{name}.png"
    expected = write_table(column, cell, file)
    with pytest.raises(HardBenchError, match="--images FOLDER") as error:
        imported("pets/labels.csv")
    assert "for example: --text" not in str(error.value)
    assert images_of(imported("pets/labels.csv", images="elsewhere")) == expected


def test_names_become_texts_only_when_chosen():
    write_table("image_id", "{name}", "elsewhere/{name}.png")
    with pytest.raises(HardBenchError, match="add --text image_id"):
        imported("pets/labels.csv")
    assert imported("pets/labels.csv", text=["image_id"]).task.modality == "text"


def test_a_table_whose_images_are_mostly_missing_is_refused():
    write_table("file", "{name}.png", "pets/{name}.png")
    for path in sorted(Path("pets").glob("*.png"))[:6]:
        path.unlink()
    with pytest.raises(HardBenchError, match="most are not at those paths"):
        imported("pets/labels.csv")


def test_short_texts_beside_images_are_still_texts():
    write_images("pets", ["logos"])
    rows = [[f"{text[:9]}{i}", label] for i, (text, label) in enumerate(text_rows())]
    data = imported(write_csv("pets/words.csv", rows))
    assert data.task.modality == "text"


def test_a_name_is_never_given_the_image_of_another_folder():
    write_images("pets/images", ["x", "y"], each=4)
    rows = [[f"{label}/{i}", label] for label in "xy" for i in range(4)]
    write_csv("pets/a.csv", [*rows, ["z/0", "x"]], ("id", "label"))
    assert found(imported("pets/a.csv", images="pets"))["unreadable"].count == 1
    write_csv("pets/a.csv", [[i, "xy"[i % 2]] for i in range(4)], ("id", "label"))
    with pytest.raises(HardBenchError, match="line 2 names 0, which fits several images"):
        imported("pets/a.csv", images="pets")
