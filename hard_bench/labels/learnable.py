"""Judging rows for a learnable split, from the hardest down and only as far as its k needs."""

import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hard_bench.errors import HardBenchError, HardBenchWarning
from hard_bench.kinds import kind_of
from hard_bench.labels.judges import (
    Groups,
    SampledJudge,
    judge_label,
    located,
    require_judges,
    require_no_file,
    require_unchanged,
    training_sample,
)
from hard_bench.progress import progress, say
from hard_bench.records.judgements import Judgements, JudgementsHeader, is_near_chance
from hard_bench.records.splits import LearnableRecipe, RatedModel
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import Workspace
from hard_bench.selection import Mask
from hard_bench.selection.per_label import Ints, hardest_per_label, rank_within_label
from hard_bench.sources import Source
from hard_bench.sources.files import column_key
from hard_bench.sources.files.table import listed

# By the kind's plain features. The quicker goes first, and spares the other the rows it refuses.
DEFAULT_JUDGES = {
    "tfidf": ("sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"),
    "pixels": ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"),
}
# Approved rows beyond k, which take the place of those that a review rejects.
_SPARE_SHARE = 0.1
_FEWEST_ROWS_AT_ONCE = 64


def stored_judgements(workspace: Workspace, source: Source) -> Judgements | None:
    """Reads the judgements that were made on these very rows, if there are any."""
    path = workspace.judgements_path(source.task.name)
    if not path.is_file():
        return None
    judgements = Judgements.read(path)
    if judgements.header.source_fingerprint != source.fingerprint:
        return None
    if len(judgements.support) != len(source.train):
        raise DamagedError(path, "it has lost rows")
    return judgements


def ensure_judgements(
    workspace: Workspace,
    source: Source,
    k: int,
    judges: Sequence[str] = (),
    rejected: Mask | None = None,
) -> Judgements:
    """Judges until each label has k approved rows that are not `rejected`, or has no more.

    Without `judges`, they are the ones that the task had before, or else its kind's defaults.
    """
    task, path = source.task, workspace.judgements_path(source.task.name)
    usable = np.ones(len(source.train), dtype=bool) if rejected is None else ~rejected
    require_judges(task, judges)
    with workspace.lock(f"judgements-{task.name}"):
        stored = _stored_by(workspace, source, judges)
        if stored and not len(_next_rows(stored, source.labels, usable, k)):
            return stored
        judges = judges or _usual_judges(workspace, source)
        say(f"{task.name}: asking {' and '.join(judges)} which hard rows can be learned.")
        judgements, panel = _start(workspace, source, judges, stored)
        _judge(judgements, panel, source.labels, usable, k + math.ceil(_SPARE_SHARE * k))
        if not judgements.approved.any():
            raise HardBenchError(f"The judges approve no row of {task.name}. Use another --judge.")
        judgements.write(path)
        return judgements


def try_judges(workspace: Workspace, source: Source, judges: Sequence[str] = ()) -> None:
    """Fails on judges that `ensure_judgements` would refuse. It stores only their features."""
    from hard_bench.labels.features import duplicate_groups

    if not _stored_by(workspace, source, judges):
        judges = judges or _usual_judges(workspace, source)
        say(f"{source.task.name}: trying {' and '.join(judges)} as judges.")
        _panel(workspace, source, judges, duplicate_groups(source), is_new=True)


def warn_of_few_approved(judgements: Judgements, source: Source, k: int) -> None:
    """A split with fewer rows than its control looks harder than it is."""
    task, labels = source.task, source.labels
    totals = np.bincount(labels, minlength=len(task.labels))
    counts = np.bincount(labels[judgements.approved], minlength=len(task.labels))
    if len(short := np.flatnonzero(counts < np.minimum(totals, k))):
        named = listed([f"{task.labels[label]!r} has {counts[label]}" for label in short])
        warnings.warn(
            f"{task.name}_learnable has fewer rows than {task.name}_random, which can widen its "
            f"gap. The judges approve fewer than {k} rows of a label: {named}.",
            HardBenchWarning,
            stacklevel=2,
        )


def warn_of_related_model(model: str, task: str, recipe: LearnableRecipe) -> None:
    """Warns if the model under test helped to choose the learnable split's rows."""
    from hard_bench.models.presets import PRESETS

    # A preset that starts untrained shares no weights with its namesake.
    if (preset := PRESETS.get(model)) and not preset.pretrained:
        return
    label = preset.checkpoint if preset else judge_label(model)
    if any(_is_same_model(label, judge) for judge in recipe.judge_names):
        role = "a judge of {}, which keeps only rows that it approves. It may rank too high"
    elif _is_same_model(label, recipe.predictor.name):
        role = "the predictor of {}, whose rows were chosen to mislead it. It may rank too low"
    else:
        return
    message = f"{model} is {role.format(f'{task}_learnable')}."
    warnings.warn(message, HardBenchWarning, stacklevel=2)


def _is_same_model(first: str, second: str) -> bool:
    """Two folders go by the hashes in their labels, and anything else by name."""
    (name, _, digest), (other, _, other_digest) = first.partition("@"), second.partition("@")
    if digest and other_digest:
        return digest == other_digest
    return _model_key(name) == _model_key(other)


def _model_key(name: str) -> str:
    """What is the same with or without a model's owner, and for any tag of a timm model."""
    return column_key(re.sub(r"\.[a-z]\w*$", "", name.rpartition("/")[2]))


