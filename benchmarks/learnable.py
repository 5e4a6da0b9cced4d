"""Which hard splits rank learners as random rows do?

    python benchmarks/learnable.py choose sst2 trec
    python benchmarks/learnable.py confirm sst2 emotion banking77 cifar10 ag_news
    python benchmarks/learnable.py plot

`choose` compares recipes on rows held out from the training set, and `confirm` tries the default
on the test set. Both need a mirror, resume, and add their figures to learnable.json.
"""

import hashlib
import json
import re
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from learners import IMAGE_LEARNERS, TEXT_LEARNERS, Probe, Rows
from matplotlib.figure import Figure
from scipy.stats import kendalltau

from hard_bench.catalog import TASKS
from hard_bench.kinds.images import decode
from hard_bench.labels.judges import SampledJudge, duplicate_groups, find_judge
from hard_bench.labels.learnable import ensure_judgements
from hard_bench.records.files import write_bytes
from hard_bench.records.tables import as_dataset, as_table, column_values, labels_of
from hard_bench.records.workspace import Workspace, cache_dir
from hard_bench.regenerate.own_data import tasks_to_regenerate
from hard_bench.selection import Selection, select_rows
from hard_bench.selection.per_label import (
    hardest_per_label,
    random_scores,
    rank_within_label,
    top_share_per_label,
)
from hard_bench.sources import open_source
from hard_bench.sources.locations import mirror
from hard_bench.sources.own.options import OwnOptions
from hard_bench.sources.paper_scores import read_paper_scores
from hard_bench.splits.editions import paper_scores

FIGURES = Path(__file__).with_suffix(".json")
WORK = cache_dir() / "benchmark-learnable"
SEEDS, DEV_ROWS = range(3), 800
MINILM, E5 = "sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"


@dataclass(frozen=True)
class Recipe:
    predictor: str = "tfidf"
    judges: tuple[str, ...] = (MINILM, E5)
    # None is one over the number of labels, as in the default recipe.
    least_support: float | None = 0.5
    # Shares of each label's ranking, from the top: the one left out, and the one shuffled.
    skipped: float = 0
    shuffled: float = 0


RECIPES = {
    "two judges": Recipe(),
    "two judges, chance": Recipe(least_support=None),
    "no judge": Recipe(judges=()),
    "one judge": Recipe(judges=(E5,)),
    "two judges, 0.2": Recipe(least_support=0.2),
    "two judges, 0.4": Recipe(least_support=0.4),
    "two judges, 0.65": Recipe(least_support=0.65),
    "two judges, 0.8": Recipe(least_support=0.8),
    "two judges, skip 5%": Recipe(skipped=0.05),
    "two judges, shuffle 25%": Recipe(shuffled=0.25),
    "no judge, paper's predictor": Recipe(predictor="paper", judges=()),
    "two judges, paper's predictor": Recipe(predictor="paper"),
    "one judge, MiniLM predicts": Recipe(predictor=MINILM, judges=(E5,)),
}


@cache
def source_of(name):
    if name in TASKS:
        return open_source(TASKS[name])
    label = "coarse_label" if name == "trec" else "label"
    options = OwnOptions(name, ["text"], label, str(mirror() / name / "test.parquet"))
    (path,) = map(str, (mirror() / name).glob("train*.parquet"))
    return open_source(tasks_to_regenerate(Workspace(WORK / "home"), [path], options)[0][0])


def rows_of(source, split):
    cells = list(column_values(split, source.task.inputs[0]))
    if source.task.image:
        return Rows(
            np.array([decode(cell, row) for row, cell in enumerate(cells)]), labels_of(split)
        )
    return Rows(np.array(cells, dtype=object), labels_of(split))


class Choice:
    """A task's training set, less the rows that stand in for its test set."""

    def __init__(self, name):
        whole = source_of(name)
        rows, groups = rows_of(whole, whole.train), duplicate_groups(whole)
        order = np.random.default_rng(0).permutation(len(groups))
        if name == "sst2":
            # It is tested on sentences, but most of its training rows are phrases of sentences.
            order = order[[t.endswith(". ") and t.count(" ") > 10 for t in rows.inputs[order]]]
        self.dev = rows[order[:DEV_ROWS]]
        held_out = "\n".join(self.dev.inputs)
        is_part = np.array([text.count(" ") > 2 and text in held_out for text in rows.inputs])
        self.kept = np.flatnonzero(~is_part & ~np.isin(groups, groups[order[:DEV_ROWS]]))
        self.train, self.groups = rows[self.kept], groups[self.kept]
        train = as_dataset(as_table(whole.train).take(self.kept), whole.train.features)
        self.source = replace(whole, train=train, train_digests=whole.train_digests[self.kept])
        self.folder = WORK / name
        self.judge = cache(
            lambda judge: SampledJudge(
                self.source, find_judge(whole.task, judge), self.groups, self.folder
            )
        )
        self.difficulty = cache(self._difficulty)

    def _difficulty(self, predictor):
        if predictor == "paper":
            return np.asarray(read_paper_scores(self.source.task)["loss"])[self.kept]
        return 1 - self.judge(predictor).support(np.arange(len(self.kept)))

    def select(self, recipe):
        labels, k = self.train.labels, self.source.task.k
        difficulty = self.difficulty(recipe.predictor).copy()
        skipped = top_share_per_label(difficulty, labels, recipe.skipped)
        shuffled = top_share_per_label(difficulty, labels, recipe.shuffled)
        difficulty[shuffled] = difficulty.max() + 1 + self.groups[shuffled] / 2**64
        difficulty[skipped] = -1
        least = recipe.least_support or 1 / len(self.source.task.labels)
        return approved_rows(difficulty, labels, k, [*map(self.judge, recipe.judges)], least)


