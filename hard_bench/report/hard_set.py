"""What is in a task's hard splits, beside its random one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from hard_bench.catalog import SCORES
from hard_bench.errors import HardBenchError
from hard_bench.experiments.task_data import TaskData
from hard_bench.kinds import kind_of
from hard_bench.progress import counted
from hard_bench.records.scores import ANSWER_TOKENS, Scores, describe_precision
from hard_bench.records.splits import TaskRecord
from hard_bench.records.tables import labels_of
from hard_bench.records.toxicity import ToxicRows, toxicity_path
from hard_bench.report.parts import Gallery, Part, Section, does_not_apply, not_measured
from hard_bench.report.result import ReportRequest
from hard_bench.report.words import TERMS, imbalance, label_words, mentions, word_baseline
from hard_bench.results.estimates import RATIO, Estimate, Floats, Outcomes, Unit, difference
from hard_bench.results.plots import Plot
from hard_bench.results.tables import Json, Number, Table
from hard_bench.selection import CONTROL, Selection
from hard_bench.selection.per_label import chance_overlap, overlap, rank_correlation

_MOST_LABELS = 10
_TEXTS_PER_LABEL, _IMAGES_PER_LABEL = 3, 6
_BINS = 30
# On a log scale this share of the scores, the smallest, joins the first bin.
_TAIL = 0.001
_HOW = "Under each label, these rows have the highest scores. A label that looks wrong often is."
_HOW_BY_LENGTH = "These rows have the highest scores among those whose answers are about as long."
NO_TEST_SET = "The task has no test set."
_OF_TEXTS = ("shortcuts", "groups", "toxicity")

# Each split's texts, by its name.
_Texts = Mapping[str, list[str]]


def hard_set(data: TaskData, request: ReportRequest) -> Section:
    """A task's current splits. The section's first part has all of it, for the JSON."""
    record, scores = data.record, data.scores
    if not (record and scores):
        part = not_measured("The splits are not here.", request.commands.plain("build", data.name))
        return Section("hard-sets", data.title, "", [(data.title, part)], "Not measured.")
    origin, labels = record.origin, _labels_to_show(record, scores)
    of_texts = _of_texts(data, record, labels, request)
    main = _of_scores(data, record, scores, labels)
    main = replace(main, figures={**main.figures, **of_texts})
    parts = [(data.title, main), *((name.title(), part) for name, part in of_texts.items())]
    size = f"{len(record.splits['loss'].rows):,} of {counted(origin.source_rows, 'row')}"
    finding = f"{size}, {record.edition} edition, scored by {origin.predictor}"
    if precision := describe_precision(origin):
        finding += f" {precision}"
    how = _HOW_BY_LENGTH if scores.ranks_by_like_length else _HOW
    return Section("hard-sets", data.title, how, parts, finding, subject=data.name)


def _labels_to_show(record: TaskRecord, scores: Scores) -> list[int]:
    """The labels whose examples are shown: all, or those that hold the highest losses."""
    rows = np.array(record.splits["loss"].rows)
    by_loss = scores.labels[rows[np.argsort(-scores.values("loss")[rows], kind="stable")]]
    return sorted(list(dict.fromkeys(by_loss.tolist()))[:_MOST_LABELS])


def _of_scores(data: TaskData, record: TaskRecord, scores: Scores, labels: list[int]) -> Part:
    """Each hard split's first rows under each label, and where its scores lie among all."""
    filled = [name for name in record.plain_selections if record.splits[name].rows]
    hard = [name for name in filled if Selection.parse(name).is_hard]
    count = _TEXTS_PER_LABEL if data.shows_texts else _IMAGES_PER_LABEL
    hardest: Json = {split: [] for split in hard}
    plots = []
    for split in hard:
        # A rule such as `learnable` is no score, and shows its rows' loss.
        name = split if split in scores.names else "loss"
        rows, values = np.array(record.splits[split].rows), scores.values(name)
        for label in labels:
            for at in np.flatnonzero(scores.labels[rows] == label)[:count].tolist():
                example = {"row": int(rows[at]), "label": (record.task.labels or [None])[label]}
                if split in data.splits:
                    example = data.example("train", data.splits[split], at)
                score = float(values[rows[at]])
                hardest[split].append({**example, "score": score if np.isfinite(score) else None})
        if np.isfinite(values).any():
            groups = {"all rows": values, split: values[rows]}
            plots.append(histogram(f"{data.title}, {split}", f"Score ({name})", groups))
    findings = list(record.origin.caveats)
    for name, each in record.splits.items():
        if each.review:
            findings.append(f"{name}: {' '.join(each.review.describe(len(each.rows)))}")
    for name in record.screened_splits:
        suspects = counted(record.splits[name].suspects or 0, "suspect")
        findings.append(f"{name}: leaves out {suspects}, where the prompt does not help.")
    notes = []
    if left_out := len(record.source_label_counts) - len(labels):
        notes.append(f"Not shown: the {counted(left_out, 'label')} whose highest loss is lower.")
    if not data.splits:
        notes.append("The rows may not be passed on, or are not here, so only their numbers show.")
    tables = [_overlaps(record, scores, hard)] if len(hard) > 1 else []
    figures = {"edition": record.edition, "predictor": record.origin.predictor, "hardest": hardest}
    if scores.has_lengths:
        tables.append(_lengths(record, scores))
    galleries = [Gallery(f"The hardest of {split}", own) for split, own in hardest.items()]
    return Part(tables, plots, galleries, figures, findings, notes)


