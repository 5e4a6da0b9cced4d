import runpy
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import numpy as np
import pytest
import torch
from launching import ROOT
from simulated_runs import stored_runs

import hard_bench
from hard_bench import HardBenchError
from hard_bench.records.runs import Run, superseded


@pytest.fixture(autouse=True)
def _sst2(standin, monkeypatch, workspace):
    standin("sst2", test_rows=50)
    monkeypatch.setenv("HARD_BENCH_HOME", str(workspace.root))


def guess(train):
    return lambda test: np.random.randint(0, 2, len(test))


def test_the_method_gets_the_published_splits_and_no_test_label():
    seen = []

    def read_the_word(train, seed):
        seen.append((seed, set(train["sentence"])))

        def predict(test):
            assert "label" not in test.column_names
            return ["good" in text for text in test["sentence"]]

        return predict

    table = hard_bench.experiment("sst2", read_the_word, shots=4, seeds=2)
    splits = [hard_bench.load(f"sst2_{by}", 4)["train"] for by in ("loss", "gradnorm", "random")]
    assert seen[:3] == [(0, set(split["sentence"])) for split in splits]
    assert seen[3] == (1, seen[0][1]) and seen[5][1] != seen[2][1]
    assert str(table).count("100.0 ± 0.0") == 3


def test_global_randomness_is_seeded_and_given_back():
    np.random.seed(3)
    first = hard_bench.experiment("sst2", guess).to_dict()
    assert np.random.random() == np.random.RandomState(3).random_sample()
    assert hard_bench.experiment("sst2", guess).to_dict() == first


def test_a_named_method_is_stored_and_fitted_again_unless_reuse_is_asked_for(workspace):
    hard_bench.experiment("sst2", guess)
    assert stored_runs(workspace.runs_dir) == []
    calls = []
    run = partial(hard_bench.experiment, "sst2", name="mine", splits="loss", seeds=2)

    def counting(train):
        calls.append(1)
        return guess(train)

    first = run(counting)
    assert str(run(counting)) == str(first) and len(calls) == 4
    assert str(run(counting, reuse=True)) == str(first) and len(calls) == 4
    run(counting, reuse=True, seeds=3)
    assert len(calls) == 5 and len(counted_runs(workspace)) == 3
    assert str(run(constant, reuse=True)) == str(first)
    run(counting, reuse=True, overwrite=True)
    assert len(calls) == 7 and len(counted_runs(workspace)) == 2


def counted_runs(workspace):
    """The task, seed and answer on the first test row, of each run that reports count."""
    runs = stored_runs(workspace.runs_dir)
    older = superseded(run.record for run in runs)
    return sorted(
        (
            run.spec.task,
            run.spec.seed,
            run.predictions["test", "original"].probabilities[0].argmax(),
        )
        for run in runs
        if run.spec.name not in older
    )


def constant(train, label=0):
    return lambda test: [label] * len(test)


@dataclass
class Constant:
    label: int

    def __call__(self, train):
        return constant(train, self.label)


def defined(source, **names):
    module = ModuleType("users_module")
    vars(module).update(names)
    exec(source, vars(module))
    return module


@pytest.mark.parametrize(
    "make",
    [
        lambda n: partial(constant, label=n),
        lambda n: lambda train: constant(train, n),
        lambda n: partial(lambda train, labels: constant(train, labels[0]), labels=np.array([n])),
        Constant,
        lambda n: defined(f"def fit(train): return lambda test: [{n}] * len(test)").fit,
    ],
)
def test_other_code_under_one_name_replaces_the_runs_of_every_task(standin, workspace, make):
    standin("rte")
    run = partial(hard_bench.experiment, splits="loss", seeds=1, name="mine")
    run("sst2", make(0))
    run("rte", make(0))
    assert counted_runs(workspace) == [("rte", 0, 0), ("sst2", 0, 0)]
    run("rte", make(1), shots=2)
    assert counted_runs(workspace) == [("rte", 0, 1)]


