"""Judging rows for a learnable split, from the hardest down and only as far as its k needs."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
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
)
from hard_bench.labels.strictness import Panel, Setting, choose_setting, harder_settings, tried
from hard_bench.labels.verdicts import rejected_among, stored_verdicts
from hard_bench.models.names import model_label
from hard_bench.models.presets import PRESETS
from hard_bench.progress import listed, say
from hard_bench.records.files import write_text
from hard_bench.records.judgements import Judgements, JudgementsHeader, is_near_chance
from hard_bench.records.splits import LearnableRecipe, RatedModel
from hard_bench.records.workspace import Workspace
from hard_bench.selection import LEARNABLE
from hard_bench.sources import Source
from hard_bench.sources.files import column_key

# The quicker goes first, and spares the other the rows it refuses.
SENTENCE_JUDGES = ("sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2")
IMAGE_JUDGES = ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k")
# It reads a pair's texts at once, and knows grammar from its pretraining.
CLOSE_READER = "cross-encoder/nli-deberta-v3-xsmall"
# The built-in tasks that have no default judge, and why.
_NO_DEFAULT = {
    "mnli": "were trained on its rows, and would vouch for wrong labels",
    "wnli": "are near chance on it",
}
_OTHER_JUDGES = (
    "Give --judge a stronger model, or a file of out-of-fold probabilities from a fine-tuned one. "
    "To do without the split, add --no-learnable."
)
# Approved rows beyond k, which take the place of those that a review rejects.
_SPARE_SHARE = 0.1


def should_suggest_learnable(workspace: Workspace, name: str) -> bool:
    """Whether `build --learnable` would give a task that split, as far as is known."""
    record = workspace.record(name)
    if record is None:
        return name in TASKS and name not in _NO_DEFAULT
    if not kind_of(record.task).has_classes or LEARNABLE in record.splits:
        return False
    path, fingerprint = workspace.judgements_path(name), record.origin.source_fingerprint
    if Judgements.read_of(path, fingerprint, record.origin.source_rows):
        return True
    return name not in _NO_DEFAULT and not _refusal_path(workspace, name, fingerprint).exists()


def stored_judgements(workspace: Workspace, source: Source) -> Judgements | None:
    """Reads the judgements that were made on these very rows, if there are any."""
    path = workspace.judgements_path(source.task.name)
    return Judgements.read_of(path, source.fingerprint, len(source.train))


def ensure_judgements(
    workspace: Workspace, source: Source, k: int, names: Sequence[str] = (), depth: int = 0
) -> Judgements:
    """The stored judgements, once `judge_further` has nothing to add to them."""
    path = workspace.judgements_path(source.task.name)
    with workspace.lock(f"judgements-{source.task.name}"):
        if judgements := judge_further(workspace, source, k, names, depth):
            judgements.write(path)
        return judgements or Judgements.read(path)


def judge_further(
    workspace: Workspace, source: Source, k: int, names: Sequence[str], depth: int = 0
) -> Judgements | None:
    """Chooses the setting for a split of k rows per label, and judges the rows that it needs.

    Each label gets k approved rows that no verdict rejects, or `depth` if that is more, or all that
    it has. The result is not stored. It is None if the stored judgements already go that far.
    Without `names`, the judges are the ones that the task had before, or else its defaults.
    """
    task, stored, labels = source.task, stored_judgements(workspace, source), source.labels
    usable, depth = ~rejected_among(len(labels), stored_verdicts(workspace, source)), max(k, depth)
    judges = [find_judge(task, name) for name in names]
    if stored and judges and not made_by(stored.header, judges):
        stored = None
    kept = stored if stored and stored.header.recipe.k in (None, k) else None
    if kept:
        least = kept.header.recipe.least_support
        panel = Panel((), labels, kept.support, least)
        if not len(panel.next_rows(kept.difficulty, least, depth, usable)):
            return None
    judges = judges or [find_judge(task, name) for name in _earlier_judges(workspace, source)]
    if stored:
        require_made_by(stored.header, judges, workspace.command("build", task.name, "--learnable"))
    groups, cache = duplicate_groups(source), workspace.features_dir(task.name)
    fitted = _fitted_judges(workspace, source, groups, judges)
    if kept:
        judgements = replace(kept, support=kept.support.copy())
    else:
        judgements = _chosen(source, fitted, groups, cache, k)
    least, spare = judgements.header.recipe.least_support, math.ceil(_SPARE_SHARE * depth)
    panel = Panel(fitted, labels, judgements.support, least)
    panel.approve(judgements.difficulty, least, depth + spare, usable)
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


def _earlier_judges(workspace: Workspace, source: Source) -> Sequence[str]:
    """The judges that the task had last, even on other data, if it had any."""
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
    return ()


def default_judges(task: Task) -> list[Sequence[str]]:
    """Sets of judges, of which the first that is not near chance on the task is used."""
    if task.name in _NO_DEFAULT:
        raise HardBenchError(
            f"{task.name} can have no learnable split from the default judges, which "
            f"{_NO_DEFAULT[task.name]}. {_OTHER_JUDGES}"
        )
    if task.image:
        return [(IMAGENET_JUDGE,) if task.family == "imagenet" else IMAGE_JUDGES]
    close = (CLOSE_READER,)
    return [close, SENTENCE_JUDGES] if len(task.inputs) > 1 else [SENTENCE_JUDGES, close]


def _fitted_judges(
    workspace: Workspace, source: Source, groups: Groups, judges: Sequence[Judge]
) -> list[SampledJudge]:
    """Fits these judges, or the default ones if there are none. One near chance is refused."""
    task, chance = source.task, _chance(source)
    for names in [()] if judges else default_judges(task):
        candidates = judges or [find_judge(task, name) for name in names]
        asked = " and ".join(judge.name for judge in candidates)
        say(f"{task.name}: asking {asked} which hard rows can be learned.")
        fitted = []
        for judge in candidates:
            fitted.append(SampledJudge(source, judge, groups, workspace.features_dir(task.name)))
            if is_near_chance(fitted[-1].accuracy, chance):
                break
        else:
            return fitted
    refusal = (
        f"{task.name} can have no learnable split from {judge.location}, which is near chance on "
        f"it: its mean accuracy over labels is {fitted[-1].accuracy:.0%}, and chance is "
        f"{chance:.0%}. {_OTHER_JUDGES}"
    )
    if not judges:
        write_text(_refusal_path(workspace, task.name, source.fingerprint), refusal)
    raise HardBenchError(refusal)


def _refusal_path(workspace: Workspace, name: str, fingerprint: str) -> Path:
    """Where it is noted that the default judges are near chance on these rows."""
    return workspace.features_dir(name) / f"near-chance-{fingerprint}.txt"


def _chance(source: Source) -> float:
    return 1 / len(np.unique(source.labels))


def _chosen(
    source: Source, fitted: Sequence[SampledJudge], groups: Groups, cache: Path, k: int
) -> Judgements:
    """Every row's difficulty under the setting that suits k, and the support that is known."""
    from hard_bench.labels.probes import Probes

    task, labels, judges = source.task, source.labels, [each.judge for each in fitted]
    plain, chance = find_judge(task, kind_of(task).plain_features), _chance(source)
    if plain in judges:
        message = f"{task.name}: the judge {plain.name} is also the predictor, so it approves "
        warn(message + "none of the rows that are hard.")
    predictor = SampledJudge(source, plain, groups, cache)
    difficulty = 1 - predictor.support(np.arange(len(labels)))
    laxest = harder_settings(chance)[-1].least_support
    panel = Panel(fitted, labels, np.full(len(labels), np.nan), laxest)
    setting, trial = Setting(chance), None
    networks = [each for each in fitted if each.judge.checkpoint]
    if (probes := Probes([predictor, *networks], labels, groups, k)).can_tell:
        setting, trial = choose_setting(partial(tried, panel, probes, difficulty, k=k), chance)
    recipe = LearnableRecipe(
        predictor=RatedModel(name=plain.name, accuracy=predictor.accuracy),
        judges=tuple(RatedModel(name=each.judge.name, accuracy=each.accuracy) for each in fitted),
        chance=chance,
        sample_rows=len(predictor.sample),
        least_support=setting.least_support,
        k=k if networks else None,
        trial=trial,
    )
    header = JudgementsHeader(
        source_fingerprint=source.fingerprint,
        locations=tuple(judge.location for judge in judges),
        identities=tuple(judge.identity for judge in judges),
        recipe=recipe,
    )
    return Judgements(header, panel.ranking(difficulty, setting, k), panel.support)