def histogram(title: str, x_title: str, groups: Mapping[str, Floats]) -> Plot:
    """The share of each group's scores in each bin. NaN is a row without a score."""
    every = np.concatenate(list(groups.values()))
    finite = every[np.isfinite(every)]
    least, middle, most = np.quantile(finite, [0, 0.5, 1])
    # Losses and norms crowd near zero. Counts and margins do not, and may be zero or below.
    logarithmic = bool(least >= 0 and 0 < 10 * middle < most)
    if logarithmic:
        edges = np.geomspace(np.quantile(finite[finite > 0], _TAIL), most, _BINS + 1)
    else:
        edges = np.linspace(least, most if most > least else least + max(1, abs(least)), _BINS + 1)
    series = {}
    for name, scores in groups.items():
        counts, _ = np.histogram(scores[~np.isnan(scores)].clip(edges[0], edges[-1]), edges)
        # Each bin is a step, with a point at both its edges.
        shares = np.repeat(counts / max(counts.sum(), 1), 2).tolist()
        steps = np.repeat(edges, 2)[1:-1].tolist()
        series[name] = list(zip(steps, map(Estimate, shares), strict=True))
    return Plot(title, x_title, "Rows (%)", series, logarithmic=logarithmic, markers=False)


def _overlaps(record: TaskRecord, scores: Scores, hard: list[str]) -> Table:
    rows = []
    for pair in combinations(hard, 2):
        first, second = (record.splits[name] for name in pair)
        are_scores = set(pair) <= set(scores.names)
        correlation = rank_correlation(*map(scores.values, pair)) if are_scores else None
        rows.append(
            {
                "splits": " and ".join(pair),
                "rows in both": Number(overlap(first.rows, second.rows)),
                "by chance": Number(chance_overlap(record.source_label_counts, first.k)),
                "rank correlation": None if correlation is None else Number(correlation, RATIO),
            }
        )
    how = "Two scores find the same kind of hardness when they share far more rows than by chance."
    return Table("score agreement", rows, [how])


def _lengths(record: TaskRecord, scores: Scores) -> Table:
    tokens = Unit(decimals=1)
    rows = [
        {"split": name, "prompt": Number(own.prompt, tokens), "answer": Number(own.answer, tokens)}
        for name, split in record.splits.items()
        if (own := split.lengths)
    ]
    answers = scores.values(ANSWER_TOKENS)
    names = [by for by in SCORES if by in scores.names]
    listed = (f"{by} {RATIO.text(rank_correlation(scores.values(by), answers))}" for by in names)
    caption = [
        "Lengths are means, in the predictor's tokens. The length-matched split is drawn at random "
        "among rows whose answers are as long as the loss split's. If it does as badly as that "
        "one, length explains the gap.",
        f"Rank correlation with the answer's length, over all scored rows: {', '.join(listed)}.",
    ]
    if scores.ranks_by_like_length:
        caption.append("The hard splits undo that, by ranking each row among those of like length.")
    return Table("lengths", rows, caption)