def approved_rows(difficulty, labels, k, judges, least_support):
    ranked, chosen = hardest_per_label(difficulty, labels, len(labels)), np.empty(0, int)
    for top in np.array_split(ranked, len(ranked) // 200):
        top = top[np.bincount(labels[chosen], minlength=labels.max() + 1)[labels[top]] < k]
        for judge in judges:
            top = top[judge.support(top) >= least_support]
        chosen = np.concatenate([chosen, top])
    return chosen[rank_within_label(labels[chosen]) < k]


def choose(name, recipes=RECIPES):
    choice, learners = Choice(name), probes_of(TEXT_LEARNERS)
    task = choice.source.task
    trial = Trial("choose", name, choice.train, choice.dev, learners, task.k)
    for title, recipe in recipes.items():
        if recipe.predictor != "paper" or task.paper:
            trial.measure(title, choice.select(recipe))


def confirm(name):
    source = source_of(name)
    task, labels = source.task, source.labels
    workspace = Workspace(WORK / "home")
    judged = ensure_judgements(workspace, source, task.k)
    approved = np.flatnonzero(judged.approved)
    splits = {"learnable": hardest_per_label(judged.difficulty, labels, task.k, approved)}
    keep("confirm", name, "recipe", judged.header.recipe.model_dump())
    if task.paper:
        scores = paper_scores(source)
        for by in ("loss", "gradnorm", "random"):
            splits[by] = select_rows(Selection(by), scores, task.k).rows
        doubtful = doubtful_rows(name, labels)
        for title, rows in {**splits, "all": np.arange(len(labels))}.items():
            rated = doubtful[rows].compressed()
            keep("ratings", name, title, {"rated": len(rated), "doubtful": int(rated.sum())})
    train, test = rows_of(source, source.train), rows_of(source, source.tests["test"])
    if name == "ag_news":  # Its texts are long.
        test = test[np.random.default_rng(0).choice(len(test.labels), 2000, replace=False)]
    learners = IMAGE_LEARNERS if task.image else TEXT_LEARNERS
    trial = Trial("confirm", name, train, test, learners, task.k)
    trial.measure("learnable", splits["learnable"])
    if name == "sst2":
        trial.measure("loss", splits["loss"])
    else:
        # How much of a gap judges give up, and what that buys.
        groups, features = duplicate_groups(source), workspace.features_dir(task.name)
        judges = [
            SampledJudge(source, find_judge(task, each), groups, features)
            for each in judged.header.locations
        ]
        trial.measure("support 0.5", approved_rows(judged.difficulty, labels, task.k, judges, 0.5))
        trial.measure("no judge", hardest_per_label(judged.difficulty, labels, task.k))
    rows, k = splits["learnable"], task.k // 4
    quarter = Trial("a quarter of k", name, train, test, probes_of(learners), k)
    quarter.measure("learnable", rows[rank_within_label(labels[rows]) < k])


def probes_of(learners):
    return {name: each for name, each in learners.items() if isinstance(each, Probe)}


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


class Trial:
    """Trains every learner on a split's rows, beside a new random draw for each seed."""

    def __init__(self, stage, name, train, test, learners, k):
        self.stage, self.name, self.learners = stage, name, learners
        self.train, self.test = train, test
        scores = (random_scores(len(train.labels), seed) for seed in SEEDS)
        draws = [hardest_per_label(each, train.labels, k) for each in scores]
        self.control = None
        self.control = self._record("random", draws)

    def measure(self, title, rows):
        self._record(title, [rows] * len(SEEDS))

    def _record(self, title, draws):
        found = {
            name: [self._accuracy(learner, rows, seed) for seed, rows in enumerate(draws)]
            for name, learner in self.learners.items()
        }
        means = np.mean(list(found.values()), axis=1)
        entry = {"rows": len(draws[0])}
        if self.control is not None:
            entry["tau"] = round(float(kendalltau(self.control, means).statistic), 2)
            entry["gap"] = round(float(np.mean(self.control - means)), 1)
        print(self.name, f"{title:32}", *(f"{mean:5.1f}" for mean in means), entry, flush=True)
        keep(self.stage, self.name, title, entry | {"accuracy": found})
        return means

    def _accuracy(self, learner, rows, seed):
        folder, seed = WORK / self.name, seed * learner.is_seeded
        key = f"{self.stage} {learner} {seed} {hashlib.sha256(np.sort(rows)).hexdigest()}"
        path = folder / "runs.json"
        if key not in read_json(path):
            found = learner.accuracy(self.train[np.sort(rows)], self.test, seed, folder)
            write_bytes(path, json.dumps(read_json(path) | {key: round(100 * found, 2)}).encode())
        return read_json(path)[key]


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
