"""How a row with a label is put to a language model, by the harness's tasks and by zero-shot."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from string import punctuation
from typing import Any

from jinja2 import StrictUndefined, Template

from hard_bench.catalog import TaskInfo
from hard_bench.errors import HardBenchError

# For a task file with no prompt: each wording's line for a text column, and its last line.
LAYOUTS = (
    ("{name}: {text}", "label:"),
    ("{name}: {text}", "Which label fits?\nAnswer:"),
    ("{text}", "Category:"),
)


def question(row: Mapping[str, Any], task: TaskInfo, template: str | None, wording: int = 1) -> str:
    """The row in a task file's template, or if there is none, in the layout of that `wording`."""
    if template is not None:
        return _compiled(template).render(row)
    line, last = LAYOUTS[wording - 1]
    lines = [line.format(name=name, text=str(row[name]).strip()) for name in task.inputs]
    return "\n".join([*lines, last])


def answer_words(words: Any, task: TaskInfo) -> list[str]:
    """The word for each label, in id order. They are given by name, so none can be swapped."""
    if words is None:
        return list(task.labels)
    if not (
        isinstance(words, dict)
        and set(words) == set(task.labels)
        and all(isinstance(word, str) and word for word in words.values())
        and len(set(words.values())) == len(words)
    ):
        raise HardBenchError(
            f"doc_to_choice must give a different word for each label of {task.name}: "
            f"{', '.join(task.labels)}. It is {words}. In YAML, quote numbers, yes and no."
        )
    return [words[label] for label in task.labels]


def prefix_free(words: Sequence[str]) -> list[str]:
    """The answer words, each ended by a full stop or another mark if one of them starts another.

    A text is never likelier than its own beginning, so `10` could otherwise not win against `1`.
    """
    for mark in ("", ".", ";", *punctuation):
        ended = [word + mark for word in words]
        if not any(later.startswith(word) for word, later in pairwise(sorted(ended))):
            return ended
    raise HardBenchError(
        "Some labels start with other labels, so they could never win. Give them other words "
        "under doc_to_choice, in a task file of your own."
    )


@cache
def _compiled(template: str) -> Template:
    # The harness's own settings. It would compile the template anew for each row that it shows.
    return Template(template, undefined=StrictUndefined, keep_trailing_newline=True)
