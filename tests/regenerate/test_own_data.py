"""A user's dataset as a task like any other: regenerating it, changing it, and passing it on."""

import io
import json
import shutil
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from datasets import load_dataset
from launching import ROOT, launch
from own_datasets import found, imported, text_rows, write_csv, write_images
from tiny_models import text_model

import hard_bench
from hard_bench import HardBenchError
from hard_bench.catalog.task import PredictorDefaults
from hard_bench.regenerate.local_edition import LocalEdition
from hard_bench.regenerate.own_data import tasks_to_regenerate
from hard_bench.sources import open_source
from hard_bench.sources.own import importing
from hard_bench.sources.own.options import OwnOptions
from hard_bench.splits.tasks import find_task

ROWS = [[text, label, f"secret-{i}", "xy"[i % 2]] for i, (text, label) in enumerate(text_rows(50))]
HEADER = ("Text", "Label", "Customer", "Shop")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return text_model(tmp_path_factory.mktemp("model"), dropout=0)


@pytest.fixture
def regenerate(cli, model):
    def call(*arguments, status=0):
        return cli("regenerate", *arguments, "--predictor", model, "--epochs", 1, status=status)

    return call


@pytest.fixture
def reviews(regenerate):
    path = write_csv(Path.cwd() / "private folder/My Reviews.csv", ROWS, HEADER)
    regenerate(path, "--keep-column", "shop")
    return path


def test_the_task_works_when_its_file_is_gone(reviews, regenerate, cli, model, workspace):
    shutil.rmtree(reviews.parent)
    data = load_dataset("hard-bench", "my_reviews_loss")
    assert data["train"].column_names == ["text", "label", "shop", "row"]
    assert data.num_rows == {"train": 10, "test": 10}
    names = data["train"].features["label"].names
    assert {(row["text"], names[row["label"]]) for row in data["train"]} < {
        (text, label) for text, label, *_ in ROWS
    }
    assert hard_bench.load("my_reviews_loss", shots=2)["train"].num_rows == 4
    assert "secret-" in open_source(find_task(workspace, "my_reviews")).train[0]["customer"]
    cli("verify")
    cli("build", "my_reviews", "--k", 3)
    trained = cli("train", "my_reviews", "--model", model, "--seeds", 1, "--epochs", 1, "--json")
    assert len(json.loads(trained.out)["splits"]) == 3
    for arguments, seed in (([], 1), (["my_reviews"], 2)):
        regenerate(*arguments, "--seed", seed)
        assert workspace.record("my_reviews").origin.seed == seed


def test_the_harness_asks_its_test_rows(reviews, cli):
    from lm_eval import simple_evaluate
    from lm_eval.tasks import TaskManager

    cli("register", "--to", "tasks")
    manager = TaskManager(include_path="tasks", include_defaults=False)
    results = simple_evaluate("dummy", tasks=["hardbench_my_reviews"], task_manager=manager)
    samples = results["samples"]["hardbench_my_reviews"]
    texts = hard_bench.load("my_reviews_loss")["test"]["text"]
    for sample, text in zip(samples, texts, strict=True):
        (prompt, first), (_, second) = sample["arguments"]
        assert prompt.endswith(f"text: {text}\nlabel:")
        assert (first, second) == (" no", " yes")


def test_nothing_unasked_for_is_published(reviews, cli, hub):
    cli("publish", "lab/mine", "my_reviews")
    files = hub.repos["lab/mine"].files
    tables = [pq.read_table(io.BytesIO(files[name])) for name in files if name.endswith("parquet")]
    texts = [files[name].decode() for name in files if not name.endswith("parquet")]
    everything = repr([texts, [(each.to_pylist(), each.schema.metadata) for each in tables]])
    assert "My Reviews.csv" in everything
    assert "'shop': 'x'" in everything
    for private in ("secret-", "customer", "private folder", str(Path.cwd())):
        assert private not in everything


def test_a_regeneration_that_fails_leaves_the_splits_and_resumes(
    reviews, regenerate, cli, workspace, monkeypatch
):
    before = workspace.record("my_reviews")
    write_csv(reviews, [row[:2] for row in ROWS[5:]] + text_rows(30, seed=1))

    def fail(*arguments):
        raise HardBenchError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(LocalEdition, "install", fail)
        assert "This differs" in regenerate(reviews, status=2).err
    assert workspace.record("my_reviews") == before
    cli("verify")
    reviews.unlink()
    resumed = regenerate().err
    assert "going on with the last import" in resumed
    assert "already trained" in resumed
    after = workspace.record("my_reviews")
    assert after.origin.source_rows == 60
    assert [path.name for path in workspace.source_dir("my_reviews").iterdir()] == [
        after.task.revision
    ]
    cli("verify")


