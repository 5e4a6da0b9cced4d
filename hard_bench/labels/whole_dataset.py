"""Checking the labels of a whole dataset: its training rows, and after them its test rows.

What is found here never reaches a split, whose suspects come from the training rows alone.
"""

import numpy as np
import pyarrow as pa

from hard_bench.labels.suspects import ensure_suspects, judge_rows
from hard_bench.progress import counted, say
from hard_bench.records.judgements import Suspects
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


def dataset_suspects(workspace: Workspace, source: Source) -> Suspects:
    """The judges' guess and suspicion for every row of `whole_dataset(source)`.

    The training rows keep their stored suspects. The test rows are judged out of fold too, among
    all rows, by the same judges.
    """
    name, start = source.task.name, len(source.train)
    training, path = ensure_suspects(workspace, source), workspace.held_out_suspects_path(name)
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
