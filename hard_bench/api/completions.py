"""`hard_bench.score` for a causal language model, on rows of `input_ids` and `labels`."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hard_bench.api.user_model import UserModel, in_precision, warn_if_mostly_frozen
from hard_bench.api.user_rows import LABEL_COLUMNS, as_numbers
from hard_bench.causal_lm.answer_logits import AnswerLogits
from hard_bench.causal_lm.token_rows import IGNORED, TokenRow, collate
from hard_bench.errors import HardBenchError, first_line
from hard_bench.progress import progress
from hard_bench.scoring import Scorer
from hard_bench.scoring.batch import evaluating
from hard_bench.training.batches import Ints, sorted_batches
from hard_bench.training.memory import Halving, is_out_of_memory, token_budget

# Rows are sorted by length, so many at a time.
_MOST_WAITING_ROWS = 2**14
_READ_COLUMNS = ("input_ids", "attention_mask", *LABEL_COLUMNS)


class _UserLanguageModel(AnswerLogits):
    def named_parameters(self, *args: Any, **options: Any) -> Iterator[tuple[str, nn.Parameter]]:
        """The model's parameters, under the names that the user knows."""
        return self.model.named_parameters(*args, **options)


@dataclass(frozen=True)
class _Rows:
    """Consecutive rows of the dataset, from number `first` on."""

    rows: list[TokenRow]
    first: int
    decodes: bool = False

    @property
    def lengths(self) -> Ints:
        return np.array([row.length for row in self.rows])

    def batch(self, rows: Ints) -> dict[str, Tensor]:
        return collate([self.rows[row] for row in rows])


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


def score_completions(
    model: UserModel,
    items: Iterable[Any],
    total: int | None,
    label: str | None,
    exclude: Sequence[str],
    batch_size: int | None,
    precision: str,
) -> dict[str, NDArray[Any]]:
    """Each row's mean loss on its answer, that loss's gradient norm, and the answer's length."""
    answers = _UserLanguageModel(model.model)
    scorer, halving = Scorer(answers, exclude, precision), Halving()
    device = next(model.parameters()).device
    if not hasattr(model.model, "peft_config"):
        warn_if_mostly_frozen(model, exclude)
    rows = (_token_row(item, number, label, model) for number, item in enumerate(items))
    tables: list[NDArray[np.float64]] = []
    tokens: list[int] = []
    with progress("Scoring", total=total, unit="row") as bar, in_precision(answers, precision):
        while (part := _Rows(list(islice(rows, _MOST_WAITING_ROWS)), len(tokens))).rows:
            batches = _batches(part, batch_size, answers, device)
            found: list[Tensor] = []
            for batch in batches:
                found += halving(partial(_scores, scorer, part), batch, part.batch(batch))
                bar.update(len(batch))
            order = np.argsort(np.concatenate(batches))
            tables.append(torch.cat(found).cpu().double().numpy()[order])
            tokens += [len(row.answer_ids) for row in part.rows]
    loss, gradnorm = np.concatenate(tables).T.copy()
    return {"loss": loss, "gradnorm": gradnorm, "tokens": np.array(tokens)}


def _label_column(row: Mapping[str, Any], chosen: str | None) -> str:
    return chosen or ("label" if "label" in row and "labels" not in row else "labels")


def _token_row(item: Any, number: int, label: str | None, model: UserModel) -> TokenRow:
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
    return TokenRow.completion(ids, labels)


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


def _batches(part: _Rows, size: int | None, model: nn.Module, device: torch.device) -> list[Ints]:
    lengths = part.lengths
    if size is not None:
        return np.array_split(np.argsort(-lengths, kind="stable"), math.ceil(len(lengths) / size))
    with _naming_the_row(part, int(lengths.argmax())), evaluating(model):
        tokens = token_budget(model, part, device)
    return sorted_batches(np.arange(len(lengths)), lengths, device, tokens)


def _scores(scorer: Scorer, part: _Rows, batch: Ints, inputs: dict[str, Tensor]) -> Tensor:
    with _naming_the_row(part, int(batch[0])):
        found = scorer(inputs, torch.from_numpy(np.zeros_like(batch)))
    return torch.stack([found.loss, found.gradnorm], 1)


@contextmanager
def _naming_the_row(part: _Rows, longest: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The user's model, which can raise anything.
        if isinstance(error, HardBenchError) or is_out_of_memory(error):
            raise
        raise HardBenchError(
            f"The model failed on the batch whose longest row is {part.first + longest}, with "
            f"{part.rows[longest].length + 1:,} tokens ({first_line(error)}). "
            "If that is more than it can read, shorten such rows or filter them out."
        ) from error