def _of_texts(
    data: TaskData, record: TaskRecord, labels: list[int], request: ReportRequest
) -> dict[str, Part]:
    if not data.text_columns:
        reason = f"The task has {kind_of(record.task).plural}."
        return dict.fromkeys(_OF_TEXTS, does_not_apply(reason))
    if not data.splits:
        command = request.commands.plain("build", data.name)
        return dict.fromkeys(_OF_TEXTS, not_measured("The splits' texts are not here.", command))
    last, whole = {}, {}
    for name in sorted(data.splits, key=lambda name: Selection.parse(name).order):
        if len(data.splits[name]):
            columns = data.texts(data.splits[name])
            last[name] = columns[-1]
            whole[name] = [" ".join(texts) for texts in zip(*columns, strict=True)]
    return {
        "shortcuts": _shortcuts(data, record, last, labels),
        "groups": _groups(whole),
        "toxicity": _toxic_shares(record, whole, request),
    }


def _shortcuts(data: TaskData, record: TaskRecord, texts: _Texts, shown: list[int]) -> Part:
    if not data.tests:
        return does_not_apply(NO_TEST_SET)
    test = next(iter(data.tests.values()))
    test_texts, test_labels = data.texts(test)[-1], labels_of(test)
    rates = {
        "majority rate": Number(float(np.bincount(test_labels).max() / len(test_labels))),
        "chance": Number(record.task.chance),
    }
    accuracies, tied = [], []
    for split, own in texts.items():
        labels = labels_of(data.splits[split]).tolist()
        accuracy = word_baseline(own, labels, test_texts, test_labels)
        accuracies.append({"split": split, "test accuracy": accuracy, **rates})
        words = label_words(own, labels)
        listed = (f"{record.task.labels[at]}: {', '.join(words.get(at, []))}." for at in shown)
        tied.append({"split": split, "words": " ".join(listed)})
    name = "hypothesis-only baseline" if len(data.text_columns) == 2 else "word-count baseline"
    baseline = (
        f"A linear model learns from the words of “{data.text_columns[-1]}” alone. Above the "
        "majority rate they give the label away, and below chance they point to the wrong one."
    )
    misleading = (
        "A word that stands under one label in the random split and under another in a hard one "
        "may show how the hard rows mislead, but on so few rows some words lead by chance."
    )
    words_table = Table("words most tied to each label", tied, [misleading])
    return Part([Table(name, accuracies, [baseline]), words_table])


def _groups(texts: _Texts) -> Part:
    rows = []
    for category in TERMS:
        found = {split: mentions(own, category) for split, own in texts.items()}
        flags = {split: [bool(groups) for groups in own] for split, own in found.items()}
        for split, own in found.items():
            named = [group for groups in own for group in groups]
            row = {"terms of": category, **share_row(split, flags)}
            row["imbalance"] = Number(imbalance(named, category)) if named else None
            rows.append(row | {"mentions": len(named)})
    how = (
        "Terms are English words from a short list, whatever their sense. Imbalance is 0 when all "
        "groups are named equally often, and reads high on few mentions."
    )
    return Part([Table("groups", rows, [how], headings=1)])


def _toxic_shares(record: TaskRecord, texts: _Texts, request: ReportRequest) -> Part:
    """Measured now if a classifier is given, and else as stored, for splits that are unchanged."""
    workspace, classifier = request.commands.workspace, request.toxicity
    path = toxicity_path(workspace, record.task.name)
    keys = {split: record.splits[split].fingerprint for split in texts}
    command = request.commands.report("--toxicity", "unitary/toxic-bert")
    if classifier:
        flagged = {keys[split]: classifier.flagged(own) for split, own in texts.items()}
        stored = ToxicRows(classifier=classifier.name, flagged=flagged)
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
    flags = {
        split: np.isin(range(len(own)), stored.flagged[keys[split]]).tolist()
        for split, own in texts.items()
        if keys[split] in stored.flagged
    }
    if CONTROL not in flags:
        return not_measured("The splits have changed since it was measured.", command)
    rows = [share_row(split, flags) for split in flags]
    newer = not_measured("Some splits are newer than the measurement.", command)
    return Part(
        [Table("toxic text", rows, [f"Toxic is as judged by {stored.classifier}."])],
        figures={"model": stored.classifier},
        rest=newer if len(flags) < len(texts) else None,
    )


def share_row(split: str, flags: Mapping[str, Sequence[bool]]) -> Json:
    """A split's share of flagged rows, and its excess over the random split's."""
    own, random = Outcomes.fixed(flags[split]), Outcomes.fixed(flags[CONTROL])
    excess = None if Selection.parse(split).is_control else difference(own, random, paired=False)
    return {"split": split, "share of rows": Number(own.mean), "excess over random": excess}
