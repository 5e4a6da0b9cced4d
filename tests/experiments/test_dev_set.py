import json
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
from datasets import Dataset, Features, Image
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated_runs import stored_runs
from standins import picture_bytes
from tiny_models import text_model

import hard_bench
from hard_bench import HardBenchError
from hard_bench.catalog import TASKS
from hard_bench.experiments.dev_set import DevSet
from hard_bench.experiments.grid import active_scores
from hard_bench.kinds import groups_of


@pytest.fixture
def sst2(standin, monkeypatch, workspace):
    monkeypatch.setenv("HARD_BENCH_HOME", str(workspace.root))
    return standin("sst2", train_rows=200)


def seen_by_fit(**options):
    """For each run: the ids of its training rows, its dev rows and its test rows."""
    seen = []

    def fit(train, dev):
        def predict(test):
            seen.append((set(train["row"]), set(dev["row"]), set(test["row"])))
            return [0] * len(test)

        return predict

    hard_bench.experiment("sst2", fit, **options)
    return seen


def dev_set(columns, ids=None, like="sst2", features=None, **facts):
    """The dev set of a made-up task with these input columns."""
    size = len(next(iter(columns.values())))
    labels = np.arange(size) % 2 if ids is None else np.array(ids)
    task = TASKS[like].model_copy(update={"inputs": tuple(columns), **facts})
    rows = Dataset.from_dict({**columns, "label": labels})
    rows = rows.cast(Features({**rows.features, **(features or {})}))
    return DevSet(SimpleNamespace(task=task, train=rows, labels=groups_of(task, rows)))


@pytest.mark.parametrize("counts", [(5, 44, 301), (3000, 21_000)])
def test_the_dev_set_is_a_tenth_of_each_label_and_about_2000_rows_at_most(counts):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    found = np.bincount(
        labels[dev_set({"text": list(map(str, range(len(labels))))}, labels).rows],
        minlength=len(counts),
    )
    assert found == pytest.approx(np.array(counts) * min(0.1, 2000 / sum(counts)), abs=0.7)


def test_the_dev_set_never_moves():
    assert dev_set({"text": list(map(str, range(60)))}).rows.tolist() == [2, 6, 25, 31, 43, 52]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.sampled_from([(" ", "abcdefg"), ("", "好坏电影很不错")]))
def test_no_dev_row_is_part_of_a_training_row_nor_has_one_as_its_part(seed, script):
    rng, (space, words) = np.random.default_rng(seed), script
    sentences = [rng.choice(list(words), rng.integers(1, 12)) for _ in range(80)]
    phrases = [each[rng.integers(len(each)) :][: rng.integers(1, 9)] for each in sentences * 2]
    texts = [space.join(each) for each in sentences + phrases]
    dev = dev_set({"text": [text.upper() + "!" if rng.random() < 0.3 else text for text in texts]})
    held = [texts[row] for row in dev.rows]
    assert held and not any(one in text != one for one in held for text in texts)
    assert dev.barred.tolist() == [any(text in one for one in held) for text in texts]
    used = np.arange(80, 100)
    unseen = [row for row in dev.rows if not any(texts[each] in texts[row] for each in used)]
    assert dev.unseen(used).tolist() == unseen


