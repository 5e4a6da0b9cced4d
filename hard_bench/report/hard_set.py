"""What is in a task's hard splits, beside its random one."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hard_bench.catalog import SCORES
from hard_bench.errors import HardBenchError
from hard_bench.experiments.task_data import TaskData
from hard_bench.kinds import kind_of
from hard_bench.progress import counted
from hard_bench.records.scores import ANSWER_TOKENS, Scores
from hard_bench.records.splits import TaskRecord
from hard_bench.records.tables import labels_of
from hard_bench.records.toxicity import ToxicRows, toxicity_path
from hard_bench.report.commands import ReportCommands
from hard_bench.report.parts import Gallery, Part, Section, does_not_apply, not_measured
from hard_bench.report.words import TERMS, baseline_name, label_words, mentions, word_baseline
from hard_bench.results.estimates import RATIO, Estimate, Outcomes, Unit, difference
from hard_bench.results.plots import Plot
from hard_bench.results.tables import Json, Number, Row, Table
from hard_bench.selection import CONTROL, Selection
from hard_bench.selection.per_label import chance_overlap, overlap, rank_correlation

if TYPE_CHECKING:
    from hard_bench.report.toxicity import ToxicityClassifier

_MOST_LABELS = 10
_TEXTS_PER_LABEL, _IMAGES_PER_LABEL = 3, 6
BINS = 30
# On a log scale this share of the scores, the smallest, joins the first bin.
_TAIL = 0.001
_HOW = "Under each label, these rows have the highest scores. A label that looks wrong often is."


@dataclass(frozen=True)
class Distribution:
    logarithmic: bool
    edges: list[float]
    # Rows in each bin.
    scored: list[int]
    chosen: list[int]


def hard_set(
    data: TaskData, commands: ReportCommands, toxicity: "ToxicityClassifier | None"
) -> tuple[Part, Section]:
    """A task's current splits, as one part for the JSON and as a section of the page."""
    record, scores = data.record, data.scores
    if not (record and scores):
        whole = not_measured("The splits are not here.", commands.plain("build", data.name))
        return whole, Section("hard-sets", data.title, "", [(data.title, whole)], "Not measured.")
    hard = [name for name in record.plain_selections if Selection.parse(name).is_hard]
    labels = _labels_to_show(record, scores)
    parts = [_hardest(data, record, scores, hard, labels), _overlaps(record, scores, hard)]
    if scores.has_lengths:
        parts.append(_lengths(record, scores))
    of_texts = _of_texts(data, record, labels, commands, toxicity)
    rows, origin = len(record.splits["loss"].rows), record.origin
    figures: Json = {"edition": record.edition, "predictor": origin.predictor, "k": record.k}
    figures |= {"rows": rows, "source_rows": origin.source_rows, "lengths": None, **of_texts}
    for part in parts:
        figures |= part.figures
    subjects = [(data.title, part) for part in parts] + [
        (n.title(), p) for n, p in of_texts.items()
    ]
    size = f"{rows:,} of {counted(origin.source_rows, 'row')}"
    finding = f"{size}, {record.edition} edition, scored by {origin.predictor}"
    return Part(figures), Section(
        "hard-sets", data.title, _HOW, subjects, finding, subject=data.name
    )


def shares_beside_random(flags: Mapping[str, NDArray[np.bool_]]) -> dict[str, Json]:
    """Each split's share of flagged rows, and its excess over the random split's."""
    sides = {name: Outcomes.fixed(flagged) for name, flagged in flags.items()}
    random = sides[CONTROL]
    return {
        name: {
            "value": own.mean,
            "excess": None if own is random else difference(own, random, paired=False),
        }
        for name, own in sides.items()
    }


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

    def histogram(values: NDArray[np.float64]) -> list[int]:
        inside = values[~np.isnan(values)].clip(edges[0], edges[-1])
        return np.histogram(inside, edges)[0].tolist()

    return Distribution(logarithmic, edges.tolist(), histogram(scores), histogram(scores[chosen]))


def _labels_to_show(record: TaskRecord, scores: Scores) -> list[int]:
    """The labels whose examples are shown: all, or those that hold the highest losses."""
    rows = np.array(record.splits["loss"].rows)
    by_loss = scores.labels[rows[np.argsort(-scores.values("loss")[rows], kind="stable")]]
    return sorted(list(dict.fromkeys(by_loss.tolist()))[:_MOST_LABELS])


