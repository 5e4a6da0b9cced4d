"""The rows and labels of a user's dataset, in batches for the user's classifier."""

import math
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, Subset

from hard_bench.api.user_model import UserModel
from hard_bench.catalog.task import label_key
from hard_bench.errors import HardBenchError, first_line
from hard_bench.training.batches import tokens_per_batch
from hard_bench.training.memory import is_out_of_memory

LABEL_COLUMNS = ("label", "labels")
_NOT_TOKENS = ("decoder_", "pixel_")
# Rows wait for others of their shape, but no more of them than this.
_MOST_WAITING_ROWS = 2**16
_MOST_WAITING_BYTES = 2**27
_NUMBERS_PER_TOKEN = 3 * 8 * 8


@dataclass(frozen=True)
class Row:
    """One row of a user's dataset, as the model's inputs and the output that is right."""

    number: int
    # Tensors by name, or for a causal model a `TokenRow`.
    inputs: Any
    target: int
    # What is returned beside its scores: the dataset's own class number, or an answer's length.
    reported: int


def open_rows(dataset: Any) -> tuple[Any, Iterator[Any]]:
    """A dataset's first row, and all its rows. Each is read once, so a stream will do."""
    items = _items(dataset)
    first = next(items, None)
    if first is None:
        raise HardBenchError("The dataset has no rows. Pass one that has some.")
    return first, chain([first], items)


def class_rows(
    dataset: Any, first: Any, items: Iterable[Any], model: UserModel, label: str | None
) -> Iterator[Row]:
    """The `items` of a dataset, of which one is the `first`, as a classifier's rows."""
    if label is not None and not isinstance(first, Mapping):
        raise HardBenchError("The rows are tuples, whose last item is the label. Leave out label=.")
    fields = _fields(first, 0)
    label = label or ("labels" if "labels" in fields and "label" not in fields else "label")
    if label not in fields:
        raise HardBenchError(
            f"The dataset has no column {label!r}. Its columns are: {', '.join(map(str, fields))}. "
            f"Name the one with the labels, as in label={next(reversed(list(fields)), 'y')!r}."
        )
    columns = _input_columns(fields, label, model)
    by_name, targets = _model_classes(dataset, label, model.inner_config)
    dtype = next(each.dtype for each in model.parameters() if each.is_floating_point())

    for number, item in enumerate(items):
        fields = _fields(item, number)
        if absent := [name for name in (*columns, label) if name not in fields]:
            raise HardBenchError(f"Row {number} has no {absent[0]!r}. Give every row the same.")
        try:
            inputs = {new: _tensor(fields[old], dtype, old, number) for old, new in columns.items()}
            target, own = _class_numbers(fields[label], number, by_name, targets)
        except HardBenchError as error:
            raise HardBenchError(f"{error}{_tuple_hint(columns)}") from error
        yield Row(number, inputs if model.inner_config is None else _unpadded(inputs), target, own)


def batches_by_shape(
    rows: Iterable[Row], size: int | None, device: torch.device
) -> Iterator[list[list[Row]]]:
    """Batches of rows that stack as they are. No padding is added: not every model ignores it."""
    groups: defaultdict[Any, list[Row]] = defaultdict(list)
    waiting = waiting_bytes = 0
    for row in rows:
        groups[tuple((name, x.shape, x.dtype) for name, x in row.inputs.items())].append(row)
        waiting += 1
        waiting_bytes += sum(x.nbytes for x in row.inputs.values())
        if waiting >= _MOST_WAITING_ROWS or waiting_bytes >= _MOST_WAITING_BYTES:
            yield from _batches(groups.values(), size, device)
            groups.clear()
            waiting = waiting_bytes = 0
    yield from _batches(groups.values(), size, device)


