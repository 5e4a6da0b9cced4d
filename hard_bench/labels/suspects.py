"""A source's likely mislabels: found once, from its training split alone, and kept.

They are found by confident learning (Northcutt, Jiang and Chuang, 2021). The test rows can be
judged too, for a review of the whole dataset, but what is found there never reaches a split.
"""

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hard_bench.errors import HardBenchError, UnavailableError, warn
from hard_bench.kinds import kind_of
from hard_bench.labels.judges import (
    IMAGENET_JUDGE,
    Floats,
    Groups,
    Judge,
    Probabilities,
    duplicate_groups,
    find_judge,
    in_batches,
    made_by,
    require_made_by,
    weigh,
)
from hard_bench.metrics import mean_over_labels
from hard_bench.progress import counted, listed, say
from hard_bench.records.judgements import JUDGE_SEPARATOR, Suspects, SuspectsHeader
from hard_bench.records.tables import as_dataset, as_table, column_values
from hard_bench.records.workspace import Workspace
from hard_bench.selection import Mask
from hard_bench.selection.per_label import Ints
from hard_bench.sources import Source
from hard_bench.sources.fingerprint import fingerprint

TEXT_JUDGE, IMAGE_JUDGE = "intfloat/e5-small-v2", "timm/resnet18.a1_in1k"
MULTILINGUAL_JUDGE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_TEXTS_LOOKED_AT = 1000
# With fewer, some fold's model would learn a label from one example or from none.
_FEWEST_EXAMPLES = 3
# A mean of equal numbers can come out a little above them.
_ROUNDING = 1e-6
_ARRAYS = ("flagged", "suspicion", "guess", "guess_probability")


def stored_suspects(workspace: Workspace, source: Source) -> Suspects | None:
    """Reads the suspects that were found on these very rows, if there are any."""
    path = workspace.suspects_path(source.task.name)
    return Suspects.read_of(path, source.fingerprint, len(source.train))


def ensure_suspects(workspace: Workspace, source: Source, names: Sequence[str] = ()) -> Suspects:
    """Finds the suspects by the named judges. With none, stored ones stand whoever found them."""
    task = source.task
    with workspace.lock(f"suspects-{task.name}"):
        if judges := judges_to_ask(workspace, source, names):
            asked = " and ".join(judge.name for judge in judges)
            say(f"Looking for mislabels among {task.name}'s {len(source.train):,} rows: {asked}.")
            found = _find(source, judges, workspace.features_dir(task.name))
            found.write(workspace.suspects_path(task.name))
        suspects = Suspects.read(workspace.suspects_path(task.name))
    if suspects.caveat:
        warn(f"{task.name}: {suspects.caveat}")
    return suspects


def judges_to_ask(workspace: Workspace, source: Source, names: Sequence[str]) -> list[Judge]:
    """The named judges, or else the task's own. There are none if the stored suspects stand."""
    judges = [find_judge(source.task, name) for name in names]
    stored, path = stored_suspects(workspace, source), workspace.suspects_path(source.task.name)
    if stored and (not judges or made_by(stored.header, judges)):
        return []
    if not judges and path.is_file():
        # The rows were edited. A model can judge the new ones, but a file of probabilities cannot.
        earlier = Suspects.read(path).header.locations
        models = [each for each in earlier if Path(each).is_dir() or not Path(each).is_absolute()]
        judges = [find_judge(source.task, name) for name in models]
    return judges or [_default_judge(source)]


def judge_rows(workspace: Workspace, source: Source, like: SuspectsHeader) -> Suspects:
    """The suspects among other rows, by the judges that `like` records. They are not stored."""
    task = source.task
    command = workspace.command("build", task.name, "--drop-suspects")
    judges = [find_judge(task, name) for name in like.locations or like.judge_names]
    if any(judge.file for judge in judges):
        raise HardBenchError(
            f"A file of probabilities judges only {task.name}'s training rows. "
            f"Choose a model with: {command} --judge JUDGE"
        )
    if like.locations:
        require_made_by(like, judges, command)
    return _find(source, judges, workspace.features_dir(task.name))


def _default_judge(source: Source) -> Judge:
    """A pretrained model that suits the rows. No weaker judge takes its place unasked."""
    task = source.task
    variable = f"HARD_BENCH_{task.modality.upper()}_JUDGE"
    try:
        return find_judge(task, os.environ.get(variable) or _suited_model(source))
    except UnavailableError as error:
        raise UnavailableError(
            f"{error} Name it in {variable}. A much weaker judge needs no download: "
            f"{variable}={kind_of(task).plain_features}"
        ) from error


def _suited_model(source: Source) -> str:
    from hard_bench.labels.features import THUMBNAIL, first_image_side

    if source.task.family == "imagenet":
        return IMAGENET_JUDGE
    if source.task.image:
        # A network that learned from photographs finds little in an image as small as a digit's.
        return IMAGE_JUDGE if first_image_side(source) > THUMBNAIL else "pixels"
    step = len(source.train) // _TEXTS_LOOKED_AT + 1
    texts = islice(column_values(source.train, source.task.inputs[0]), 0, None, step)
    letters = [letter for text in texts for letter in text if letter.isalpha()]
    # e5 learned English, and its vocabulary has little of other scripts.
    return TEXT_JUDGE if 2 * sum(map(str.isascii, letters)) >= len(letters) else MULTILINGUAL_JUDGE


