"""Loading a tokenizer, deciding how many tokens a model reads, and counting the rows cut."""

import sys
from collections.abc import Callable
from typing import Any

from hard_bench.catalog import TaskInfo
from hard_bench.catalog.task import HARNESS, OWN
from hard_bench.errors import HardBenchError
from hard_bench.kinds.base import Examples, Files
from hard_bench.progress import counted, printable, say

_PAPER_LIMIT = 256
# As in RoBERTa, the positions of these model types start after the padding token's id.
_POSITIONS_AFTER_PADDING = {
    *("camembert", "data2vec-text", "esm", "ibert", "layoutlmv3", "lilt", "longformer", "luke"),
    *("markuplm", "mpnet", "roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl"),
    "xmod",
}


def token_limit(task: TaskInfo, max_length: int | None) -> int | None:
    """The `--max-length` that applies to a task, as records store it.

    The paper's tasks keep its 256 by default. None leaves the limit to the model, and is also the
    answer for images.
    """
    if task.image:
        return None
    if max_length or task.family in (OWN, HARNESS):
        return max_length or None
    return _PAPER_LIMIT


def length_limit(wanted: int | None, tokenizer: Any, config: Any) -> int:
    """The most tokens that a row may have: the model's own limit, or `wanted` if that is lower."""
    config = config.get_text_config()
    # MPT has a name of its own for it, and XLNet, which has no limit, says -1.
    positions = getattr(config, "max_position_embeddings", 0) or getattr(config, "max_seq_len", 0)
    if config.model_type in _POSITIONS_AFTER_PADDING:
        positions -= max(config.pad_token_id or 0, 1) + 1
    # A tokenizer that states no limit says 1e30, which is more than it can be asked to cut at.
    limits = (wanted, tokenizer.model_max_length, positions, sys.maxsize)
    return int(min(limit for limit in limits if limit and limit > 0))


def cuts_note(examples: Examples, noun: str = "row") -> str | None:
    """A sentence on how many rows are too long for the model, or None if it reads all whole."""
    cut_off, limit = getattr(examples, "cut_off", None), getattr(examples, "limit", None)
    if cut_off is None or not cut_off.any():
        return None
    rows = counted(len(cut_off), noun)
    return f"The limit of {limit:,} tokens cuts off {cut_off.sum():,} of {rows}."


def refusal_notes(examples: Examples, place: Callable[[int], str] = "row {}".format) -> list[str]:
    """A sentence for each cause for which a chat template cannot show rows, with their places."""
    notes = []
    for cause, rows in getattr(examples, "refused", {}).items():
        places = "; ".join([*map(place, rows[:3]), *(["…"] if rows[3:] else [])])
        count = counted(len(rows), "row")
        notes.append(printable(f"The chat template cannot show {count} ({places}): {cause}."))
    return notes


def tell_of_cuts(task: TaskInfo, examples: Examples, noun: str = "row") -> None:
    """Says which rows the model cannot read as they are. `noun` names them, as "test row" does."""
    if note := cuts_note(examples, noun):
        say(f"{task.name}: {note}")
    for note in refusal_notes(examples, f"{noun} {{}}".format):
        say(f"{task.name}: {note} Such rows are read as plain text.")


def load_tokenizer(files: Files) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(files.path, **files.where)
    # With no tokenizer files, Transformers makes one that reads every word as unknown.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise HardBenchError(
            f"{files.path} has no tokenizer. Run `tokenizer.save_pretrained({files.path!r})`."
        )
    return tokenizer
