import hashlib
import io
import pickle
import tarfile
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hub_server import Repo
from huggingface_hub import constants
from launching import free_port
from PIL import Image

from hard_bench import HardBenchError
from hard_bench.catalog import TASKS, SourceSplit
from hard_bench.errors import UnavailableError
from hard_bench.sources import MisalignedError, open_source
from hard_bench.sources.fingerprint import label_fingerprint


def rewrite(path, change):
    pq.write_table(change(pq.read_table(path)), path)


def pinned(task, **facts):
    return task.model_copy(update={"train": task.train.model_copy(update=facts)})


def test_glue_comes_from_the_hub_once_and_with_no_probe(standin, hub, monkeypatch):
    task = standin("mnli")
    expected = open_source(task).fingerprint
    paths = (standin.mirror / "glue" / "mnli").iterdir()
    repo = Repo({f"mnli/{path.stem}-00000-of-00001.parquet": path.read_bytes() for path in paths})
    hub.repos["nyu-mll/glue"] = repo
    task = task.model_copy(update={"revision": repo.sha})
    monkeypatch.delenv("HARD_BENCH_DATA")
    assert open_source(task).fingerprint == expected
    assert all("nyu-mll/glue" in str(request) for request in hub.requests)
    hub.requests.clear()
    assert list(open_source(task).tests) == ["test_matched", "test_mismatched"]
    assert hub.requests == []


def test_cifar_comes_from_torchvision_in_its_order(hub, monkeypatch):
    from torchvision.datasets import CIFAR10

    rng, names = np.random.default_rng(0), list(TASKS["cifar10"].labels)
    pixels = rng.integers(0, 256, (6, 3072), dtype=np.uint8)
    members = {
        "data_batch_1": pickle.dumps({"data": pixels[:4], "labels": [6, 9, 9, 4]}),
        "test_batch": pickle.dumps({"data": pixels[4:], "labels": [3, 8]}),
        "batches.meta": pickle.dumps({"label_names": names}),
    }
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(f"{CIFAR10.base_folder}/{name}")
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    md5 = {name: hashlib.md5(content).hexdigest() for name, content in members.items()}
    hub.static["/cifar.tar.gz"] = archive.getvalue()
    for name, value in {
        "url": f"{hub.url}/cifar.tar.gz",
        "tgz_md5": hashlib.md5(archive.getvalue()).hexdigest(),
        "train_list": [["data_batch_1", md5["data_batch_1"]]],
        "test_list": [["test_batch", md5["test_batch"]]],
        "meta": {**CIFAR10.meta, "md5": md5["batches.meta"]},
    }.items():
        monkeypatch.setattr(CIFAR10, name, value)
    sizes = {"train": SourceSplit(name="train", rows=4)}
    sizes["tests"] = {"test": SourceSplit(name="test", rows=2)}

    source = open_source(TASKS["cifar10"].model_copy(update=sizes))
    assert source.labels.tolist() == [6, 9, 9, 4]
    expected = pixels[5].reshape(3, 32, 32).transpose(1, 2, 0)
    assert np.array_equal(source.tests["test"][1]["img"], expected)


@pytest.mark.parametrize("name", ["sst2", "cifar10", "imagenet"])
def test_with_no_network_and_no_mirror_one_line_names_the_fix(cli, hub, monkeypatch, name):
    from torchvision.datasets import CIFAR10

    dead = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setattr(constants, "ENDPOINT", dead)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", dead + "/{repo_id}/{filename}")
    monkeypatch.setattr(CIFAR10, "url", dead)
    # The Hub's client waits between its tries.
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    error = cli("build", name, status=2).err
    assert error.count("\n") == 1
    assert f"Cannot download {name}" in error and "set HARD_BENCH_" in error


def test_a_mirror_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setenv("HARD_BENCH_DATA", "no-such-folder")
    with pytest.raises(HardBenchError, match=r"HARD_BENCH_DATA names .*no-such-folder"):
        open_source(TASKS["rte"])


def test_a_partial_training_file_is_never_taken_for_the_whole(standin):
    task, folder = standin("qqp"), standin.mirror / "glue" / "qqp"
    (folder / "train.parquet").rename(folder / "train_partial.parquet")
    with pytest.raises(UnavailableError, match=r"no glue/qqp/train\.parquet"):
        open_source(task)


def relabelled(table, labels):
    return table.replace_schema_metadata().set_column(2, "label", pa.array(labels))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.slice(1), "has 79 rows, not 80"),
        (lambda table: table.take(np.roll(np.arange(80), 1)), "in another order"),
        (lambda table: table.drop_columns("sentence2"), "no column 'sentence2'"),
        (lambda table: relabelled(table, [-1] * 80), "not ids from 0 to 1"),
        (lambda table: relabelled(table, [None] + [0] * 79), "empty cells in 'label'"),
        (lambda table: relabelled(table, ["yes"] * 80), "not ids from 0 to 1"),
    ],
)
def test_a_copy_that_differs_from_the_known_one_is_refused(standin, change, cause):
    task = standin("rte")
    task = pinned(task, fingerprint=open_source(task).fingerprint)
    rewrite(standin.mirror / "glue/rte/train.parquet", change)
    with pytest.raises(MisalignedError, match=cause):
        open_source(task)


def test_labels_in_another_order_are_refused_where_only_they_are_known(standin):
    task = standin("cifar100")
    labels = open_source(task).labels
    open_source(pinned(task, label_fingerprint=label_fingerprint(labels)))
    with pytest.raises(MisalignedError, match="labels in another order"):
        open_source(pinned(task, label_fingerprint=label_fingerprint(labels[::-1])))


def test_a_file_saved_again_by_pandas_gives_the_same_rows(standin):
    task, path = standin("mrpc"), standin.mirror / "glue/mrpc/train.parquet"
    before = open_source(task)
    frame = pq.read_table(path).to_pandas().astype({"label": "int8"})
    path.unlink()
    frame[:30].to_parquet(path.with_name("train-00000-of-00002.parquet"), index=False)
    frame[30:].to_parquet(path.with_name("train-00001-of-00002.parquet"), index=False)
    after = open_source(task)
    assert after.fingerprint == before.fingerprint
    assert after.train.features["label"] == before.train.features["label"]


def test_an_images_fingerprint_is_of_its_pixels_not_its_file(standin):
    def as_webp(table):
        cells = table["img"].to_pylist()
        for cell in cells:
            buffer = io.BytesIO()
            Image.open(io.BytesIO(cell["bytes"])).save(buffer, "WEBP", lossless=True, method=0)
            cell["bytes"] = buffer.getvalue()
        return table.set_column(0, "img", pa.array(cells, table["img"].type))

    task = standin("cifar10")
    before = open_source(task).fingerprint
    rewrite(standin.mirror / "cifar10/train-00000-of-00001.parquet", as_webp)
    assert open_source(task).fingerprint == before


def test_a_cut_off_file_is_named(standin):
    task, path = standin("rte"), standin.mirror / "glue/rte/train.parquet"
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(HardBenchError, match=r"train\.parquet cannot be read as Parquet"):
        open_source(task)


def test_the_mirrors_cifar100_sample_has_the_catalogs_schema(mirror, standin):
    task = standin("cifar100", train_rows=2000, test_rows=500)
    for split in ("train", "test"):
        content = (mirror / "cifar100_sample" / f"{split}.parquet").read_bytes()
        (standin.mirror / "cifar100" / f"{split}.parquet").write_bytes(content)
    train = open_source(task).train
    assert train["label"][:] == train["fine_label"][:] == np.repeat(range(100), 20).tolist()
