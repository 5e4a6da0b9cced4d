"""Checking the labels of a whole dataset: its training rows, and after them its test rows.

What is found here never reaches a split, whose suspects come from the training rows alone.
"""

import numpy as np
import pyarrow as pa

from hard_bench.labels.suspects import ensure_suspects, judge_rows, stored_suspects
from hard_bench.progress import counted, say
from hard_bench.records.judgements import Suspects, SuspectsHeader
from hard_bench.records.tables import as_dataset, as_table
from hard_bench.records.workspace import Workspace
from hard_bench.sources import Source
from hard_bench.sources.fingerprint import fingerprint

_ARRAYS = ("flagged", "suspicion", "guess", "guess_probability")


def whole_dataset(source: Source) -> Source:
    """The source with all of its rows in `train`, so that code for training rows takes any row."""
    splits = [source.train, *source.tests.values()]
    shared = [name for name in source.train.features if all(name in s.features for s in splits)]
    features = source.train.select_columns(shared).features
    tables = [as_table(split).select(shared).cast(features.arrow_schema) for split in splits]
    rows = as_dataset(pa.concat_tables(tables), features)
    train = source.task.train.model_copy(update={"rows": len(rows)})
    return Source(source.task.model_copy(update={"train": train}), rows, {}, _digests(source), {})


def stored_dataset_suspects(workspace: Workspace, source: Source) -> Suspects | None:
    """What `dataset_suspects` gives, if all of it is stored. Nothing is computed or written."""
    training = stored_suspects(workspace, source)
    path = workspace.held_out_suspects_path(source.task.name)
    if training is None or not path.is_file():
        return None
    held_out = Suspects.read(path)
    return _joined(training, held_out) if held_out.header == _header(training, source) else None


def dataset_suspects(workspace: Workspace, source: Source) -> Suspects:
    """The judges' guess and suspicion for every row of `whole_dataset(source)`.

    The training rows keep their stored suspects. The test rows are judged out of fold too, among
    all rows, by the same judges.
    """
    name = source.task.name
    training = ensure_suspects(workspace, source)
    with workspace.lock(f"suspects-{name}"):
        if stored := stored_dataset_suspects(workspace, source):
            return stored
        whole, start = whole_dataset(source), len(source.train)
        say(f"Looking for mislabels among the {counted(len(whole.train) - start, 'test row')}.")
        found = judge_rows(workspace, whole, training.header)
        arrays = {array: getattr(found, array)[start:] for array in _ARRAYS}
        held_out = Suspects(_header(training, source), **arrays)
        held_out.write(workspace.held_out_suspects_path(name))
    return _joined(training, held_out)


def _digests(source: Source) -> np.ndarray:
    return np.concatenate([source.train_digests, *source.test_digests.values()])


def _header(training: Suspects, source: Source) -> SuspectsHeader:
    """Ties the test rows' suspects to all of the rows, and to the training rows' judges."""
    return training.header.model_copy(update={"source_fingerprint": fingerprint(_digests(source))})


def _joined(training: Suspects, held_out: Suspects) -> Suspects:
    arrays = {a: np.concatenate([getattr(training, a), getattr(held_out, a)]) for a in _ARRAYS}
    return Suspects(header=training.header, **arrays)