def _find(source: Source, judges: Sequence[Judge], cache: Path) -> Suspects:
    labels, groups = source.labels, duplicate_groups(source)
    judged = _judged_labels(source, groups)
    fitted = [judge.fit(source, groups, cache, np.arange(len(labels))) for judge in judges]
    flagged, suspicion, guess, guess_probability = find_suspects(
        lambda rows: np.mean([each(rows) for each in fitted], axis=0), labels, judged
    )
    header = SuspectsHeader(
        source_fingerprint=source.fingerprint,
        locations=tuple(judge.location for judge in judges),
        identities=tuple(judge.identity for judge in judges),
        features=JUDGE_SEPARATOR.join(judge.name for judge in judges),
        accuracy=mean_over_labels(labels[judged[labels]], (guess == labels)[judged[labels]]) or 0.0,
        chance=1 / max(int(judged.sum()), 1),
    )
    # Such a model would flag half of the rows or more, for no reason.
    flagged &= header.accuracy > header.chance
    return Suspects(header, flagged, suspicion, guess, guess_probability)


def _judged_labels(source: Source, groups: Groups) -> NDArray[np.bool_]:
    names = source.task.labels
    distinct = np.unique(np.stack([source.labels.astype(np.uint64), groups]), axis=1)
    judged = np.bincount(distinct[0].astype(np.int64), minlength=len(names)) >= _FEWEST_EXAMPLES
    if few := [repr(names[label]) for label in np.flatnonzero(~judged)]:
        warn(
            f"{source.task.name}: a label with fewer than {_FEWEST_EXAMPLES} different rows is not "
            f"checked for mislabels: {listed(few)}."
        )
    return judged


def find_suspects(
    probabilities: Probabilities, labels: Ints, judged: NDArray[np.bool_]
) -> tuple[Mask, Floats, Ints, Floats]:
    """For each row: whether it is flagged, its suspicion, the guess and the guess's probability.

    A row's suspicion is r / (r + p), for its own label's probability p and the likeliest other's r.
    Confident learning says how many rows to flag, and the most suspicious are flagged: they hold
    more mislabels than the rows that it counted. `judged` is false for a label with too few rows
    to learn, which then plays no part.
    """
    own, rival, guess = weigh(probabilities, labels, np.arange(len(labels)))
    suspicion = np.where(judged[labels], rival / (rival + own), 0)
    counted = _confidently_another(probabilities, labels, own, judged)
    counted &= suspicion > 0.5 + _ROUNDING
    ranked = np.argsort(-suspicion, kind="stable")[: counted.sum()]
    flagged = np.zeros(len(labels), dtype=bool)
    for label, size in enumerate(np.bincount(labels)):
        # A rare label that the model has failed to learn would otherwise lose every row.
        flagged[ranked[labels[ranked] == label][: size // 2]] = True
    return flagged, suspicion, guess, np.maximum(own, rival)


def _confidently_another(
    probabilities: Probabilities, labels: Ints, own: Floats, judged: NDArray[np.bool_]
) -> Mask:
    """Whether the likeliest label that reaches its threshold is not the row's own.

    A label's threshold is its rows' mean probability for it.
    """
    counts = np.bincount(labels, minlength=len(judged))
    means = np.bincount(labels, own, len(judged)) / np.maximum(counts, 1)
    thresholds = np.where(judged & (counts > 0), means - _ROUNDING, np.inf)
    is_another = np.zeros(len(labels), dtype=bool)
    for rows, found in in_batches(probabilities, np.arange(len(labels))):
        confident = np.where(found >= thresholds, found, 0)
        is_another[rows] = confident.any(1) & (confident.argmax(1) != labels[rows])
    return is_another


def whole_dataset(source: Source) -> Source:
    """The source with all of its rows in `train`, so that code for training rows takes any row."""
    splits = source.splits.values()
    shared = [name for name in source.train.features if all(name in s.features for s in splits)]
    features = source.train.select_columns(shared).features
    tables = [as_table(split).select(shared).cast(features.arrow_schema) for split in splits]
    rows = as_dataset(pa.concat_tables(tables), features)
    train = source.task.train.model_copy(update={"rows": len(rows)})
    return Source(source.task.model_copy(update={"train": train}), rows, {}, _digests(source), {})


def dataset_suspects(workspace: Workspace, source: Source) -> Suspects:
    """The judges' guess and suspicion for every row of `whole_dataset(source)`.

    The training rows keep their stored suspects. The test rows are judged out of fold too, among
    all rows, by the same judges.
    """
    name, start = source.task.name, len(source.train)
    training, path = ensure_suspects(workspace, source), workspace.held_out_suspects_path(name)
    if not source.tests:
        return training
    # This ties the test rows' suspects to all of the rows, and to the training rows' judges.
    header = training.header.model_copy(
        update={"source_fingerprint": fingerprint(_digests(source))}
    )
    with workspace.lock(f"suspects-{name}"):
        held_out = Suspects.read(path) if path.is_file() else None
        if held_out is None or held_out.header != header:
            whole = whole_dataset(source)
            say(f"Looking for mislabels among the {counted(len(whole.train) - start, 'test row')}.")
            found = judge_rows(workspace, whole, training.header)
            held_out = Suspects(header, *(getattr(found, array)[start:] for array in _ARRAYS))
            held_out.write(path)
    joined = (np.append(getattr(training, array), getattr(held_out, array)) for array in _ARRAYS)
    return Suspects(training.header, *joined)


def _digests(source: Source) -> np.ndarray:
    return np.concatenate([source.train_digests, *source.test_digests.values()])