def turns(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": t} for at, t in enumerate(texts)]


FORTY = range(40)
# Row n + 40 is part of row n, or the same. Row n + 80 has only something in common with row n.
OVERLAPPING = {
    "pairs": {
        "columns": {
            "a": [f"{start} {n}" for start in ("long p", "q", "long p") for n in FORTY],
            "b": [f"{start} {n}" for start in ("q", "P", "r") for n in FORTY],
        }
    },
    "chats": {
        "columns": {
            "messages": [
                turns(f"q {n}", "a", *more) for more in (("b", "c"), (), ("d", "e")) for n in FORTY
            ]
        },
        "modality": "completion",
        "labels": (),
    },
    "choices": {
        "columns": {
            "contexts": [[f"{start} {n}"] for start in "qqr" for n in FORTY],
            "continuations": [["x", "y"]] * 40 + [["y", "x"]] * 80,
        },
        "modality": "multiple-choice",
    },
    "images": {
        "columns": {
            "img": [
                {
                    "bytes": picture_bytes(np.random.default_rng(n + shift), (4, 4), form),
                    "path": None,
                }
                for shift, form in ((0, "PNG"), (0, "BMP"), (40, "PNG"))
                for n in FORTY
            ]
        },
        "like": "cifar10",
        "features": {"img": Image()},
    },
}


@pytest.mark.parametrize("kind", OVERLAPPING)
def test_rows_of_any_kind_that_overlap_a_dev_row_are_barred_whatever_their_labels(kind):
    dev = dev_set(**OVERLAPPING[kind], ids=[0] * 40 + [1] * 80)
    held = set(dev.rows.tolist())
    twins = {(row + 40) % 80 for row in held if row < 80}
    if kind == "chats":
        twins |= {row - 40 for row in held if row >= 80}
    assert twins and set(np.flatnonzero(dev.barred)) == held | twins
    if kind in ("pairs", "chats"):
        assert not held & set(range(40, 80))


def test_a_run_on_dev_takes_the_next_hardest_rows_in_place_of_dev_rows(sst2, workspace):
    seen = seen_by_fit(on="dev", shots=40, splits=["loss", "random", "full"], seeds=2)
    dev = seen[0][1] | seen[0][2]
    assert len(dev) == 20 and all(given | tested == dev for _, given, tested in seen)
    assert not any(train & dev for train, _, _ in seen)
    assert [len(train) for train, _, _ in seen] == [80, 80, 180] * 2
    rest = active_scores(workspace, sst2)[1].table.to_pandas().drop(list(dev))
    assert seen[0][0] == set(rest.groupby("label")["loss"].nlargest(40).index.get_level_values(1))


def test_a_run_on_dev_is_never_given_the_rows_that_it_is_tested_on(sst2, workspace):
    ((_, given, tested),) = seen_by_fit(on="dev", splits="loss", seeds=1)
    labels = active_scores(workspace, sst2)[1].labels
    assert not given & tested
    assert [np.bincount(labels[list(rows)]).tolist() for rows in (given, tested)] == [[5, 5]] * 2


def test_a_run_on_test_keeps_its_split_and_gets_the_other_dev_rows(sst2):
    ((_, given, tested),) = seen_by_fit(on="dev", splits="loss", seeds=1)
    whole = given | tested
    ((train, dev, _),) = seen_by_fit(splits="loss", seeds=1)
    assert train == set(hard_bench.load("sst2_loss")["train"]["row"])
    assert train & whole and dev == whole - train
    with pytest.raises(HardBenchError, match="every row of the dev set"):
        seen_by_fit(splits="full")


def test_a_run_on_dev_trains_on_no_phrase_of_a_dev_row(sst2, standin):
    path = standin.mirror / "glue" / "sst2" / "train.parquet"
    table = pq.read_table(path)
    sentences = table["sentence"].to_pylist()[:100]
    texts = sentences + [text.partition(" ")[2] for text in sentences]
    pq.write_table(table.set_column(0, "sentence", [texts]), path)
    ((train, given, tested),) = seen_by_fit(on="dev", splits="full", seeds=1)
    dev = given | tested
    assert len(dev) == 10 and max(dev) < 100
    assert train == set(range(200)) - dev - {row + 100 for row in dev}


def test_dev_runs_are_stored_apart_and_reach_no_report(sst2, cli, workspace, tmp_path):
    command = ["train", "sst2", "--model", text_model(tmp_path / "m"), "--epochs", 1, "--seeds", 1]
    assert "dev set" in cli(*command, "--on", "dev").out
    assert {key for run in stored_runs(workspace.runs_dir) for key in run.predictions} == {
        ("dev", "original")
    }
    assert json.loads(cli("report", "--json").out)["tasks"][0]["results"] == []
    assert "finished before" not in cli(*command).err
    assert "dev set" in cli(*command, "--on", "dev", "--splits", "hardtest", status=2).err