def test_runs_from_before_a_changed_helper_stop_counting(standin, workspace):
    standin("rte")
    helpers = defined("seen = []\ndef label(): return 0")
    source = (
        "def fit(train):\n helpers.seen.append(train)\n return constant(train, helpers.label())"
    )
    fit = defined(source, helpers=helpers, constant=constant).fit
    run = partial(hard_bench.experiment, fit=fit, splits="loss", seeds=1, name="mine")
    run("sst2")
    run("rte")
    assert len(counted_runs(workspace)) == 2
    exec("def label(): return 1", vars(helpers))
    run("rte", shots=2)
    assert counted_runs(workspace) == [("rte", 0, 1)]


def test_a_change_in_a_file_that_the_method_reads_mixes_no_runs(workspace, tmp_path, capsys):
    def fit(train):
        return constant(train, int((tmp_path / "label").read_text()))

    run = partial(hard_bench.experiment, "sst2", fit, name="mine")
    (tmp_path / "label").write_text("0")
    run(splits="loss", seeds=3)
    (tmp_path / "label").write_text("1")
    run(splits=["random", "loss"], seeds=1)
    assert counted_runs(workspace) == [("sst2", 0, 1)] * 2
    assert "leave out 2 runs" in capsys.readouterr().err

    (tmp_path / "label").write_text("0")
    run(splits="gradnorm", seeds=1)
    run(splits="loss", seeds=1, on="dev")
    kept = [each.record for each in stored_runs(workspace.runs_dir)]
    current = {r.spec.selection for r in kept if r.spec.name not in superseded(kept)}
    assert current == {"gradnorm", "loss"} and len(superseded(kept)) == 4


def test_a_script_gives_one_table_and_a_notebooks_next_cell_another(standin, workspace):
    standin("rte")
    run = partial(hard_bench.experiment, splits="loss", seeds=1, name="mine", overwrite=True)
    session = {"run": run, "constant": constant, "label": 0}
    script = """
def fit(train):
    assert column in train.column_names
    return constant(train, label)
for task, column in [("sst2", "sentence"), ("rte", "sentence1")]:
    run(task, fit)
"""
    exec(script, session)
    assert counted_runs(workspace) == [("rte", 0, 0), ("sst2", 0, 0)]
    for cell in ("run('rte', fit)", "label, column = 1, 'sentence'", "run('sst2', fit)"):
        exec(cell, session)
    assert counted_runs(workspace) == [("sst2", 0, 1)]
    exec("run('sst2', fit, shots=2, reuse=True, overwrite=False)", session)
    assert counted_runs(workspace) == [("sst2", 0, 1)] * 2


def test_another_function_on_another_task_replaces_the_earlier_runs(standin, workspace):
    standin("rte")
    run = partial(hard_bench.experiment, splits="loss", seeds=1, name="mine")
    run("sst2", constant)
    run("rte", lambda train: constant(train, 1))
    assert counted_runs(workspace) == [("rte", 0, 1)]


def test_params_reach_the_method_and_name_its_runs(workspace):
    def guesses(fit, **options):
        table = hard_bench.experiment("sst2", fit, splits="loss", seeds=1, name="mine", **options)
        run = Run.read(workspace.runs_dir / table.to_dict()["splits"][0]["runs"][0])
        assert run.record.cost.peak_memory_bytes is None
        return set(run.predictions["test", "original"].probabilities.argmax(axis=1))

    assert guesses(constant) == {0}
    assert guesses(constant, params={"label": np.int64(1)}) == {1}
    assert guesses(constant, params={"label": 1}) == {1}
    assert guesses(lambda train: constant(train, 1), overwrite=True) == {1}
    assert len(stored_runs(workspace.runs_dir)) == 2
    with pytest.raises(HardBenchError, match="no parameter `lable`"):
        guesses(constant, params={"lable": 1})


def test_several_tasks_give_one_table_with_each_tasks_own_columns(standin):
    standin("rte")

    def read_the_word(train, columns, dev="cpu"):
        assert dev == "cpu"
        return lambda test: ["good" in text for text in test[columns[-1]]]

    table = hard_bench.experiment(["sst2", "rte"], read_the_word, seeds=2)
    frame = table.to_pandas().query("task != 'mean'")
    assert sorted(frame["task"]) == ["rte"] * 3 + ["sst2"] * 3 and set(frame["accuracy"]) == {1}
    assert r"read\_the\_word" in table.to_latex() and "<table" in table._repr_html_()
    group = hard_bench.experiment("glue", read_the_word, seeds=1).to_dict()["splits"]
    assert {row["task"] for row in group} == {"sst2", "rte"}


