"""Is the learnable split hard, and does it rank learners as random rows do?

    python benchmarks/learnable.py choose sst2 trec ag_news mrpc
    python benchmarks/learnable.py confirm sst2 ag_news emotion banking77 clinc_oos cifar10
    python benchmarks/learnable.py confirm cola mrpc rte trec
    python benchmarks/learnable.py plot

`choose` compares settings on rows held out from the training set, and `confirm` tries the default
on the test set. Both need a mirror, resume, and add their figures to learnable.json.
"""

import hashlib
import json
import re
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from learners import LEARNERS, TEXT_LEARNERS, Probe, Rows
from matplotlib.figure import Figure
from scipy.stats import kendalltau

from hard_bench.catalog import TASKS
from hard_bench.kinds.images import decode
from hard_bench.labels.judges import SampledJudge, duplicate_groups, find_judge
from hard_bench.labels.learnable import default_judges, ensure_judgements
from hard_bench.labels.probes import Probes
from hard_bench.labels.strictness import DRAWS, Panel, Setting, harder_settings, tried
from hard_bench.records.files import write_bytes
from hard_bench.records.tables import as_dataset, as_table, column_values, labels_of
from hard_bench.records.workspace import Workspace, cache_dir
from hard_bench.regenerate.own_data import tasks_to_regenerate
from hard_bench.results.estimates import Outcomes, difference
from hard_bench.selection import Selection, select_rows
from hard_bench.selection.per_label import hardest_per_label, random_scores
from hard_bench.sources import open_source
from hard_bench.sources.locations import mirror
from hard_bench.sources.own.options import OwnOptions
from hard_bench.splits.editions import paper_scores

FIGURES = Path(__file__).with_suffix(".json")
WORK = cache_dir() / "benchmark-learnable"
SEEDS, DEV_ROWS = range(3), 800
# These have k = 100, and are measured by the mean accuracy over labels.
SMALL_GLUE = ("cola", "mrpc", "rte")
# Samples of the test sets that would take longest.
TEST_ROWS = {"ag_news": 2000, "cifar10": 5000}
# Beside the settings that a build tries: no judge, with the top cut off and with a draw.
UNJUDGED = [Setting(0), Setting(0, temperature=0.5)]


@cache
def source_of(name):
    if name in TASKS:
        return open_source(TASKS[name])
    label = {"trec": "coarse_label", "clinc_oos": "intent"}.get(name, "label")
    options = OwnOptions(name, ["text"], label, str(mirror() / name / "test.parquet"))
    (path,) = map(str, (mirror() / name).glob("train*.parquet"))
    return open_source(tasks_to_regenerate(Workspace(WORK / "home"), [path], options)[0][0])


def k_of(task):
    return 100 if task.name in SMALL_GLUE else task.k


def rows_of(source, split):
    columns = [list(column_values(split, name)) for name in source.task.inputs]
    if source.task.image:
        inputs = np.array([decode(cell, row) for row, cell in enumerate(columns[0])])
    else:
        cells = columns[0] if len(columns) == 1 else zip(*columns, strict=True)
        inputs = np.fromiter(cells, dtype=object)
    return Rows(inputs, labels_of(split))


def without_dev_rows(whole):
    """A task's source less the training rows that stand in for its test set, and those rows."""
    rows, groups = rows_of(whole, whole.train), duplicate_groups(whole)
    order, is_part = np.random.default_rng(0).permutation(len(groups)), False
    if whole.task.name == "sst2":
        # It is tested on sentences, but most of its training rows are phrases of sentences.
        order = order[[t.endswith(". ") and t.count(" ") > 10 for t in rows.inputs[order]]]
        held_out = "\n".join(rows.inputs[order[:DEV_ROWS]])
        is_part = np.array([text.count(" ") > 2 and text in held_out for text in rows.inputs])
    kept = np.flatnonzero(~(is_part | np.isin(groups, groups[order[:DEV_ROWS]])))
    train = as_dataset(as_table(whole.train).take(kept), whole.train.features)
    source = replace(whole, train=train, train_digests=whole.train_digests[kept])
    return source, rows[order[:DEV_ROWS]]


