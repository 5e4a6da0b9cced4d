"""A source's likely mislabels: found once, from its training split alone, and kept."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hard_bench.errors import HardBenchError, HardBenchWarning, UnavailableError
from hard_bench.kinds import kind_of
from hard_bench.labels.judges import (
    Floats,
    balanced_accuracy,
    judge_all,
    judge_label,
    located,
    require_judges,
    require_no_file,
    require_unchanged,
)
from hard_bench.progress import say
from hard_bench.records.judgements import FILE_JUDGE, JUDGE_SEPARATOR, Suspects, SuspectsHeader
from hard_bench.records.versioned import DamagedError
from hard_bench.records.workspace import Workspace
from hard_bench.selection.per_label import Ints
from hard_bench.sources import Source

DEFAULT_NETWORK = "timm/resnet18.a1_in1k"
# With fewer, some fold's model would learn a label from one example or from none.
_FEWEST_EXAMPLES = 3
_LABELS_NAMED = 5


def stored_suspects(workspace: Workspace, source: Source) -> Suspects | None:
    """Reads the suspects that were found on these very rows, if there are any."""
    path = workspace.suspects_path(source.task.name)
    if not path.is_file():
        return None
    suspects = Suspects.read(path)
    if suspects.header.source_fingerprint != source.fingerprint:
        return None
    if len(suspects.flagged) != len(source.train):
        raise DamagedError(path, "it has lost rows")
    return suspects


def ensure_suspects(workspace: Workspace, source: Source, judges: Sequence[str] = ()) -> Suspects:
    """Finds the suspects by these judges. With none, stored suspects stand whoever found them.

    When the rows have changed, the judges that the task had before judge them again.
    """
    task = source.task
    require_judges(task, judges)
    with workspace.lock(f"suspects-{task.name}"):
        suspects = stored_suspects(workspace, source)
        if suspects is None or (judges and _recorded(judges) != suspects.header.features):
            say(f"Looking for mislabels among the {len(source.train):,} rows of {task.name}.")
            cache = workspace.features_dir(task.name)
            judges = judges or _former_judges(workspace, source)
            suspects = _find(source, judges, cache) if judges else _find_by_default(source, cache)
            suspects.write(workspace.suspects_path(task.name))
    if suspects.caveat:
        warnings.warn(f"{task.name}: {suspects.caveat}", HardBenchWarning, stacklevel=2)
    return suspects


def judge_rows(workspace: Workspace, source: Source, like: SuspectsHeader) -> Suspects:
    """The suspects among other rows, by the judges that `like` records. They are not stored."""
    name, judges = source.task.name, like.locations or like.judge_names
    fix = f"Choose others with: hard-bench build {name} --drop-suspects --judge JUDGE"
    require_unchanged(judges, like.judge_names, fix)
    if any(judge.startswith(FILE_JUDGE) for judge in like.judge_names):
        raise HardBenchError(f"A file of probabilities judges only {name}'s training rows. {fix}")
    return _find(source, judges, workspace.features_dir(name))


def _former_judges(workspace: Workspace, source: Source) -> Sequence[str]:
    """The judges of the suspects among the task's earlier rows, unless those are a default."""
    name = source.task.name
    if not (path := workspace.suspects_path(name)).is_file():
        return ()
    header = Suspects.read(path).header
    if header.features in (kind_of(source.task).plain_features, DEFAULT_NETWORK):
        return ()
    judges = header.locations or header.judge_names
    fix = (
        "The built-in judge takes its place. To choose another: "
        f"hard-bench build {name} --drop-suspects --judge JUDGE"
    )
    try:
        require_unchanged(judges, header.judge_names, fix)
        require_no_file(header.judge_names, name, fix)
    except HardBenchError as error:
        warnings.warn(str(error), HardBenchWarning, stacklevel=3)
        return ()
    return judges


def _find_by_default(source: Source, cache: Path) -> Suspects:
    from hard_bench.labels.features import THUMBNAIL, first_image_side

    plain = kind_of(source.task).plain_features
    # A network that learned from photographs finds little in an image as small as a digit's.
    if plain == "pixels" and first_image_side(source) > THUMBNAIL:
        try:
            return _find(source, [DEFAULT_NETWORK], cache)
        except UnavailableError as error:
            warnings.warn(
                f"{DEFAULT_NETWORK} cannot be loaded ({error.__cause__}), so the suspects come "
                "from pixels, which is weak for photographs. To redo them: "
                f"hard-bench review CONFIG --judge {DEFAULT_NETWORK}",
                HardBenchWarning,
                stacklevel=3,
            )
    return _find(source, [plain], cache)


