import gzip
import json
import os
import shutil
from pathlib import Path

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
from standins import with_score_files

import hard_bench
from hard_bench import HardBenchError
from hard_bench.catalog import TASKS, paper_tasks
from hard_bench.records.workspace import Workspace, cache_dir


def top_k_by_hand(text, labels, k):
    first = {}
    for line in text.splitlines():
        row, score = line.split()
        first.setdefault(int(row), float(score))
    ranked = sorted(first, key=lambda row: (-first[row], row))
    columns = [[row for row in ranked if labels[row] == label][:k] for label in sorted(set(labels))]
    return [row for line in zip(*columns, strict=True) for row in line]


def source_labels(mirror, task):
    if task.family == "imagenet":
        files = sorted((mirror / "imagenet/train").glob("*/*"))
        return [task.labels.index(path.parent.name) for path in files]
    folder = mirror / "glue" / task.name if task.family == "glue" else mirror / task.name
    tables = [pq.read_table(path) for path in sorted(folder.glob("train*"))]
    return [label for table in tables for label in table[task.label_column].to_pylist()]


def check_configs(task, mirror):
    labels = source_labels(mirror, task)
    for score in ("loss", "gradnorm"):
        name = getattr(task.paper, score).name
        (path,) = (mirror / "paper_scores").glob(f"{name}*")
        text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        train = datasets.load_dataset("hard-bench", f"{task.name}_{score}")["train"]
        assert train["row"][:] == top_k_by_hand(text, labels, task.k)
        assert train["label"][:] == [labels[row] for row in train["row"][:]]
    for kind in ("loss", "gradnorm", "random", "scores"):
        data = datasets.load_dataset("hard-bench", f"{task.name}_{kind}")
        sizes = {"train": task.k * len(task.labels), **{n: t.rows for n, t in task.tests.items()}}
        assert data.num_rows == ({"train": task.train.rows} if kind == "scores" else sizes)
        stream = datasets.load_dataset("hard-bench", f"{task.name}_{kind}", streaming=True)
        for split, rows in data.items():
            assert rows.features["label"].names == list(task.labels)
            assert next(iter(stream[split])) == rows[0]


@pytest.mark.parametrize("name", ["mnli", "qnli", "qqp", "cifar100", "imagenet"])
def test_a_standins_rows_equal_an_independent_top_k(cli, standin, name):
    task = standin(name)
    cli("build", name)
    check_configs(task, standin.mirror)
    assert ("assumed" if name == "imagenet" else "order unverified") in cli("verify").out


def test_the_real_tasks_equal_an_independent_top_k(cli, mirror, workspace):
    report = json.loads(cli("build", "--json").out)
    built = [entry["task"] for entry in report["built"]]
    assert {*built, *report["left_out"]} == {task.name for task in paper_tasks()}
    # Measured without this package: the loss and gradnorm splits' overlap, and that of chance,
    # which is the sum over the labels of k² / rows, divided by the split's size.
    shared = {"sst2": (28.4, 1.5), "cola": (41.6, 14.0), "mrpc": (48.3, 31.0)}
    shared |= {"rte": (51.1, 40.2), "wnli": (28.5, 31.5), "cifar10": (44.0, 10.0)}
    assert set(shared) <= set(built)
    for name, (found, chance) in shared.items():
        check_configs(TASKS[name], mirror)
        assert (
            f"share {found}% of their rows; chance gives {chance}%"
            in workspace.card_path.read_text()
        )
    missing = hard_bench.load("sst2_scores")["train"]["gradnorm"][:]
    assert [row for row, score in enumerate(missing) if score is None] == list(range(41712, 44899))
    cli("verify", "glue")


def test_building_everything_says_what_it_left_out_and_why(cli, standin):
    standin("rte")
    output = cli("build")
    assert "Built rte" in output.err
    assert "Left out qqp: The mirror has no glue/qqp/train.parquet" in output.err
    assert "no glue/qqp/train.parquet" in cli("build", "rte", "qqp", status=2).err


def test_rows_keep_the_sources_columns_and_the_test_set_is_untouched(standin, workspace):
    standin("mrpc")
    data = hard_bench.load("mrpc_gradnorm", home=workspace.root)
    train, test = (
        pq.read_table(standin.mirror / f"glue/mrpc/{split}.parquet").to_pylist()
        for split in ("train", "validation")
    )
    assert data["train"].to_list() == [{**train[row], "row": row} for row in data["train"]["row"]]
    assert data["test"].to_list() == [{**example, "row": row} for row, example in enumerate(test)]


