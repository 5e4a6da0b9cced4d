"""What `regenerate` says before it works."""

import time
from pathlib import Path

import pytest
from killing import killed_at
from tiny_models import text_model

from hard_bench.models.classifier import Classifier
from hard_bench.records.scores import Scores
from hard_bench.regenerate import plan
from hard_bench.regenerate.plan import in_words
from hard_bench.regenerate.predictor import Predictors
from hard_bench.regenerate.settings import PredictorSettings, ScoreOptions
from hard_bench.scoring import Scorer
from hard_bench.sources import open_source
from hard_bench.training.processes import new_accelerator


@pytest.fixture
def timed(monkeypatch):
    """Even a tiny run is timed."""
    monkeypatch.setattr(plan, "LEAST_WORK_TO_TIME", 0)
    monkeypatch.setattr(plan, "_MOST_TIMED_STEPS", 2)


@pytest.mark.usefixtures("timed")
def test_a_bare_run_tells_the_time_and_what_it_replaces_for_all_tasks_before_any_work(
    cli, standin, tmp_path, capsys, workspace
):
    for name in ("rte", "sst2"):
        standin(name)
        cli("build", name)
    with killed_at(Predictors, "scores"):
        cli("regenerate", "--predictor", text_model(tmp_path / "model"))
    said = capsys.readouterr().err.splitlines()
    for name in ("rte", "sst2"):
        replaced, expected = (line for line in said if line.startswith(f"{name}:"))
        assert (
            "paper edition" in replaced and f"hard-bench build {name} --edition paper" in replaced
        )
        assert "second" in expected and "to train" in expected and "to score" in expected
        assert workspace.record(name).edition == "paper"
    assert any(line.startswith("In all") for line in said)


def test_timing_changes_no_score_and_short_or_finished_work_is_not_timed(
    cli, standin, tmp_path, request
):
    standin("rte")
    command = ("regenerate", "rte", "--predictor", text_model(tmp_path / "model"), "--home")
    assert "expect" not in cli(*command, tmp_path / "plain").err
    request.getfixturevalue("timed")
    assert "expect" in cli(*command, tmp_path / "timed").err
    assert "expect" not in cli(*command, tmp_path / "timed").err
    plain, after_timing = (
        Scores.read(tmp_path / home / "scores/rte/local.parquet") for home in ("plain", "timed")
    )
    assert after_timing.table.equals(plain.table)


@pytest.mark.usefixtures("timed")
def test_the_time_follows_from_the_speed_the_rows_the_epochs_and_the_predictors(
    standin, monkeypatch
):
    # On this clock, training on an image takes 3 seconds, and scoring one 2.
    now, forward, score = [0], Classifier.forward, Scorer.__call__

    def slow_forward(model, pixel_values):
        now[0] += 3 * len(pixel_values) * model.training
        return forward(model, pixel_values=pixel_values)

    def slow_score(scorer, inputs, labels):
        now[0] += 2 * len(labels)
        return score(scorer, inputs, labels)

    monkeypatch.setattr(Classifier, "forward", slow_forward)
    monkeypatch.setattr(Scorer, "__call__", slow_score)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    source = open_source(standin("cifar10", train_rows=50))
    settings = PredictorSettings.of(source.task, ScoreOptions(epochs=4, batch_size=8, predictors=5))
    found = plan.expected_seconds(Predictors(source, settings, Path("work"), new_accelerator()))
    assert found == pytest.approx((3 * 50 * 4 * 5, 2 * 50 * 5))


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        (0.1, "1 second"),
        (119, "119 seconds"),
        (5400, "90 minutes"),
        (9e4, "25 hours"),
        (3e5, "3 days"),
    ],
)
def test_a_time_is_given_in_a_fitting_unit(seconds, words):
    assert in_words(seconds) == words
