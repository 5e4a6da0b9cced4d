import dataclasses

import numpy as np
import pytest
from filelock import FileLock
from reviewing import text_task
from standins import WORDS
from tiny_models import text_model

from hard_bench import HardBenchError, HardBenchWarning
from hard_bench.catalog import TASKS
from hard_bench.labels import suspects
from hard_bench.labels.suspects import ensure_suspects, stored_suspects
from hard_bench.records.tables import as_dataset, as_table
from hard_bench.sources import open_source


@pytest.fixture
def make(standin, monkeypatch):
    return lambda *arguments, **more: text_task(standin, monkeypatch, *arguments, **more)


@pytest.fixture
def cached_model(monkeypatch, tmp_path):
    """Puts a tiny model in the Hub's cache, as the commit that a name now stands for."""

    def put(name, commit, kind="bert"):
        folder = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        text_model(folder / "snapshots" / commit, kind)
        (folder / "refs").mkdir(exist_ok=True)
        (folder / "refs/main").write_text(commit)

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return put


@pytest.mark.parametrize(
    "words", [("a dull film ", "a fine film "), ("这部电影很差", "这部电影很好")]
)
def test_flipped_labels_are_found_kept_and_dropped_when_the_rows_change(workspace, make, words):
    texts, labels = [f"{words[row % 2]}{row}" for row in range(100)], [0, 1] * 50
    labels[10], labels[33] = 1, 0
    source = make(texts, labels)
    assert stored_suspects(workspace, source) is None
    found = ensure_suspects(workspace, dataclasses.replace(source, tests={}))
    assert np.flatnonzero(found.flagged).tolist() == [10, 33]
    assert found.guess.tolist() == [0, 1] * 50 and found.caveat is None
    assert np.array_equal(stored_suspects(workspace, source).suspicion, found.suspicion)
    changed = make(texts, [0, 1] * 50)
    assert stored_suspects(workspace, changed) is None
    assert not ensure_suspects(workspace, changed).flagged.any()


def test_copies_do_not_vouch_for_each_other_and_a_blind_model_says_so(workspace, make):
    forms = ("word{0}", "Word{0}!", " WORD{0} ", "word{0}")
    texts = [form.format(row) for row in range(60) for form in forms]
    with pytest.warns(HardBenchWarning, match="No row is a suspect"):
        found = ensure_suspects(workspace, make(texts, np.repeat([0, 1] * 30, 4)))
    assert not found.flagged.any()


def test_a_pair_is_judged_by_what_its_texts_share(workspace, make):
    labels = [0, 1] * 50
    pairs = [(f"w{row} x{row}", f"w{(row + 2 * labels[row]) % 100}") for row in range(100)]
    found = ensure_suspects(workspace, make(pairs, labels, name="rte"))
    assert found.guess.tolist() == labels


def test_a_label_with_one_row_or_none_is_named_and_the_rest_works(workspace, make):
    labels = [0, 1] * 30 + [2]
    texts = [f"{('dull', 'fine', 'dull')[label]} {row}" for row, label in enumerate(labels)]
    labels[0] = 1
    with pytest.warns(HardBenchWarning, match="'one', 'none'"):
        found = ensure_suspects(workspace, make(texts, labels, ("a", "b", "one", "none")))
    assert np.flatnonzero(found.flagged).tolist() == [0]