def _batches(
    groups: Iterable[list[Row]], size: int | None, device: torch.device
) -> Iterator[list[list[Row]]]:
    """Each group in batches of nearly equal sizes, since a lone row gains little."""
    for group in sorted(groups, key=len, reverse=True):
        tokens = max(
            x.numel() // (1 if x.dtype == torch.long else _NUMBERS_PER_TOKEN)
            for x in group[0].inputs.values()
        )
        most = size or max(tokens_per_batch(device) // max(tokens, 1), 3)
        places = np.array_split(np.arange(len(group)), math.ceil(len(group) / most))
        yield [[group[place] for place in batch] for batch in places]


@contextmanager
def naming_the_row(model: UserModel, batch: list[Row]) -> Iterator[None]:
    """Turns the model's failure on a batch into an error that says what it was given."""
    try:
        yield
    except Exception as error:  # The user's model, which can raise anything.
        row, hint = batch[0], "" if model.reads_completions else _tuple_hint(batch[0].inputs)
        if is_out_of_memory(error):
            raise
        if isinstance(error, HardBenchError):
            raise HardBenchError(f"{error}{hint}") from error
        if model.reads_completions:
            given = f"{row.inputs.length + 1:,} tokens. Shorten rows that are too long for it."
        else:
            shapes = (f"{(len(batch), *x.shape)} of {x.dtype}" for x in row.inputs.values())
            given = f"{', '.join(shapes)}.{hint or ' Prepare the rows as for training.'}"
        raise HardBenchError(
            f"The model failed on the batch that starts with row {row.number} "
            f"({first_line(error)}). It was given {given}"
        ) from error


def _tuple_hint(inputs: Collection[str]) -> str:
    """For an error on tuples of three or more items, whose last may be an index or a path."""
    if "1" not in inputs:
        return ""
    return (
        f" Each row has {len(inputs) + 1} items: the last is taken for the label, and the others "
        "go to the model. If the last is an index or a path, leave it out, as in "
        "`(row[:-1] for row in dataset)`."
    )


def _items(dataset: Any) -> Iterator[Any]:
    is_arrays = isinstance(dataset, tuple) and any(hasattr(each, "shape") for each in dataset)
    # These can be iterated, but give batches, letters, keys or inputs alone.
    others = DataLoader | str | Mapping | Tensor | np.ndarray
    if is_arrays or isinstance(dataset, others) or hasattr(dataset, "iloc"):
        raise _no_rows(dataset)
    library = sys.modules.get("datasets")
    if library and isinstance(dataset, library.Dataset) and not dataset.format["type"]:
        # Python's lists would be many times slower than arrays, for images above all.
        arrays = dataset.with_format("numpy", dtype=None)
        try:
            arrays[:1]
        except ImportError:  # datasets 4 needs a class for that which torchvision has dropped.
            return iter(dataset)
        return iter(arrays)
    is_indexed = isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")
    if is_indexed and not isinstance(dataset, IterableDataset):
        return (dataset[number] for number in range(len(dataset)))
    if isinstance(dataset, Iterable):
        return iter(dataset)
    raise _no_rows(dataset)


def _no_rows(dataset: Any) -> HardBenchError:
    return HardBenchError(
        f"The dataset is a {type(dataset).__name__}, which cannot be read row by row. Pass a list "
        "of rows, one split of a loaded dataset, a DataLoader's `.dataset`, "
        "`datasets.Dataset.from_pandas(frame)` or `torch.utils.data.TensorDataset(inputs, labels)`."
    )


def _model_classes(dataset: Any, column: str, config: Any) -> tuple[dict[str, int], dict[int, int]]:
    """The model's class for each name, and for each number of a dataset with the same names."""
    theirs = getattr(config, "id2label", None) or {}
    by_name = {label_key(name): int(number) for number, name in theirs.items()}
    if len(by_name) < len(theirs):
        by_name = {}  # Names such as A and A- must be written exactly.
    by_name |= {name: int(number) for number, name in theirs.items()}
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    features = getattr(dataset, "features", None)
    feature = features.get(column) if isinstance(features, dict) else None
    # torchvision's datasets state their `classes`.
    stated = getattr(feature, "names", None) or getattr(dataset, "classes", None)
    ours = [_named(name, by_name) for name in stated] if isinstance(stated, list | tuple) else []
    is_same = len(ours) == len(theirs) and set(ours) == set(map(int, theirs))
    return by_name, dict(enumerate(ours)) if is_same else {}


def _named(name: Any, by_name: Mapping[str, int]) -> int:
    """The model's class of that name, or else -1."""
    return by_name.get(str(name), by_name.get(label_key(name), -1))


def _class_numbers(
    value: Any, row: int, by_name: Mapping[str, int], targets: Mapping[int, int]
) -> tuple[int, int]:
    """A label's class as the model numbers it, and as the dataset does."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list) and len(value) == 1:
        (value,) = value
    if isinstance(value, str) and (named := _named(value, by_name)) >= 0:
        return named, named
    if value is None or value != value or (isinstance(value, int | float) and value < 0):
        raise HardBenchError(
            f"Row {row} is unlabelled: its label is {value}. Filter such rows out. "
            "If it is a class, number the classes from 0, as the model does."
        )
    if not isinstance(value, int | float) or value % 1 or value >= 2**31:
        fix = "`dataset.class_encode_column`" if isinstance(value, str) else "argmax or rounding"
        raise HardBenchError(
            f"Row {row}'s label is {value!r:.40}, which is not one of the model's classes. "
            f"Give each row one class number, for example by {fix}."
        )
    return targets.get(int(value), int(value)), int(value)


def _fields(item: Any, number: int) -> Mapping[str, Any]:
    """A row's values by name. A tuple's inputs are named by their position."""
    if isinstance(item, Mapping):
        return item
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise HardBenchError(
            f"Row {number} is a {type(item).__name__} with no label. "
            "Each row must be a dict, or a tuple such as (input, label)."
        )
    *inputs, label = item
    is_named = len(inputs) == 1 and isinstance(inputs[0], Mapping)
    named = inputs[0] if is_named else {str(place): x for place, x in enumerate(inputs)}
    return {**named, LABEL_COLUMNS[0]: label}


def _input_columns(fields: Mapping[str, Any], label: str, model: UserModel) -> dict[str, str]:
    """The columns that the model reads, and the name under which it gets each."""
    others = [name for name in fields if name not in (label, *LABEL_COLUMNS)]
    if others == [str(place) for place in range(len(others))] and others:
        return {name: name for name in others}
    if named := [name for name in others if name in model.arguments]:
        return {name: name for name in named}
    arrays = [name for name in others if (x := as_numbers(fields[name])) is not None and x.ndim]
    if model.config is None and arrays and model.takes_any_name and not model.arguments:
        return {name: name for name in arrays}
    if model.config is None and len(arrays) == 1:
        return {arrays[0]: "0"}
    wanted = getattr(model.model, "main_input_name", None) or ", ".join(sorted(model.arguments))
    raise HardBenchError(
        f"No column is named after an input of the model ({wanted or 'its forward names none'}). "
        f"The columns are: {', '.join(map(str, fields))}. Tokenise the texts, turn the images "
        "into tensors, join numeric features into one column, or rename a column."
    )


def as_numbers(value: Any) -> Tensor | None:
    """A row's value as a tensor of its own, if it is made of numbers."""
    if isinstance(value, Tensor):
        return value.detach().clone()  # A stream may fill the same tensor for each row.
    if hasattr(value, "getbands"):  # A Pillow image, which NumPy would take for raw pixels.
        return None
    try:
        array = np.array(value.tolist() if getattr(value, "dtype", None) == "O" else value)
        return torch.from_numpy(array) if array.dtype.kind in "biuf" else None
    except (TypeError, ValueError):
        return None


def _tensor(value: Any, dtype: torch.dtype, column: str, number: int) -> Tensor:
    tensor = as_numbers(value)
    name = f"input {column}" if str(column).isdigit() else repr(column)
    if tensor is None:
        raise HardBenchError(
            f"Row {number}'s {name} is a {type(value).__name__}, not an array of numbers. "
            "Tokenise the texts, and turn the images into tensors."
        )
    if not tensor.numel():
        raise HardBenchError(f"Row {number}'s {name} is empty. Filter such rows out.")
    if tensor.is_floating_point():
        return tensor.to(dtype)
    # Bytes may be pixels that the model scales itself.
    return tensor if tensor.dtype in (torch.uint8, torch.bool) else tensor.long()


def _unpadded(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """The inputs without padding, which costs time and on the left would shift the positions."""
    ids, mask = inputs.get("input_ids"), inputs.get("attention_mask")
    if ids is None or mask is None or ids.shape != mask.shape:
        return inputs
    if mask.ndim == 2 and len(mask) == 1:  # A tokenizer's `return_tensors` adds that axis.
        return _unpadded({k: x[0] if x.shape == mask.shape else x for k, x in inputs.items()})
    if mask.ndim != 1 or mask.all() or not mask.any():
        return inputs
    real = mask.nonzero()
    kept = slice(int(real[0]), int(real[-1]) + 1)
    return {
        name: x[kept] if x.shape[:1] == mask.shape and not name.startswith(_NOT_TOKENS) else x
        for name, x in inputs.items()
    }
