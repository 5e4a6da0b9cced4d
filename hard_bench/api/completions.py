"""Rows of `input_ids` and `labels`, in batches for the user's causal language model."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from hard_bench.api.user_model import UserModel
from hard_bench.api.user_rows import LABEL_COLUMNS, Row, as_numbers, naming_the_row
from hard_bench.causal_lm.token_rows import IGNORED, TokenRow, TokenRows
from hard_bench.errors import HardBenchError
from hard_bench.scoring.batch import evaluating
from hard_bench.training.batches import Ints, sorted_batches
from hard_bench.training.memory import token_budget

# Rows are sorted by length, so many at a time.
_MOST_WAITING_ROWS = 2**14
_READ_COLUMNS = ("input_ids", "attention_mask", *LABEL_COLUMNS)


def are_completions(model: UserModel, first: Any, label: str | None) -> bool:
    """Whether the model is a causal language model, and its first row has no class for a label."""
    generates = model.config is not None and getattr(model.model, "can_generate", bool)()
    if not generates or model.config.is_encoder_decoder:
        return False
    if isinstance(first, Mapping):
        if (column := _label_column(first, label)) not in first:
            return True
        labels = as_numbers(first[column])
    elif isinstance(first, tuple | list) and len(first) > 1:
        labels = as_numbers(first[-1])
    else:
        return True
    return labels is not None and labels.ndim > 0 and labels.numel() != 1


def completion_batches(
    items: Iterable[Any], model: UserModel, label: str | None, size: int | None
) -> Iterator[list[list[Row]]]:
    """Batches of rows of about one length, each with its longest row first."""
    device = next(model.parameters()).device
    rows = (_completion(item, number, label, model) for number, item in enumerate(items))
    while part := list(islice(rows, _MOST_WAITING_ROWS)):
        examples = TokenRows([row.inputs for row in part], None)
        lengths = examples.lengths
        order = np.argsort(-lengths, kind="stable")
        if size is None:
            with naming_the_row(model, [part[order[0]]]), evaluating(model):
                tokens = token_budget(model, examples, device)
            batches = sorted_batches(order, lengths, device, tokens)
        else:
            batches = np.array_split(order, math.ceil(len(part) / size))
        # The first batch is checked, which is quickest on the last full one, of short rows.
        batches.insert(0, batches.pop(-2 if len(batches) > 1 else 0))
        yield [[part[place] for place in batch] for batch in batches]


def _label_column(row: Mapping[str, Any], chosen: str | None) -> str:
    return chosen or ("label" if "label" in row and "labels" not in row else "labels")


def _completion(item: Any, number: int, label: str | None, model: UserModel) -> Row:
    """A user's row without its padding, or an error that says what is wrong with it."""
    fields = item if isinstance(item, Mapping) else {}
    label = _label_column(fields, label)
    if unread := [name for name in model.arguments - {label, *_READ_COLUMNS} if name in fields]:
        raise HardBenchError(
            f"The rows have {min(unread)!r}, but a causal model is scored on its tokens alone, "
            "with one text in each row. Remove that column."
        )
    ids, labels = _tokens(fields, "input_ids", number), _tokens(fields, label, number)
    is_masked = "attention_mask" in fields
    mask = _tokens(fields, "attention_mask", number) if is_masked else np.ones_like(ids)
    if not len(ids) == len(labels) == len(mask):
        raise HardBenchError(
            f"Row {number} has {len(ids)} tokens, but its labels or its attention mask have "
            f"another length. Give each token a label: its own id, or {IGNORED} to leave it out."
        )
    real = np.flatnonzero(mask)
    if len(real) and real[-1] - real[0] >= len(real):
        raise HardBenchError(f"Row {number} has padding between its tokens. Remove that padding.")
    ids, labels = ids[real], labels[real]
    size = getattr(model.config.get_text_config(), "vocab_size", math.inf)
    used = np.concatenate([ids, labels[labels != IGNORED]])
    if len(wrong := used[(used < 0) | (used >= size)]):
        raise HardBenchError(
            f"Row {number} has the id {wrong[0]}, but the model has {size:,} tokens. Use the "
            f"model's own tokenizer, and the label {IGNORED} for a token that is not scored."
        )
    if (labels[1:] == IGNORED).all():
        raise HardBenchError(
            f"Row {number} has no token to score: its labels after the first are all {IGNORED}. "
            "Its answer may have been cut off. Raise the length limit, or filter such rows out."
        )
    if ((labels != IGNORED) & (labels != ids))[1:].any():
        raise HardBenchError(
            f"Row {number}'s labels do not repeat its ids. If they are shifted by one token, give "
            "them unshifted: the model shifts them itself."
        )
    tokens = TokenRow.completion(ids, labels)
    return Row(number, tokens, 0, len(tokens.answer_ids))


def _tokens(fields: Mapping[str, Any], column: str, number: int) -> Ints:
    values = as_numbers(fields[column]) if column in fields else None
    if values is not None and values.ndim == 2 and len(values) == 1:
        values = values[0]  # A tokenizer's `return_tensors` adds that axis.
    if values is None or values.ndim != 1 or (len(values) and values.is_floating_point()):
        raise HardBenchError(
            f"Row {number} has no list of whole numbers in {column!r}. A causal model's row is a "
            f"dict of `input_ids` and `labels`: the same ids, with {IGNORED} in the prompt's place."
        )
    return values.long().cpu().numpy()