def _hardest(
    data: TaskData, record: TaskRecord, scores: Scores, hard: list[str], labels: list[int]
) -> Part:
    """Each hard split's first rows under each label, and where its scores lie among all."""
    count = _TEXTS_PER_LABEL if data.shows_texts else _IMAGES_PER_LABEL
    # A rule such as `learnable` is no score, and shows its rows' loss.
    shown = {by: by if by in scores.names else "loss" for by in hard}
    found: Json = {by: [] for by in hard}
    spreads = {}
    for by in hard:
        rows, values = np.array(record.splits[by].rows), scores.values(shown[by])
        for label in labels:
            for at in np.flatnonzero(scores.labels[rows] == label)[:count].tolist():
                example = {"row": int(rows[at]), "label": (record.task.labels or [None])[label]}
                if by in data.splits:
                    example = data.example("train", data.splits[by], at)
                score = float(values[rows[at]])
                found[by].append({**example, "score": score if np.isfinite(score) else None})
        if spread := distribution(values, rows):
            spreads[by] = spread
    reviews = {n: s.review.describe(len(s.rows)) for n, s in record.splits.items() if s.review}
    notes = []
    if left_out := len(record.source_label_counts) - len(labels):
        notes.append(f"Not shown: the {counted(left_out, 'label')} whose highest loss is lower.")
    if not data.splits:
        notes.append("The rows may not be passed on, or are not here, so only their numbers show.")
    caveats = record.origin.caveats
    return Part(
        {"caveats": caveats, "reviews": reviews, "hardest": found, "distributions": spreads},
        plots=[_histogram(data.title, by, shown[by], spread) for by, spread in spreads.items()],
        galleries=[Gallery(f"The hardest of {by}", examples) for by, examples in found.items()],
        findings=[*caveats, *(f"{name}: {' '.join(lines)}" for name, lines in reviews.items())],
        notes=notes,
    )


def _histogram(title: str, split: str, score: str, spread: Distribution) -> Plot:
    series = {
        name: [
            (edge, Estimate(count / max(sum(counts), 1)))
            for at, count in enumerate(counts)
            for edge in spread.edges[at : at + 2]
        ]
        for name, counts in (("all rows", spread.scored), (split, spread.chosen))
    }
    return Plot(
        f"{title}, {split}",
        f"Score ({score})",
        "Rows (%)",
        series,
        logarithmic=spread.logarithmic,
        markers=False,
    )


def _overlaps(record: TaskRecord, scores: Scores, hard: list[str]) -> Part:
    figures, rows = [], []
    for pair in combinations(hard, 2):
        first, second = (record.splits[name] for name in pair)
        shared, by_chance = (
            overlap(first.rows, second.rows),
            chance_overlap(record.source_label_counts, first.k),
        )
        both = set(pair) <= set(scores.names)
        correlation = rank_correlation(*map(scores.values, pair)) if both else None
        figures.append(
            {
                "scores": pair,
                "overlap": shared,
                "by_chance": by_chance,
                "rank_correlation": correlation,
            }
        )
        rows.append(
            {
                "splits": " and ".join(pair),
                "rows in both": Number(shared),
                "by chance": Number(by_chance),
                "rank correlation": None if correlation is None else Number(correlation, RATIO),
            }
        )
    how = "Two scores find the same kind of hardness when they share far more rows than by chance."
    return Part({"overlaps": figures}, [Table("score agreement", rows, [how])])


def _lengths(record: TaskRecord, scores: Scores) -> Part:
    answers, tokens = scores.values(ANSWER_TOKENS), Unit(decimals=1)
    splits = {name: split.lengths for name, split in record.splits.items() if split.lengths}
    correlations = {by: rank_correlation(scores.values(by), answers) for by in SCORES}
    rows = [
        {"split": name, "prompt": Number(own.prompt, tokens), "answer": Number(own.answer, tokens)}
        for name, own in splits.items()
    ]
    listed = ", ".join(f"{by} {RATIO.text(value)}" for by, value in correlations.items())
    caption = [
        "Lengths are means, in the predictor's tokens. The length-matched split is drawn at random "
        "among rows whose answers are as long as the loss split's. If it does as badly as that "
        "one, length explains the gap.",
        f"Rank correlation with the answer's length, over all scored rows: {listed}.",
    ]
    figures = {"splits": splits, "rank_correlations": correlations}
    return Part({"lengths": figures}, [Table("lengths", rows, caption)])