def test_after_a_rebuild_no_call_gives_the_old_rows(cli, standin, monkeypatch, tmp_path, workspace):
    task = standin("sst2")
    cli("build", "sst2")
    old = datasets.load_dataset("hard-bench", "sst2_loss")["train"]["row"][:]
    lines = [f"{row} {row}" for row in range(80)]
    monkeypatch.setitem(TASKS, "sst2", with_score_files(task, standin.mirror, loss=lines))
    cli("build", "sst2")
    new = top_k_by_hand("\n".join(lines), source_labels(standin.mirror, task), 16)
    assert new != old
    assert hard_bench.load("sst2_loss")["train"]["row"][:] == new
    assert len(list(workspace.data_dir("sst2").iterdir())) == 5
    # Elsewhere, the literal call is served from the cache.
    for folder in (tmp_path, workspace.root.parent):
        monkeypatch.chdir(folder)
        assert datasets.load_dataset("hard-bench", "sst2_loss")["train"]["row"][:] == new


def test_another_projects_build_does_not_change_what_the_cache_serves(
    cli, standin, monkeypatch, tmp_path
):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    standin("sst2")
    cli("build", "sst2")
    datasets.load_dataset("hard-bench", "sst2_loss")
    for k in (16, 2):
        cli("build", "sst2", "--k", k, "--home", "other/hard-bench")
    hard_bench.load("sst2_loss", shots=1, home="third/hard-bench")
    monkeypatch.chdir(tmp_path)
    served = datasets.load_dataset("hard-bench", "sst2_loss")["train"]
    assert len(served) == 32 and "k=16," in served.info.description