def choose(name):
    source, dev = without_dev_rows(source_of(name))
    task, labels, groups, k = (
        source.task,
        source.labels,
        duplicate_groups(source),
        k_of(source.task),
    )
    predictor, *judges = (
        SampledJudge(source, find_judge(task, each), groups, WORK / name)
        for each in ("tfidf", *default_judges(task)[0])
    )
    difficulty = 1 - predictor.support(np.arange(len(labels)))
    panel = Panel(judges, labels, np.full(len(labels), np.nan), laxest=0)
    settings = [*DRAWS[:2], *harder_settings(1 / len(task.labels)), *UNJUDGED]
    frozen = {name: each for name, each in LEARNERS[name].items() if isinstance(each, Probe)}
    learners = Learners("choose", name, rows_of(source, source.train), dev, frozen, k)
    probes = Probes([predictor, *judges], labels, groups, k)
    for setting in settings:
        trial = tried(panel, probes, difficulty, setting, k)
        rows = panel.approve(panel.ranking(difficulty, setting, k), setting.least_support, k)
        predicted = trial.model_dump(include={"gap", "tau", "ranks_rightly"})
        learners.measure(str(setting), rows, predicted=predicted)


def confirm(name):
    source = source_of(name)
    labels, k = source.labels, k_of(source.task)
    train, test = rows_of(source, source.train), rows_of(source, source.tests["test"])
    if name in TEST_ROWS:
        test = test[
            np.random.default_rng(0).choice(len(test.labels), TEST_ROWS[name], replace=False)
        ]
    learners = Learners("confirm", name, train, test, LEARNERS[name], k)
    judged = ensure_judgements(Workspace(WORK / "home"), source, k)
    rows = hardest_per_label(judged.difficulty, labels, k, np.flatnonzero(judged.approved))
    learners.measure("learnable", rows, recipe=judged.header.recipe.model_dump())
    if name in ("sst2", "cifar10"):
        scores, doubtful = paper_scores(source), doubtful_rows(name, labels)
        splits = {
            by: select_rows(Selection(by), scores, k).rows for by in ("loss", "gradnorm", "random")
        }
        for title, chosen in {**splits, "learnable": rows, "all": np.arange(len(labels))}.items():
            rated = doubtful[chosen].compressed()
            keep("ratings", name, title, {"rated": len(rated), "doubtful": int(rated.sum())})
        if name == "sst2":
            learners.measure("loss", splits["loss"])


def doubtful_rows(name, labels):
    """Whether a row's label lacks a majority of the people who rated it. Masked if nobody did."""
    if name == "cifar10":
        table = pq.read_table(mirror() / "cifar_n" / "cifar10n.parquet")
        votes = np.array([table[f"random_label{rater}"] for rater in (1, 2, 3)]).T
        return np.ma.array((votes == labels[:, None]).mean(axis=1) <= 0.5)
    # The scale runs from 1 to 25, and 13 is neutral.
    ratings = pq.read_table(mirror() / "sst2_ratings" / "train.parquet")["ratings"].to_pylist()
    shares = [
        np.mean(np.sign(np.subtract(each, 13)) == 2 * label - 1) if each else np.nan
        for each, label in zip(ratings, labels, strict=True)
    ]
    return np.ma.masked_invalid(shares) <= 0.5