def _find(source: Source, judges: Sequence[str], cache: Path) -> Suspects:
    from hard_bench.labels.features import duplicate_groups

    labels, groups = source.labels, duplicate_groups(source)
    judged = _judged_labels(source, groups)
    found = find_suspects(judge_all(source, judges, groups, cache), labels, judged)
    locations = tuple(map(located, judges))
    header = SuspectsHeader(
        source_fingerprint=source.fingerprint,
        features=_recorded(judges),
        accuracy=balanced_accuracy(found.guess, labels, judged),
        chance=1 / max(int(judged.sum()), 1),
        locations=locations if _recorded(judges) != JUDGE_SEPARATOR.join(locations) else (),
    )
    # Such a model would flag half of the rows or more, for no reason.
    flagged = found.flagged & (header.accuracy > header.chance)
    return Suspects(header, flagged, found.suspicion, found.guess, found.guess_probability)


def _judged_labels(source: Source, groups: NDArray[np.uint64]) -> NDArray[np.bool_]:
    names = source.task.labels
    distinct = np.unique(np.stack([source.labels.astype(np.uint64), groups]), axis=1)
    judged = np.bincount(distinct[0].astype(np.int64), minlength=len(names)) >= _FEWEST_EXAMPLES
    if few := [repr(names[label]) for label in np.flatnonzero(~judged)]:
        more = f" and {len(few) - _LABELS_NAMED:,} more" if len(few) > _LABELS_NAMED else ""
        warnings.warn(
            f"{source.task.name}: a label with fewer than {_FEWEST_EXAMPLES} different rows is not "
            f"checked for mislabels: {', '.join(few[:_LABELS_NAMED])}{more}.",
            HardBenchWarning,
            stacklevel=2,
        )
    return judged


def _recorded(judges: Sequence[str]) -> str:
    return JUDGE_SEPARATOR.join(map(judge_label, judges))


# A mean of equal numbers can come out a little above them.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class LabelIssues:
    flagged: NDArray[np.bool_]
    suspicion: Floats
    guess: Ints
    guess_probability: Floats


def find_suspects(
    batches: Iterable[tuple[Ints, Floats]], labels: Ints, judged: NDArray[np.bool_]
) -> LabelIssues:
    """`batches` gives (rows, out-of-fold probabilities), and is gone through twice.

    A row's suspicion is r / (r + p), for its own label's probability p and the likeliest other's r.
    Confident learning says how many rows to flag, and the most suspicious are flagged: they hold
    more mislabels than the rows that it counted. `judged` is false for a label with too few rows
    to learn, which then plays no part.
    """
    own, rival = np.zeros(len(labels)), np.zeros(len(labels))
    guess = np.zeros(len(labels), dtype=np.int64)
    for rows, probabilities in batches:
        is_own = labels[rows, None] == np.arange(len(judged))
        own[rows], rival[rows] = probabilities[is_own], np.where(is_own, 0, probabilities).max(1)
        guess[rows] = probabilities.argmax(1)
    suspicion = np.where(judged[labels], rival / (rival + own), 0)
    counted = _confidently_another(batches, labels, own, judged) & (suspicion > 0.5 + _ROUNDING)
    ranked = np.argsort(-suspicion, kind="stable")[: counted.sum()]
    flagged = np.zeros(len(labels), dtype=bool)
    for label, size in enumerate(np.bincount(labels)):
        # A rare label that the model has failed to learn would otherwise lose every row.
        flagged[ranked[labels[ranked] == label][: size // 2]] = True
    return LabelIssues(flagged, suspicion, guess, np.maximum(own, rival))


def _confidently_another(
    batches: Iterable[tuple[Ints, Floats]], labels: Ints, own: Floats, judged: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Whether the likeliest label that reaches its threshold is not the row's own.

    A label's threshold is its rows' mean probability for it.
    """
    counts = np.bincount(labels, minlength=len(judged))
    means = np.bincount(labels, own, len(judged)) / np.maximum(counts, 1)
    thresholds = np.where(judged & (counts > 0), means - _ROUNDING, np.inf)
    found = np.zeros(len(labels), dtype=bool)
    for rows, probabilities in batches:
        confident = np.where(probabilities >= thresholds, probabilities, 0)
        found[rows] = confident.any(1) & (confident.argmax(1) != labels[rows])
    return found