def _of_texts(
    data: TaskData,
    record: TaskRecord,
    labels: list[int],
    commands: ReportCommands,
    toxicity: "ToxicityClassifier | None",
) -> dict[str, Part]:
    names = ("shortcuts", "groups", "toxicity")
    if not data.text_columns:
        return dict.fromkeys(names, does_not_apply(f"The task has {kind_of(record.task).plural}."))
    if not data.splits:
        command = commands.plain("build", data.name)
        return dict.fromkeys(names, not_measured("The splits' texts are not here.", command))
    order = sorted(data.splits, key=lambda name: Selection.parse(name).order)
    columns = {name: data.texts(data.splits[name]) for name in order if len(data.splits[name])}
    whole = {name: list(map(" ".join, zip(*each, strict=True))) for name, each in columns.items()}
    return {
        "shortcuts": _shortcuts(data, record, {n: each[-1] for n, each in columns.items()}, labels),
        "groups": _groups(whole),
        "toxicity": _toxic_shares(record, whole, commands, toxicity),
    }


def _shortcuts(
    data: TaskData, record: TaskRecord, texts: dict[str, list[str]], shown: list[int]
) -> Part:
    test_name, test = next(iter(data.tests.items()))
    test_texts, test_labels = data.texts(test)[-1], labels_of(test)
    majority, chance = float(np.bincount(test_labels).max() / len(test_labels)), record.task.chance
    selections, accuracies, tied = {}, [], []
    for name, own in texts.items():
        labels = labels_of(data.splits[name]).tolist()
        accuracy, by_id = (
            word_baseline(own, labels, test_texts, test_labels),
            label_words(own, labels),
        )
        words = {record.task.labels[label]: by_id.get(label, []) for label in shown}
        classifier = baseline_name(len(set(labels)))
        selections[name] = {"classifier": classifier, "accuracy": accuracy, "words": words}
        rates = {"majority rate": Number(majority), "chance": Number(chance)}
        accuracies.append({"split": name, "test accuracy": accuracy, **rates})
        listed = (f"{label}: {', '.join(e.word for e in found)}." for label, found in words.items())
        tied.append({"split": name, "words": " ".join(listed)})
    column, is_pair = data.text_columns[-1], len(data.text_columns) == 2
    baseline = (
        f"A linear model learns from the words of “{column}” alone. Above the majority rate they "
        "give the label away, and below chance they point to the wrong one."
    )
    misleading = (
        "A word that stands under one label in the random split and under another in a hard one "
        "may show how the hard rows mislead, but on so few rows some words lead by chance."
    )
    tables = [
        Table(
            "hypothesis-only baseline" if is_pair else "word-count baseline", accuracies, [baseline]
        ),
        Table("words most tied to each label", tied, [misleading]),
    ]
    figures = {"column": column, "hypothesis_only": is_pair, "test": test_name, "chance": chance}
    return Part({**figures, "majority_rate": majority, "selections": selections}, tables)


def _groups(texts: dict[str, list[str]]) -> Part:
    categories, rows = {}, []
    for category in TERMS:
        found = {name: mentions(own, category) for name, own in texts.items()}
        shares = shares_beside_random({name: each.mentioned for name, each in found.items()})
        for name, each in found.items():
            shares[name] |= {"counts": each.counts, "imbalance": each.imbalance}
            imbalance = None if each.imbalance is None else Number(each.imbalance)
            more = {"imbalance": imbalance, "mentions": sum(each.counts.values())}
            rows.append({"terms of": category, **_share_row(name, shares[name]), **more})
        categories[category] = shares
    how = (
        "Terms are English words from a short list, whatever their sense. Imbalance is 0 when all "
        "groups are named equally often, and reads high on few mentions."
    )
    return Part({"categories": categories}, [Table("groups", rows, [how], headings=1)])


def _toxic_shares(
    record: TaskRecord,
    texts: dict[str, list[str]],
    commands: ReportCommands,
    toxicity: "ToxicityClassifier | None",
) -> Part:
    """Measured now if a classifier is given, and else as stored, for splits that are unchanged."""
    workspace = commands.workspace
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
    shares = shares_beside_random(
        {
            name: np.isin(np.arange(len(texts[name])), stored.flagged[key])
            for name, key in keys.items()
            if key in stored.flagged
        }
    )
    rows = [_share_row(name, share) for name, share in shares.items()]
    newer = not_measured("Some splits are newer than the measurement.", command)
    return Part(
        {"model": stored.classifier, "selections": {name: shares.get(name) for name in texts}},
        [Table("toxic text", rows, [f"Toxic is as judged by {stored.classifier}."])],
        rest=newer if len(shares) < len(texts) else None,
    )


def _share_row(split: str, share: Json) -> Row:
    return {
        "split": split,
        "share of rows": Number(share["value"]),
        "excess over random": share["excess"],
    }