def test_another_dataset_takes_the_name_only_when_told_to(reviews, regenerate, workspace):
    before = workspace.record("my_reviews")
    other = write_csv("my_reviews.csv", text_rows(30, seed=2))
    assert "--name, or add --replace" in regenerate(other, status=2).err
    assert "add --replace" in regenerate(reviews, "--label", "shop", status=2).err
    assert tasks_to_regenerate(workspace, [])[0][0].revision == before.task.revision
    regenerate(other, "--replace")
    assert workspace.record("my_reviews").origin.source_rows == 24


@pytest.mark.parametrize("name", ["train.arrow", "source.json"])
def test_a_damaged_copy_is_named_and_importing_again_mends_it(
    reviews, regenerate, cli, workspace, name
):
    next(workspace.source_dir("my_reviews").glob(f"*/{name}")).write_text("x")
    assert name in cli("build", "my_reviews", status=2).err
    regenerate(reviews, "--keep-column", "shop")
    cli("verify")


def test_a_predictor_that_cannot_read_the_texts_names_one_that_can(
    cli, regenerate, model, monkeypatch, workspace
):
    rows = [[" ".join(["อาหาร", *["ดีมาก"] * (n + 3)]), "ab"[n % 2]] for n in range(20)]
    default = PredictorDefaults(model=str(model), learning_rate=1e-3, batch_size=16, epochs=1)
    with monkeypatch.context() as patch:
        patch.setattr(importing, "default_predictor", lambda *_: default)
        refusal = cli("regenerate", write_csv("thai.csv", rows), status=2).err
    assert "cannot read thai" in refusal and "multilingual" in refusal
    assert workspace.record("thai") is None
    assert "cannot read thai" in regenerate("thai.csv").err
    assert "unknown" not in regenerate(write_csv("english.csv", text_rows(20))).err


def test_a_predictor_that_learns_nothing_is_reported(cli, model):
    command = ("regenerate", write_csv("a.csv", text_rows(50)), "--predictor", model)
    assert "learned little" in cli(*command, "--epochs", 1).err
    assert "learned little" not in cli(*command, "--learning-rate", 0.01).err


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        (["SST-2.csv"], {}, "already uses the name sst-2.*--name my_sst-2"),
        (["a.csv"], {"name": "glue"}, "already uses the name"),
        (["a.csv"], {"name": "digits_loss"}, "already uses the name"),
        (["a.csv"], {"name": "../Up"}, "For example: --name up"),
        (["a.csv", "b/a.csv"], {}, "would get the same name"),
        (["a.csv", "b/a.csv"], {"test": "a.csv"}, "one dataset"),
        (["sst2"], {"label": "x"}, "--label says how to read data of your own"),
        (["a.csv"], {"subset": "x"}, "Leave out --subset"),
        (["b/missing.csv"], {}, "no file or folder b/missing.csv. Check the path"),
        (["missing"], {}, "no task 'missing', and no file"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(workspace, sources, options, message):
    for name in ("a.csv", "b/a.csv", "SST-2.csv"):
        write_csv(name, text_rows())
    with pytest.raises(HardBenchError, match=message):
        tasks_to_regenerate(workspace, sources, OwnOptions(**options))
    assert not workspace.root.exists()


def test_a_name_means_the_task_and_a_path_the_folder(workspace):
    write_images("pets", ["cat", "dog"])
    (first,), names = tasks_to_regenerate(workspace, ["pets"])
    write_images("pets", ["cat", "dog", "eel"])
    assert tasks_to_regenerate(workspace, names)[0] == [first]
    assert tasks_to_regenerate(workspace, ["./pets"])[0][0].labels == ("cat", "dog", "eel")
    with pytest.raises(HardBenchError, match="no splits yet"):
        find_task(workspace, "pets")


def test_two_processes_import_a_folder_of_images_though_the_first_is_late(cli):
    root = write_images("pets", ["cat", "dog"], each=13)
    done = launch(ROOT / "tests/late_first_process.py", root, "--epochs", 1, processes=2)
    assert done.stderr.count("Imported pets") == done.stderr.count("Every process finds") == 1
    files = {path.read_bytes() for path in root.glob("*/*")}
    shutil.rmtree(root)
    (split,) = Path("hard-bench/data/pets").glob("loss-train-*")
    images = pq.read_table(split)["image"].to_pylist()
    assert len(images) == 4
    assert all(image["bytes"] in files and image["path"] is None for image in images)
    cli("verify")


def test_the_example_is_as_its_page_says():
    data = imported(ROOT / "examples/tickets.csv", label="Team")
    assert data.label_counts == [73, 74, 73, 71]
    assert Counter({kind: each.count for kind, each in found(data).items()}) == Counter(
        blank=2, unlabelled=2, empty=1, merged_labels=4, duplicates=3, conflicts=1
    )
