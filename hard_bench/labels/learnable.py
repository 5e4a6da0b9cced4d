"""Judging rows for a learnable split, from the hardest down and only as far as its k needs."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hard_bench.catalog import TASKS, Task
from hard_bench.errors import HardBenchError, warn
from hard_bench.kinds import kind_of
from hard_bench.labels.judges import (
    IMAGENET_JUDGE,
    Groups,
    Judge,
    SampledJudge,
    duplicate_groups,
    find_judge,
    made_by,
    require_made_by,
    training_sample,
)
from hard_bench.labels.verdicts import rejected_among, stored_verdicts
from hard_bench.models.names import model_label
from hard_bench.models.presets import PRESETS
from hard_bench.progress import listed, progress, say
from hard_bench.records.files import write_text
from hard_bench.records.judgements import Judgements, JudgementsHeader, is_near_chance
from hard_bench.records.splits import LearnableRecipe, RatedModel
from hard_bench.records.workspace import Workspace
from hard_bench.selection import LEARNABLE, Mask
from hard_bench.selection.per_label import Ints, hardest_per_label, rank_within_label
from hard_bench.sources import Source
from hard_bench.sources.files import column_key

# By the kind's plain features. The quicker goes first, and spares the other the rows it refuses.
DEFAULT_JUDGES = {
    "tfidf": ("sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"),
    "pixels": ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"),
}
# The built-in tasks on which a default judge is near chance: docs/guides/learnable.md.
_NEAR_CHANCE = ("cola", "mnli", "rte", "wnli")
# Approved rows beyond k, which take the place of those that a review rejects.
_SPARE_SHARE = 0.1
_FEWEST_ROWS_AT_ONCE = 64


def should_suggest_learnable(workspace: Workspace, name: str) -> bool:
    """Whether `build --learnable` would give a task that split, as far as is known."""
    record = workspace.record(name)
    if record is None:
        return name in TASKS and name not in _NEAR_CHANCE
    if not kind_of(record.task).has_classes or LEARNABLE in record.splits:
        return False
    path, fingerprint = workspace.judgements_path(name), record.origin.source_fingerprint
    if Judgements.read_of(path, fingerprint, record.origin.source_rows):
        return True
    return name not in _NEAR_CHANCE and not _refusal_path(workspace, name, fingerprint).exists()


def stored_judgements(workspace: Workspace, source: Source) -> Judgements | None:
    """Reads the judgements that were made on these very rows, if there are any."""
    path = workspace.judgements_path(source.task.name)
    return Judgements.read_of(path, source.fingerprint, len(source.train))


def ensure_judgements(
    workspace: Workspace, source: Source, k: int, names: Sequence[str] = ()
) -> Judgements:
    """The stored judgements, once `judge_further` has nothing to add to them."""
    path = workspace.judgements_path(source.task.name)
    with workspace.lock(f"judgements-{source.task.name}"):
        if judgements := judge_further(workspace, source, k, names):
            judgements.write(path)
        return judgements or Judgements.read(path)


def judge_further(
    workspace: Workspace, source: Source, k: int, names: Sequence[str]
) -> Judgements | None:
    """Judges until each label has k approved rows that no verdict rejects, or has no more.

    The result is not stored. It is None if the stored judgements already go that far. Without
    `names`, the judges are the ones that the task had before, or else its kind's defaults.
    """
    task, stored = source.task, stored_judgements(workspace, source)
    usable = ~rejected_among(len(source.train), stored_verdicts(workspace, source))
    judges = [find_judge(task, name) for name in names]
    if stored and judges and not made_by(stored.header, judges):
        stored = None
    if stored and not len(_next_rows(stored, source.labels, usable, k)):
        return None
    judges = judges or [find_judge(task, name) for name in _usual_judges(workspace, source)]
    if stored:
        require_made_by(stored.header, judges, workspace.command("build", task.name, "--learnable"))
    asked = " and ".join(judge.name for judge in judges)
    say(f"{task.name}: asking {asked} which hard rows can be learned.")
    groups, cache, panel = duplicate_groups(source), workspace.features_dir(task.name), []
    for judge in judges:
        panel.append(SampledJudge(source, judge, groups, cache))
        if not stored:
            _require_skill(workspace, source, judge, panel[-1].accuracy)
    if stored:
        judgements = replace(stored, support=stored.support.copy())
    else:
        judgements = _unjudged(source, panel, groups, cache)
    _judge(judgements, panel, source.labels, usable, k + math.ceil(_SPARE_SHARE * k))
    if not judgements.approved.any():
        raise HardBenchError(f"The judges approve no row of {task.name}. Use another --judge.")
    return judgements


def warn_of_few_approved(judgements: Judgements, source: Source, k: int) -> None:
    """A split with fewer rows than its control looks harder than it is."""
    task, counts = source.task, source.label_counts(judgements.approved)
    if len(short := np.flatnonzero(np.minimum(source.label_counts(), k) > counts)):
        named = listed([f"{task.labels[label]!r} has {counts[label]}" for label in short])
        warn(
            f"{task.name}_learnable has fewer rows than {task.name}_random, which can widen its "
            f"gap. The judges approve fewer than {k} rows of a label: {named}."
        )


def warn_of_related_model(model: str, task: str, recipe: LearnableRecipe) -> None:
    """Warns if the model under test helped to choose the learnable split's rows."""
    # A preset that starts untrained shares no weights with its namesake.
    if (preset := PRESETS.get(model)) and not preset.pretrained:
        return
    label, split = preset.checkpoint if preset else model_label(model), f"{task}_learnable"
    if any(_is_same_model(label, judge) for judge in recipe.judge_names):
        role = f"a judge of {split}, which keeps only rows that it approves. It may rank too high"
    elif _is_same_model(label, recipe.predictor.name):
        role = f"the predictor of {split}, whose rows are chosen to mislead it. It may rank too low"
    else:
        return
    warn(f"{model} is {role}.")