class Learners:
    """Trains every learner on a split's rows, beside a new random draw for each seed."""

    def __init__(self, stage, name, train, test, learners, k):
        self.stage, self.name, self.learners = stage, name, learners
        self.train, self.test = train, test
        groups = test.labels if name in SMALL_GLUE else np.zeros_like(test.labels)
        self.parts = [groups == each for each in np.unique(groups)]
        # What each test row adds to an accuracy.
        self.weights = 100 / np.bincount(groups)[groups] / len(self.parts)
        scores = (random_scores(len(train.labels), seed) for seed in SEEDS)
        self.control = self._right([hardest_per_label(each, train.labels, k) for each in scores])
        self._keep("random", self.control, {"k": k, "test_rows": len(test.labels)})

    def measure(self, title, rows, **entry):
        right = self._right([rows] * len(SEEDS))
        means = [(each @ self.weights).mean(axis=1) for each in (self.control, right)]
        gap = difference(self._outcomes(self.control), self._outcomes(right))
        figures = {
            "rows": len(rows),
            "tau": round(float(kendalltau(*means).statistic), 2),
            "gap": round(100 * gap.value, 1),
            "gap_interval": [round(100 * end, 1) for end in (gap.low, gap.high)],
        }
        self._keep(title, right, figures | entry)

    def _outcomes(self, right):
        """The learners' mean. A mean over labels is one over tasks that count equally."""
        values = right.mean(axis=0)
        return [Outcomes(values[:, rows]) for rows in self.parts]

    def _keep(self, title, right, entry):
        found = (right @ self.weights).round(1)
        print(self.name, f"{title:44}", found.mean(axis=1).round(1), entry, flush=True)
        accuracy = dict(zip(self.learners, found.tolist(), strict=True))
        keep(self.stage, self.name, title, entry | {"accuracy": accuracy})

    def _right(self, draws):
        """(learners, seeds, test rows): whether the answer was right."""
        guesses = [
            [self._guesses(learner, np.sort(rows), seed) for seed, rows in enumerate(draws)]
            for learner in self.learners.values()
        ]
        return np.array(guesses) == self.test.labels

    def _guesses(self, learner, rows, seed):
        folder, seed = WORK / self.name, seed * learner.is_seeded
        key = hashlib.sha256(f"{self.stage} {learner} {seed} {rows.tolist()}".encode())
        path = folder / "runs" / f"{key.hexdigest()[:24]}.json"
        if not path.is_file():
            guesses = learner.guesses(self.train[rows], self.test, seed, folder)
            write_bytes(path, json.dumps(guesses.tolist()).encode())
        return read_json(path)


def keep(stage, task, title, entry):
    """Adds to the figures. Two tasks may be running at once."""
    with Workspace(WORK / "home").lock("figures"):
        figures = read_json(FIGURES)
        figures.setdefault(stage, {}).setdefault(task, {})[title] = entry
        # A list of seeds stays on one line.
        text = re.sub(r"\[[^]]*\]", lambda m: "".join(m[0].split()), json.dumps(figures, indent=1))
        write_bytes(FIGURES, f"{text}\n".encode())


def read_json(path):
    return json.loads(path.read_text()) if path.is_file() else {}


def plot():
    figures = read_json(FIGURES)["confirm"]["sst2"]
    figure = Figure(figsize=(8.4, 4.2), layout="constrained")
    titles = {"loss": "The paper's split, sst2_loss", "learnable": "sst2_learnable"}
    for axes, (split, title) in zip(
        figure.subplots(1, 2, sharey=True), titles.items(), strict=True
    ):
        axes.axline((50, 50), slope=1, color="0.6", linewidth=1, label="As from random rows")
        axes.axhline(50, color="0.6", linewidth=1, linestyle=":", label="Chance")
        for marker, name in zip("osD^vP", TEXT_LEARNERS, strict=True):
            x, y = (np.mean(figures[each]["accuracy"][name]) for each in ("random", split))
            axes.scatter(x, y, s=55, marker=marker, label=name, zorder=3)
        axes.set(xlim=(58, 90), ylim=(10, 90), xlabel="Accuracy from random rows (%)")
        axes.set_title(f"{title}: τ = {figures[split]['tau']:+.2f}".replace("-", "−"), fontsize=11)
    figure.axes[0].set_ylabel("Accuracy from hard rows (%)")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    figure.savefig(Path(__file__).parents[1] / "docs" / "learnable.png", dpi=110)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["plot"]:
            plot()
        case ["choose" | "confirm" as stage, *names] if names and mirror():
            for name in names:
                (choose if stage == "choose" else confirm)(name)
        case _:
            sys.exit(__doc__)