@pytest.mark.parametrize("texts", [["", ""], ["a", "b"], ["a"] * 8, list("abcdefgh")])
def test_rows_with_nothing_to_learn_give_no_suspects(workspace, make, texts):
    with pytest.warns(HardBenchWarning):
        found = ensure_suspects(workspace, make(texts, [0, 1] * (len(texts) // 2)))
    assert not found.flagged.any() and np.isfinite(found.suspicion).all()


def test_digits_need_no_download_and_a_damaged_record_is_named(workspace, monkeypatch):
    monkeypatch.delenv("HARD_BENCH_IMAGE_JUDGE")
    source = open_source(TASKS["digits"])
    labels, table = source.labels.copy(), as_table(source.train)
    labels[::20] = (labels[::20] + 3) % 10
    rows = as_dataset(table.set_column(1, "label", [labels]), source.train.features)
    found = ensure_suspects(workspace, dataclasses.replace(source, train=rows))
    assert found.method.endswith("pixels")
    assert (
        found.flagged[::20].mean() > 0.7 and found.flagged[::20].sum() > 0.9 * found.flagged.sum()
    )
    path = workspace.suspects_path("digits")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(HardBenchError, match="damaged"):
        stored_suspects(workspace, source)


@pytest.mark.filterwarnings("ignore:.*(suspect|vouch)")
@pytest.mark.parametrize(
    ("text", "default"),
    [("a café film", "intfloat/e5-small-v2"), ("这部电影 ok", suspects.MULTILINGUAL_JUDGE)],
)
def test_texts_are_judged_by_a_pretrained_model_by_default(
    workspace, make, monkeypatch, cached_model, text, default
):
    monkeypatch.delenv("HARD_BENCH_TEXT_JUDGE")
    cached_model(default, "a" * 40)
    found = ensure_suspects(workspace, make([f"{text} {row}" for row in range(20)], [0, 1] * 10))
    assert found.header.features == f"{default}@aaaaaaaa"


@pytest.mark.parametrize(
    ("task", "variable", "default"),
    [
        ("sst2", "HARD_BENCH_TEXT_JUDGE", "e5-small"),
        ("cifar10", "HARD_BENCH_IMAGE_JUDGE", "resnet"),
        ("imagenet", "HARD_BENCH_IMAGE_JUDGE", "dinov2"),
    ],
)
def test_no_weak_judge_takes_the_place_of_one_that_is_out_of_reach(
    cli, standin, workspace, monkeypatch, task, variable, default
):
    monkeypatch.delenv(variable)
    standin(task)
    message = cli("build", task, "--drop-suspects", status=2).err
    assert default in message and not workspace.suspects_path(task).exists()
    monkeypatch.setenv(*message.split()[-1].split("="))
    cli("build", task, "--drop-suspects")


@pytest.mark.filterwarnings("ignore:.*(suspect|vouch)")
def test_a_judge_whose_name_has_moved_to_other_weights_judges_again(workspace, make, cached_model):
    source = make([f"{WORDS[row % 7]} {WORDS[row % 11]}" for row in range(40)], [0, 1] * 20)
    cached_model("lab/judge", "a" * 40)
    first = ensure_suspects(workspace, source, ["lab/judge"])
    assert suspects.judges_to_ask(workspace, source, ["lab/judge"]) == []
    cached_model("lab/judge", "b" * 40, "gpt2")
    with pytest.raises(HardBenchError, match="--drop-suspects --judge lab/judge"):
        suspects.judge_rows(workspace, source, first.header)
    second = ensure_suspects(workspace, source, ["lab/judge"])
    assert second.method != first.method and not np.allclose(second.suspicion, first.suspicion)

    unrecorded = second.header.model_copy(update={"features": "lab/judge", "identities": ()})
    dataclasses.replace(second, header=unrecorded).write(workspace.suspects_path("sst2"))
    assert suspects.judges_to_ask(workspace, source, []) == []
    assert suspects.judges_to_ask(workspace, source, ["lab/judge"])


def test_a_remembered_filter_finds_its_suspects_outside_the_lock(
    cli, standin, workspace, monkeypatch
):
    def find(*arguments):
        held.append(FileLock(workspace.root / ".locks/workspace.lock", is_singleton=True).is_locked)
        return real(*arguments)

    standin("rte")
    held, real = [], suspects._find
    monkeypatch.setattr(suspects, "_find", find)
    cli("build", "rte", "--drop-suspects")
    workspace.suspects_path("rte").unlink()
    cli("build", "rte")
    assert held == [False, False]