def _stored_by(workspace: Workspace, source: Source, judges: Sequence[str]) -> Judgements | None:
    """The stored judgements of these rows, unless `judges` names others than made them."""
    stored = stored_judgements(workspace, source)
    if stored and judges and list(map(judge_label, judges)) != stored.header.recipe.judge_names:
        return None
    return stored


def _usual_judges(workspace: Workspace, source: Source) -> Sequence[str]:
    """The judges that the task had last, even on other data, or else its kind's defaults."""
    name = source.task.name
    fix = f"Run: hard-bench build {name} --learnable --judge JUDGE"
    if (path := workspace.judgements_path(name)).is_file():
        header = Judgements.read(path).header
        judges, labels = header.locations, header.recipe.judge_names
        if header.source_fingerprint != source.fingerprint:
            fix = "Add --learnable --judge JUDGE, with a judge of these rows, or --no-learnable."
            require_no_file(labels, name, fix)
    else:
        record = workspace.record(name)
        labels = record.learnable.judge_names if record and record.learnable else []
        judges = tuple(labels)
    require_unchanged(judges, labels, fix)
    return judges or DEFAULT_JUDGES[kind_of(source.task).plain_features]


def _panel(
    workspace: Workspace, source: Source, judges: Sequence[str], groups: Groups, is_new: bool
) -> list[SampledJudge]:
    """The fitted judges. One that `is_new` to these rows must be better than chance."""
    task, chance, panel = source.task, _chance(source), []
    for name in judges:
        panel.append(judge := SampledJudge(source, name, groups, workspace.features_dir(task.name)))
        if is_new and is_near_chance(judge.accuracy, chance):
            raise HardBenchError(
                f"{task.name} can have no learnable split from {name}, which is near chance on it: "
                f"its mean accuracy over labels is {judge.accuracy:.0%}, and chance is "
                f"{chance:.0%}. Give --judge a stronger model, or a file of out-of-fold "
                "probabilities from a fine-tuned one. To do without the split, add --no-learnable."
            )
    return panel


def _chance(source: Source) -> float:
    return 1 / len(np.unique(source.labels))


def _start(
    workspace: Workspace, source: Source, judges: Sequence[str], stored: Judgements | None
) -> tuple[Judgements, list[SampledJudge]]:
    """The judgements so far, in a copy that can be added to, and the fitted judges."""
    from hard_bench.labels.features import duplicate_groups

    task, groups = source.task, duplicate_groups(source)
    panel = _panel(workspace, source, judges, groups, is_new=not stored)
    if stored:
        return replace(stored, support=stored.support.copy()), panel
    cache = workspace.features_dir(task.name)
    predictor = SampledJudge(source, kind_of(task).plain_features, groups, cache)
    if predictor.name in judges:
        message = f"{task.name}: the judge {predictor.name} is also the predictor, so it approves "
        warnings.warn(message + "none of the rows that are hard.", HardBenchWarning, stacklevel=1)
    recipe = LearnableRecipe(
        predictor=RatedModel(name=predictor.name, accuracy=predictor.accuracy),
        judges=tuple(RatedModel(name=each.name, accuracy=each.accuracy) for each in panel),
        chance=_chance(source),
        sample_rows=len(training_sample(source.labels, groups)),
        # With two labels, a row that a judge gets wrong teaches the opposite rule. With more, the
        # errors scatter, and strict judges only give up the gap: docs/guides/learnable.md.
        least_support=_chance(source),
    )
    header = JudgementsHeader(
        source_fingerprint=source.fingerprint, recipe=recipe, locations=tuple(map(located, judges))
    )
    difficulty = 1 - predictor.support(np.arange(len(groups)))
    return Judgements(header, difficulty, np.full(len(groups), np.nan)), panel


def _judge(
    judgements: Judgements, panel: Sequence[SampledJudge], labels: Ints, usable: Mask, k: int
) -> None:
    """Fills in `judgements.support`. A row that one judge refuses is not shown to the next."""
    support, least = judgements.support, judgements.header.recipe.least_support
    with progress(
        "Approved", total=int(np.minimum(np.bincount(labels), k).sum()), unit="row"
    ) as bar:
        while len(rows := _next_rows(judgements, labels, usable, k)):
            support[rows] = 1
            for judge in panel:
                support[rows] = np.minimum(support[rows], judge.support(rows))
                rows = rows[support[rows] >= least]
            bar.update(int(np.bincount(labels[judgements.approved]).clip(max=k).sum()) - bar.n)


def _next_rows(judgements: Judgements, labels: Ints, usable: Mask, k: int) -> Ints:
    """The hardest unjudged rows of each label that is short of k, about as many as it lacks."""
    lacking = k - np.bincount(labels[judgements.approved & usable], minlength=labels.max() + 1)
    unjudged = np.flatnonzero(np.isnan(judgements.support) & (lacking[labels] > 0))
    if not len(unjudged):
        return unjudged
    wanted = np.maximum(lacking, _FEWEST_ROWS_AT_ONCE // len(np.unique(labels[unjudged])))
    rows = hardest_per_label(judgements.difficulty, labels, int(wanted.max()), unjudged)
    return rows[rank_within_label(labels[rows]) < wanted[labels[rows]]]