def test_a_cache_that_cannot_be_refreshed_is_a_warning(cli, standin, monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    standin("rte")
    cli("build", "rte")
    datasets.load_dataset("hard-bench", "rte_loss")
    (info,) = (tmp_path / "cache/hard-bench/rte_loss").glob("*/*/dataset_info.json")
    info.write_text("{")
    warning = cli("build", "rte", "--k", 3).err
    assert f"delete {tmp_path / 'cache/hard-bench'}" in warning
    shutil.rmtree(tmp_path / "cache/hard-bench")
    assert "delete" not in cli("build", "rte").err
    assert len(datasets.load_dataset("hard-bench", "rte_loss")["train"]) == 6


@pytest.mark.parametrize("home", ["hard-bench", 'my "other" place'])
def test_the_call_that_build_prints_gives_rows_that_name_their_origin(cli, standin, home):
    standin("sst2")
    said = cli("build", "sst2", "--k", 3, "--home", home).err
    call = said[said.index("load_dataset(") :].splitlines()[0]
    train = eval(call, vars(datasets).copy())["train"]
    fingerprint = Workspace(Path(home)).record("sst2").splits["loss"].fingerprint
    assert str(Path(home).absolute()) in said and len(train) == 6
    assert train.info.description.startswith(
        f"sst2_loss, paper edition, k=3, fingerprint {fingerprint}"
    )


def test_building_again_changes_no_byte_and_keeps_k(cli, standin, workspace):
    standin("cola")
    cli("build", "cola", "--k", 5)
    files = [path for path in workspace.root.rglob("*") if path.is_file()]
    before = [path.read_bytes() for path in files]
    cli("build", "cola")
    assert [path.read_bytes() for path in files] == before


def test_a_label_with_too_few_rows_gives_all_it_has(cli, standin):
    standin("cola", train_rows=11)
    assert "'unacceptable' has 6, 'acceptable' has 5" in cli("build", "cola").err
    assert sorted(hard_bench.load("cola_random")["train"]["row"]) == list(range(11))


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize("damaged", [None, "scores/qnli/paper.parquet"])
def test_a_reordered_source_is_not_built_from(cli, standin, workspace, split, damaged):
    standin("qnli")
    cli("build", "qnli")
    path = standin.mirror / f"glue/qnli/{split}.parquet"
    table = pq.read_table(path)
    pq.write_table(table.take(np.roll(np.arange(len(table)), 1)), path)
    if damaged:
        (workspace.root / damaged).write_bytes(b"")
    assert "in another order" in cli("build", "qnli", status=2).err


def test_faulty_data_fails_the_command_but_stops_no_other_task(cli, standin, workspace):
    for name in ("cola", "wnli"):
        standin(name)
    (standin.mirror / "glue/cola/train.parquet").write_bytes(b"")
    assert "The data of cola is faulty" in cli("build", status=2).err
    assert workspace.task_names() == ["wnli"]


def test_stray_and_damaged_records_do_not_block_a_build(cli, standin, workspace):
    for name in ("rte", "wnli"):
        standin(name)
    cli("build", "glue")
    workspace.record_path("wnli_old").write_bytes(workspace.record_path("wnli").read_bytes())
    for name in ("rte", "wnli"):
        workspace.record_path(name).write_text("{")
    assert "a copy of wnli's record" in cli("build", "wnli", "rte", "--k", 5).err
    assert len(datasets.load_dataset("hard-bench", "wnli_loss")["train"]) == 10
    cli("verify", "rte", "wnli")


@pytest.mark.parametrize("folder", ["plain", "run[1]", "why?"])
def test_the_call_that_build_prints_loads_the_rows(cli, standin, monkeypatch, folder):
    standin("rte")
    Path(folder).mkdir()
    monkeypatch.chdir(folder)
    call = cli("build", "rte", "--k", 3).err.strip().rpartition("folder: ")[2]
    loaded = eval(call, {"hard_bench": hard_bench, "load_dataset": datasets.load_dataset})
    assert len(loaded["train"]) == 6


def test_load_finds_the_workspace_from_a_folder_below(cli, standin, monkeypatch):
    standin("rte")
    cli("build", "rte", "--k", 3)
    Path("notebooks/old").mkdir(parents=True)
    monkeypatch.chdir("notebooks/old")
    train = hard_bench.load("RTE_loss")["train"]
    assert len(train) == 6 and train.info.description.startswith("rte_loss, paper edition")


def test_a_crash_at_any_write_leaves_a_workspace_that_loads(cli, standin, monkeypatch):
    class Crash(BaseException):
        pass

    standin("rte")
    cli("build", "rte", "--k", 4)
    for allowed in range(6):
        writes = iter(range(allowed))

        def replace(source, target, writes=writes):
            if next(writes, None) is None:
                raise Crash
            os.replace(source, target)  # noqa: PTH105 (Path.replace is what is being replaced)

        with monkeypatch.context() as patch, pytest.raises(Crash):
            patch.setattr(Path, "replace", replace)
            cli("build", "rte", "--k", 8)
        assert len(datasets.load_dataset("hard-bench", "rte_loss")["train"]) in (8, 16)
        rows = hard_bench.load("rte_loss")["train"]["row"][:]
        assert datasets.load_dataset("hard-bench", "rte_loss")["train"]["row"][:] == rows
        cli("build", "rte", "--k", 4)
        cli("verify")


def test_load_outside_a_workspace_builds_in_the_cache_and_shots_are_a_prefix(standin):
    standin("mnli")
    few, full = (hard_bench.load("mnli_loss", shots) for shots in (3, None))
    assert few["train"].to_list() == full["train"].to_list()[:9]
    assert few["train"].features == full["train"].features
    assert list(Path.cwd().iterdir()) == []
    assert (cache_dir() / "workspace" / "README.md").is_file()


def test_load_rebuilds_a_missing_file_and_refuses_a_changed_one(cli, standin, workspace):
    standin("rte")
    cli("build", "rte")
    path = workspace.root / workspace.record("rte").splits["loss"].file.path
    path.unlink()
    assert len(hard_bench.load("rte_loss")["train"]) == 32
    pq.write_table(pq.read_table(path).slice(1), path)
    with pytest.raises(HardBenchError, match="has changed since it was built"):
        hard_bench.load("rte_loss")


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ("rte", {}, "is no config"),
        ("rte_hard", {}, "is no config"),
        ("nope_loss", {}, "no task 'nope'"),
        ("rte_loss", {"shots": 0}, "at least 1"),
        ("rte_loss", {"shots": 2.5}, "whole number"),
        ("rte_loss", {"shots": 17}, "build rte --k 17 --home"),
        ("rte_scores", {"shots": 2}, "takes no `shots`"),
        ("digits_loss", {}, "regenerate digits"),
        ("rte_loss", {"repo": "hard-bench"}, "OWNER/NAME"),
    ],
)
def test_a_mistake_in_load_is_named(standin, config, options, message):
    standin("rte")
    with pytest.raises(HardBenchError, match=message):
        hard_bench.load(config, **options)