def _is_same_model(first: str, second: str) -> bool:
    """Two folders go by the hashes in their labels, and anything else by name."""
    (name, _, digest), (other, _, other_digest) = first.partition("@"), second.partition("@")
    if digest and other_digest and "/" not in other:
        return digest == other_digest
    return _model_key(name) == _model_key(other)


def _model_key(name: str) -> str:
    """What is the same with or without a model's owner, and for any tag of a timm model."""
    return column_key(re.sub(r"\.[a-z]\w*$", "", name.rpartition("/")[2]))


def _usual_judges(workspace: Workspace, source: Source) -> Sequence[str]:
    """The judges that the task had last, even on other data, or else its kind's defaults."""
    name = source.task.name
    if (path := workspace.judgements_path(name)).is_file():
        header = Judgements.read(path).header
        files = [each for each in header.locations if Path(each).is_file()]
        if files and header.source_fingerprint != source.fingerprint:
            raise HardBenchError(
                f"The judge {files[0]} was given for other rows of {name}. "
                "Add --learnable --judge JUDGE, with a judge of these rows, or --no-learnable."
            )
        return header.locations
    if (record := workspace.record(name)) and record.learnable:
        return [judge.partition("@")[0] for judge in record.learnable.judge_names]
    return _default_judges(source.task)


def _default_judges(task: Task) -> Sequence[str]:
    if task.family == "imagenet":
        return (IMAGENET_JUDGE,)
    return DEFAULT_JUDGES[kind_of(task).plain_features]


def _require_skill(workspace: Workspace, source: Source, judge: Judge, accuracy: float) -> None:
    task, chance = source.task, _chance(source)
    if not is_near_chance(accuracy, chance):
        return
    refusal = (
        f"{task.name} can have no learnable split from {judge.location}, which is near chance on "
        f"it: its mean accuracy over labels is {accuracy:.0%}, and chance is {chance:.0%}. Give "
        "--judge a stronger model, or a file of out-of-fold probabilities from a fine-tuned one. "
        "To do without the split, add --no-learnable."
    )
    if judge.location in _default_judges(task):
        write_text(_refusal_path(workspace, task.name, source.fingerprint), refusal)
    raise HardBenchError(refusal)


def _refusal_path(workspace: Workspace, name: str, fingerprint: str) -> Path:
    """Where it is noted that a default judge is near chance on these rows."""
    return workspace.features_dir(name) / f"refused-{fingerprint}.txt"


def _chance(source: Source) -> float:
    return 1 / len(np.unique(source.labels))


def _unjudged(
    source: Source, panel: Sequence[SampledJudge], groups: Groups, cache: Path
) -> Judgements:
    """The predictor's difficulty of every row, and no row's support yet."""
    task, judges = source.task, [each.judge for each in panel]
    plain = find_judge(task, kind_of(task).plain_features)
    if plain in judges:
        message = f"{task.name}: the judge {plain.name} is also the predictor, so it approves "
        warn(message + "none of the rows that are hard.")
    predictor = SampledJudge(source, plain, groups, cache)
    recipe = LearnableRecipe(
        predictor=RatedModel(name=plain.name, accuracy=predictor.accuracy),
        judges=tuple(RatedModel(name=each.judge.name, accuracy=each.accuracy) for each in panel),
        chance=_chance(source),
        sample_rows=len(training_sample(source.labels, groups)),
        # With two labels, a row that a judge gets wrong teaches the opposite rule. With more, the
        # errors scatter, and strict judges only give up the gap: docs/guides/learnable.md.
        least_support=_chance(source),
    )
    header = JudgementsHeader(
        source_fingerprint=source.fingerprint,
        locations=tuple(judge.location for judge in judges),
        identities=tuple(judge.identity for judge in judges),
        recipe=recipe,
    )
    difficulty = 1 - predictor.support(np.arange(len(groups)))
    return Judgements(header, difficulty, np.full(len(groups), np.nan))


def _judge(
    judgements: Judgements, panel: Sequence[SampledJudge], labels: Ints, usable: Mask, k: int
) -> None:
    """Fills in `judgements.support`. A row that one judge refuses is not shown to the next."""
    support, least = judgements.support, judgements.header.recipe.least_support
    total = int(np.bincount(labels).clip(max=k).sum())
    with progress("Approved", total=total, unit="row") as bar:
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