def test_logits_are_stored_as_their_softmax(workspace):
    logits = torch.randn(50, 2, generator=torch.Generator().manual_seed(0))
    logits[0, 0] = -torch.inf
    hard_bench.experiment("sst2", lambda train: lambda test: logits, splits="loss", name="mine")
    stored = stored_runs(workspace.runs_dir)[0].predictions["test", "original"]
    np.testing.assert_allclose(stored.probabilities, logits.softmax(dim=1), atol=1e-6)


def test_perturbed_rows_keep_their_columns_and_the_table_gives_the_loss():
    test = hard_bench.load("sst2_loss")["test"]
    changed = set()

    def right_as_written(train):
        def predict(rows):
            known = test.select(rows["row"][:])
            assert rows["idx"][:] == known["idx"][:] and "label" not in rows.column_names
            pairs = zip(rows, known, strict=True)
            fooled = [a["sentence"] != b["sentence"] and a["row"] % 5 == 0 for a, b in pairs]
            changed.update(np.array(rows["row"][:])[fooled])
            return np.array(known["label"][:]) ^ fooled

        return predict

    table = hard_bench.experiment("sst2", right_as_written, splits="loss", perturb=True)
    (row,) = table.to_dict()["splits"]
    assert row["accuracy"] == 1 and changed
    assert row["robustness"]["drop"]["value"] == pytest.approx(len(changed) / 50)
    assert f"{2 * len(changed)}.0 (" in str(table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": []}, "`task`"),
        ({"reuse": True}, "name="),
        ({"on": "train"}, "`on`"),
        ({"params": {"label": print}}, "`params`"),
        ({"params": [1]}, "`params`"),
        ({"fit": lambda train, rate: None}, "params={'rate'"),
    ],
)
def test_a_wrong_argument_is_named(options, message):
    with pytest.raises(HardBenchError, match=message):
        hard_bench.experiment(**{"task": "sst2", "fit": constant, **options})


def test_the_hard_split_is_placed_among_the_samplings(workspace):
    figures = hard_bench.experiment("sst2", guess, seeds=1, samplings=9, name="mine").to_dict()
    accuracies = {"random": [], "loss": [], "gradnorm": []}
    for run in stored_runs(workspace.runs_dir):
        accuracies[run.record.spec.selection].append(
            run.predictions["test", "original"].correct.mean()
        )
    sampled, (placed,) = sorted(accuracies["random"]), figures["samplings"]
    assert [placed[key] for key in ("count", "worst", "median", "best")] == [9, *sampled[::4]]
    assert placed["at_or_below"]["loss"] == sum(a <= accuracies["loss"][0] for a in sampled)
    assert len(figures["splits"][0]["accuracies"]) == 1


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda train: None, "returned NoneType"),
        (lambda train: lambda test: [0], r"shape \(1,\)"),
        (lambda train: lambda test: [0.7] * 50, "not label ids"),
        (lambda train: lambda test: ["positive"] * 50, "other than numbers"),
        (lambda train: lambda test: [[2.0, np.nan]] * 50, "NaN"),
    ],
)
def test_wrong_predictions_are_refused_by_name(fit, message):
    with pytest.raises(HardBenchError, match=message):
        hard_bench.experiment("sst2", fit)


def test_the_example_gives_the_known_figures_on_sst2(mirror, monkeypatch, capsys):
    from standins import REAL_TASKS

    from hard_bench.catalog import TASKS

    monkeypatch.setitem(TASKS, "sst2", REAL_TASKS["sst2"])
    runpy.run_path(str(ROOT / "examples" / "sklearn_pipeline.py"))
    lines = [
        line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("tfidf")
    ]
    # Measured without this package.
    assert [line[2:5] for line in lines[1:3]] == [["gradnorm", "3", "45.5"], ["loss", "3", "41.5"]]
    assert lines[3][2] == "100" and lines[3][-2:] == ["0", "0"]
