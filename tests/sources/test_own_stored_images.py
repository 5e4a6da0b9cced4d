"""A user's images in the workspace: read without decoding, in this release's form and the last."""

import errno
import hashlib
import json
import tempfile

import pyarrow.parquet as pq
import pytest
from own_datasets import imported, write_images
from PIL import Image
from reviewing import give, own_task, store_of

from hard_bench import HardBenchError
from hard_bench.labels.suspects import whole_dataset
from hard_bench.records.tables import as_table
from hard_bench.sources import open_source
from hard_bench.sources.fingerprint import row_digests
from hard_bench.sources.own import importing


@pytest.fixture
def source(workspace, monkeypatch):
    monkeypatch.setattr(importing, "_IMAGES_AT_ONCE", 3)
    return own_task(workspace, write_images("pets", ["cat", "dog"], each=10))


def assert_true_digests(source):
    whole = whole_dataset(source)
    assert whole.train_digests.tolist() == row_digests(whole.task, whole.train).tolist()
    keys = row_digests(whole.task, whole.train, by_label_name=True)
    assert whole.verdict_keys.tolist() == keys.tolist()


def test_every_image_is_stored_with_its_own_label_and_name(source, workspace):
    rows = as_table(whole_dataset(source).train).to_pylist()
    assert len({row["file"] for row in rows}) == 20
    for row in rows:
        assert row["image"]["bytes"] == (workspace.root.parent / "pets" / row["file"]).read_bytes()
        assert row["file"].startswith(source.task.labels[row["label"]])


def test_status_and_an_unchanged_build_decode_no_image(source, workspace, cli, monkeypatch):
    give(store_of(workspace, source, k=2), "ann", 0, "wrong")
    cli("review", "pets", "--status")
    monkeypatch.setattr(Image, "open", lambda *_, **__: pytest.fail("An image was decoded."))
    assert json.loads(cli("review", "pets_loss", "--status", "--json").out)["review"]["wrong"] == 1
    cli("review", "pets", "--status")
    cli("build", "pets")


@pytest.mark.parametrize("damage", [lambda b: b, lambda b: b[:40], lambda b: b[32:64] + b[32:]])
def test_kept_digests_are_the_true_ones_whatever_befalls_their_file(source, damage):
    path = source.task.stored_in / "train.digests"
    path.write_bytes(damage(whole := path.read_bytes()))
    assert_true_digests(open_source(source.task))
    assert path.read_bytes() == whole


def test_kept_digests_do_not_hide_a_changed_image(source):
    path = source.task.stored_in / "train.arrow"
    path.write_bytes(path.read_bytes().replace(b"IDAT", b"IDAX", 1))
    with pytest.raises(HardBenchError, match=r"train\.arrow is missing or has changed"):
        open_source(source.task)


def test_images_that_were_stored_as_parquet_still_open(source):
    folder, hashes = source.task.stored_in, {}
    for name, rows in {"train": source.train, **source.tests}.items():
        pq.write_table(as_table(rows), path := folder / f"{name}.parquet")
        hashes[path.name] = hashlib.sha256(path.read_bytes()).hexdigest()
    for path in [*folder.glob("*.arrow"), *folder.glob("*.digests")]:
        path.unlink()
    record = json.loads((folder / "source.json").read_text())
    (folder / "source.json").write_text(
        json.dumps(record | {"format_version": 1, "sha256": hashes})
    )
    assert open_source(source.task).fingerprint == source.fingerprint
    assert_true_digests(open_source(source.task))


def test_a_full_temporary_folder_is_named(monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(HardBenchError, match=r"No space.*TMPDIR"):
        imported(write_images("pets", ["cat", "dog"]))
