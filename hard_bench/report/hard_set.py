"""What is in a task's hard splits, beside its random one."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from hard_bench.catalog import SCORES
from hard_bench.errors import HardBenchError
from hard_bench.experiments.task_data import Json, TaskData
from hard_bench.kinds import kind_of
from hard_bench.labels.verdicts import review_lines
from hard_bench.records.scores import ANSWER_TOKENS, Scores
from hard_bench.records.splits import TaskRecord
from hard_bench.records.tables import labels_of
from hard_bench.records.toxicity import ToxicRows, toxicity_path
from hard_bench.records.workspace import Workspace
from hard_bench.report.commands import Commands
from hard_bench.report.group_terms import TERMS, mentions
from hard_bench.report.status import does_not_apply, measured, not_measured
from hard_bench.report.words import label_words
from hard_bench.selection import CONTROL, LENGTH_MATCHED
from hard_bench.selection.per_label import chance_overlap, overlap, rank_correlation
from hard_bench.stats.gap import hardness_gap
from hard_bench.stats.intervals import Estimate

_MOST_LABELS = 10
_TEXTS_PER_LABEL, _IMAGES_PER_LABEL = 3, 6
BINS = 30
# On a log scale this share of the scores, the smallest, joins the first bin.
_TAIL = 0.001


@dataclass(frozen=True)
class Proportion:
    """The share of a selection's rows that are of some kind, beside the random split's."""

    value: float
    # This share less the control's, with a 95% interval. The control itself has none.
    excess: Estimate | None


def proportions_beside_random(flags: Mapping[str, NDArray[np.bool_]]) -> dict[str, Proportion]:
    """Each selection's share of flagged rows, and its excess over the random split's."""
    shares = {}
    for selection, flagged in flags.items():
        excess = None
        if selection != CONTROL:
            gap = hardness_gap(flagged, flags[CONTROL], paired=False)
            excess = Estimate(gap.gap, gap.low, gap.high)
        shares[selection] = Proportion(float(flagged.mean()), excess)
    return shares


class Toxicity(Protocol):
    @property
    def name(self) -> str: ...

    def flags(self, texts: list[str]) -> NDArray[np.bool_]: ...


def hard_set(
    workspace: Workspace, data: TaskData, commands: Commands, toxicity: Toxicity | None
) -> Json:
    """Describes a task's current splits: their hardest rows, scores, shortcuts and groups."""
    record, scores = data.record, data.scores
    if not (record and scores):
        return not_measured("The splits are not here.", commands.plain("build", data.name))
    hard = [name for name in record.plain_selections if name not in (CONTROL, LENGTH_MATCHED)]
    labels = _labels_to_show(record, scores)
    shown = {by: _score_to_show(scores, by) for by in hard}
    spreads = {
        by: distribution(scores.values(shown[by]), np.array(record.splits[by].rows)) for by in hard
    }
    return measured(
        edition=record.edition,
        predictor=record.origin.predictor,
        k=record.k,
        rows=len(record.splits["loss"].rows),
        source_rows=record.origin.source_rows,
        caveats=list(record.origin.caveats),
        reviews={
            name: review_lines(split.review, len(split.rows))
            for name, split in record.splits.items()
            if split.review
        },
        shows_rows=bool(data.splits),
        labels_left_out=len(record.source_label_counts) - len(labels),
        scores_shown=shown,
        hardest=_hardest(data, record, scores, hard, labels),
        distributions={by: asdict(spread) for by, spread in spreads.items() if spread},
        lengths=_lengths(record, scores) if scores.has_lengths else None,
        overlaps=[_overlap(record, scores, *pair) for pair in combinations(hard, 2)],
        **_of_texts(workspace, data, record, labels, commands, toxicity),
    )


def _lengths(record: TaskRecord, scores: Scores) -> Json:
    answers, splits = scores.values(ANSWER_TOKENS), record.splits.items()
    return {
        "splits": {name: split.lengths.model_dump() for name, split in splits if split.lengths},
        "rank_correlations": {by: rank_correlation(scores.values(by), answers) for by in SCORES},
    }


def _score_to_show(scores: Scores, split: str) -> str:
    """A split's own score. A rule such as `learnable` is no score, and shows its rows' loss."""
    return split if split in scores.names else "loss"


def _labels_to_show(record: TaskRecord, scores: Scores) -> list[int]:
    """The labels whose examples are shown: all, or those that hold the highest losses."""
    rows = np.array(record.splits["loss"].rows)
    by_loss = scores.labels[rows[np.argsort(-scores.values("loss")[rows], kind="stable")]]
    return sorted(list(dict.fromkeys(by_loss.tolist()))[:_MOST_LABELS])


def _hardest(
    data: TaskData, record: TaskRecord, scores: Scores, hard: list[str], labels: list[int]
) -> Json:
    count = _TEXTS_PER_LABEL if data.shows_texts else _IMAGES_PER_LABEL
    found: Json = {}
    for by in hard:
        rows, found[by] = np.array(record.splits[by].rows), []
        values = scores.values(_score_to_show(scores, by))
        for label in labels:
            for at in np.flatnonzero(scores.labels[rows] == label)[:count].tolist():
                example = {"row": int(rows[at]), "label": (record.task.labels or [None])[label]}
                if by in data.splits:
                    example = data.example("train", data.splits[by], at)
                score = float(values[rows[at]])
                found[by].append({**example, "score": score if np.isfinite(score) else None})
    return found


