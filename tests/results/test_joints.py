"""One workspace gives the same figures and the same winner in every form."""

import html
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hard_bench
from hard_bench.results.estimates import Estimate
from hard_bench.results.splits import SplitResult
from hard_bench.results.tables import Number, Table
from hard_bench.splits.build import build_task

TASKS = ("sst2", "rte")


@pytest.fixture(autouse=True)
def _blank_plots(monkeypatch):
    """These tests read no plot, and drawing would take most of their time."""
    monkeypatch.setattr("hard_bench.results.plots.draw", lambda *_: {"svg": b"<svg/>"})


@pytest.fixture
def fit(standin, workspace):
    """Runs a method that is right on a share of the rows, and a little more with each seed."""
    truth = {}
    for name in TASKS:
        build_task(workspace, standin(name, test_rows=300))
        truth[name] = np.array(hard_bench.load(f"{name}_loss")["test"]["label"])

    def method(train, seed, share, order):
        def predict(test):
            labels = truth["sst2" if "sentence" in test.column_names else "rte"]
            right = np.random.default_rng(order).permutation(300) < 300 * share + seed
            return np.where(right, labels, 1 - labels)

        return predict

    def run(name, share, order):
        params = {"share": share, "order": order}
        return hard_bench.experiment(
            TASKS, method, name=name, params=params, splits=["random", "loss"]
        )

    return run


def text_of(page):
    return html.unescape(re.sub("<[^>]+>", "", page)).replace("−", "-")


@pytest.mark.parametrize(
    ("shares", "contenders"), [((0.8, 0.79, 0.7), ["a", "b"]), ((0.9, 0.8, 0.79), ["a"])]
)
def test_every_form_has_the_same_figures_and_the_same_winner(
    fit, cli, workspace, shares, contenders
):
    tables = {
        name: fit(name, share, order)
        for order, (name, share) in enumerate(zip("abc", shares, strict=True))
    }
    opening = cli("report", "--export", "paper").out
    report = json.loads((workspace.root / "report.json").read_text())
    board = json.loads(cli("leaderboard", "--json").out)["boards"][0]
    terminal, page = (
        cli("leaderboard").out,
        text_of((workspace.root / "report.html").read_text("utf-8")),
    )

    best, winner = report["answer"]["best"], None if contenders[1:] else "a"
    for verdict in (best, board):
        assert (verdict["winner"], verdict["could_be_first"]) == (winner, contenders)
    for words in (
        opening,
        page,
        terminal,
        (workspace.root / "leaderboard.html").read_text("utf-8"),
    ):
        assert ("b could be first too" in words) == (winner is None)
    assert (
        ("a holds up best" in opening) == ("a leads, beyond noise" in terminal) == (winner == "a")
    )

    methods = pd.read_csv("paper/table-methods.csv").set_index(["method", "task", "split"])
    splits = pd.read_csv("paper/table-accuracies.csv").query("split == 'loss'")
    latex = re.sub(r"\$-\$", "-", Path("paper/table-methods.tex").read_text())
    for (name, table), row in zip(tables.items(), board["rows"], strict=True):
        assert row["mean"]["value"] == pytest.approx(methods.accuracy[name, "mean", "loss"])
        for place, task in enumerate(TASKS):
            (own,) = (
                r for r in table.to_dict()["splits"] if (r["task"], r["split"]) == (task, "loss")
            )
            (result,) = (
                r
                for t in report["tasks"]
                if t["name"] == task
                for r in t["results"]
                if r["name"] == name
            )
            side, cell = result["curve"][0]["selections"]["loss"], methods.loc[name, task, "loss"]
            exported = splits[splits.method == name].iloc[place]
            accuracies = [side["accuracy"], row["scores"][task], cell.accuracy, exported.accuracy]
            assert accuracies == pytest.approx([own["accuracy"]] * 4)
            assert side["gap"] == own["gap"]
            gap = [own["gap"][key] for key in ("value", "low", "high")]
            for other in (cell, exported):
                assert [other.gap, other.gap_low, other.gap_high] == pytest.approx(gap)
            shown = "{:+z.1f} ({:+z.1f}, {:+z.1f})".format(*np.multiply(gap, 100))
            assert shown in repr(table) and shown in page
            assert all(f"{100 * own['accuracy']:.1f}" in each for each in (latex, terminal, page))
    # The opening's interval is the table's, the same way round.
    second = methods.loc["b", "mean", "loss"]
    ends = f"({100 * second.difference_low:+.1f}, {100 * second.difference_high:+.1f})"
    assert all(ends in each for each in (opening, page, latex))


def test_an_intervals_ends_stand_beside_it_in_csv_though_the_first_row_has_none():
    table = Table("gaps", [{"gap": None, "seeds": 2}, {"gap": Estimate(2, 1, 3), "seeds": 2}])
    assert table.to_csv() == "gap,gap_low,gap_high,seeds\n,,,2\n2,1,3,2\n"


def test_a_new_figure_is_a_column_in_every_form(fit, cli, workspace, monkeypatch):
    figures = SplitResult.figures
    monkeypatch.setattr(
        SplitResult, "figures", lambda self: figures(self) | {"luck": Number(0.1234)}
    )
    table = fit("a", 0.8, 0)
    report = json.loads(cli("report", "--json", "--export", "paper").out)
    assert (
        table.to_dict()["splits"][0]["luck"]
        == pd.read_csv("paper/table-accuracies.csv").luck[0]
        == 0.1234
    )
    assert report["tasks"][0]["results"][0]["curve"][0]["selections"]["loss"]["luck"] == 0.1234
    for text in (
        repr(table),
        *(
            Path(f).read_text("utf-8")
            for f in ("paper/table-accuracies.tex", "hard-bench/report.html")
        ),
    ):
        assert "luck" in text and "12.3" in text


def test_runs_of_a_methods_earlier_code_are_on_no_page(standin, workspace, cli):
    build_task(workspace, standin("sst2"))
    for label, splits in ((0, ["random", "loss"]), (1, ["loss"])):
        hard_bench.experiment(
            "sst2",
            lambda train, label=label: lambda test: [label] * len(test),
            name="m",
            splits=splits,
        )
    report = json.loads(cli("report", "--json").out)
    assert [row["split"] for row in report["methods"]["rows"]] == ["loss"] and len(
        report["left_out"]
    ) == 3
    assert len(json.loads(cli("leaderboard", "--json").out)["boards"]) == 1


def test_every_command_on_the_page_runs_and_measures_what_was_missing(standin, workspace, cli):
    build_task(workspace, standin("cifar10"))
    home = workspace.root.rename(workspace.root.with_name("it's mine"))
    settings = ["--epochs", 1, "--learning-rate", 0.003, "--mix", "mixup", "--home", home]
    cli("train", "cifar10", "--model", "ffn", "--splits", "loss", "--seeds", 1, *settings)
    done = set()
    while True:
        (task,) = json.loads(cli("report", "--json", "--home", home).out)["tasks"]
        page = (home / "report.html").read_text("utf-8")
        commands = map(html.unescape, re.findall('<code class="command">(.*?)</code>', page))
        if not (command := next((each for each in commands if each not in done), None)):
            break
        done.add(command)
        cli(*shlex.split(command)[1:])
    assert all(word in " ".join(done) for word in ("--perturb", "--seeds 3", "--export"))
    # Each command repeats the settings, or its runs would be another method's.
    assert sum(result["model"] == "ffn" for result in task["results"]) == 1
    assert all(count["measured"] == count["of"] for count in task["coverage"].values())