def _overlap(record: TaskRecord, scores: Scores, first: str, second: str) -> Json:
    splits = record.splits[first], record.splits[second]
    correlation = None
    if {first, second} <= set(scores.names):
        correlation = rank_correlation(scores.values(first), scores.values(second))
    return {
        "scores": [first, second],
        "overlap": overlap(splits[0].rows, splits[1].rows),
        "by_chance": chance_overlap(record.source_label_counts, splits[0].k),
        "rank_correlation": correlation,
    }


def _of_texts(
    workspace: Workspace,
    data: TaskData,
    record: TaskRecord,
    labels: list[int],
    commands: Commands,
    toxicity: Toxicity | None,
) -> Json:
    parts = ("shortcuts", "groups", "toxicity")
    if not data.text_columns:
        return dict.fromkeys(parts, does_not_apply(f"The task has {kind_of(record.task).plural}."))
    if not data.splits:
        command = commands.plain("build", data.name)
        return dict.fromkeys(parts, not_measured("The splits' texts are not here.", command))
    order = sorted((n for n, rows in data.splits.items() if len(rows)), key=lambda n: n != CONTROL)
    columns = {name: data.texts(data.splits[name]) for name in order}
    whole = {name: list(map(" ".join, zip(*each, strict=True))) for name, each in columns.items()}
    return {
        "shortcuts": _shortcuts(data, record, {n: each[-1] for n, each in columns.items()}, labels),
        "groups": measured(categories={name: _mentions(whole, name) for name in TERMS}),
        "toxicity": _toxic_shares(workspace, record, whole, commands, toxicity),
    }


def _toxic_shares(
    workspace: Workspace,
    record: TaskRecord,
    texts: dict[str, list[str]],
    commands: Commands,
    toxicity: Toxicity | None,
) -> Json:
    """Measured now if a classifier is given, and else as stored, for splits that are unchanged."""
    path = toxicity_path(workspace, record.task.name)
    keys = {name: record.splits[name].fingerprint for name in texts}
    command = commands.report("--toxicity", "unitary/toxic-bert")
    if toxicity:
        flagged = {
            keys[n]: tuple(np.flatnonzero(toxicity.flags(own)).tolist()) for n, own in texts.items()
        }
        stored = ToxicRows(classifier=toxicity.name, flagged=flagged)
        if workspace.is_writable():
            with workspace.lock():
                stored.write(path)
    elif not path.exists():
        return not_measured("Name a classifier, for example:", command)
    else:
        try:
            stored = ToxicRows.read(path)
        except HardBenchError as error:
            return not_measured(str(error), command)
    if keys[CONTROL] not in stored.flagged:
        return not_measured("The splits have changed since it was measured.", command)
    shares = proportions_beside_random(
        {
            name: np.isin(np.arange(len(texts[name])), stored.flagged[key])
            for name, key in keys.items()
            if key in stored.flagged
        }
    )
    rest = not_measured("Some splits are newer than the measurement.", command)
    return measured(
        model=stored.classifier,
        selections={name: asdict(shares[name]) if name in shares else None for name in texts},
        rest=rest if len(shares) < len(texts) else None,
    )


def _shortcuts(
    data: TaskData, record: TaskRecord, texts: dict[str, list[str]], shown: list[int]
) -> Json:
    # scikit-learn takes a second to import, and image tasks do without it.
    from hard_bench.report.word_baseline import baseline_name, majority_rate, word_baseline

    test_name, test = next(iter(data.tests.items()))
    test_texts, test_labels = data.texts(test)[-1], labels_of(test)
    selections = {}
    for name, own in texts.items():
        labels = labels_of(data.splits[name]).tolist()
        baseline, words = (
            word_baseline(own, labels, test_texts, test_labels),
            label_words(own, labels),
        )
        selections[name] = {
            "classifier": baseline_name(len(set(labels))),
            "accuracy": asdict(baseline) if baseline else None,
            "words": {
                record.task.labels[label]: [asdict(word) for word in words.get(label, [])]
                for label in shown
            },
        }
    return measured(
        column=data.text_columns[-1],
        hypothesis_only=len(data.text_columns) == 2,
        test=test_name,
        majority_rate=majority_rate(test_labels),
        chance=1 / len(record.task.labels),
        selections=selections,
    )


def _mentions(texts: dict[str, list[str]], category: str) -> Json:
    found = {name: mentions(each, category) for name, each in texts.items()}
    shares = proportions_beside_random({name: each.mentioned for name, each in found.items()})
    return {
        name: {**asdict(shares[name]), "counts": each.counts, "imbalance": each.imbalance}
        for name, each in found.items()
    }


@dataclass(frozen=True)
class Distribution:
    logarithmic: bool
    edges: list[float]
    # Rows in each bin.
    scored: list[int]
    chosen: list[int]


def distribution(scores: NDArray[np.float64], chosen: NDArray[np.int64]) -> Distribution | None:
    """A histogram of all scores, and of the chosen rows' scores.

    NaN is a row without a score. None if no score is a finite number.
    """
    finite = scores[np.isfinite(scores)]
    if not len(finite):
        return None
    least, middle, most = np.quantile(finite, [0, 0.5, 1])
    # Losses and norms crowd near zero. Counts and margins do not, and may be zero or below.
    logarithmic = bool(least >= 0 and 0 < 10 * middle < most)
    if logarithmic:
        edges = np.geomspace(np.quantile(finite[finite > 0], _TAIL), most, BINS + 1)
    else:
        edges = np.linspace(least, most if most > least else least + max(1, abs(least)), BINS + 1)

    def counted(values: NDArray[np.float64]) -> list[int]:
        inside = values[~np.isnan(values)].clip(edges[0], edges[-1])
        return np.histogram(inside, edges)[0].tolist()

    return Distribution(logarithmic, edges.tolist(), counted(scores), counted(scores[chosen]))
