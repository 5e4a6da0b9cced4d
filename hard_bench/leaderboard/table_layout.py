"""What the headings and cells of a table of scores mean, as people and spreadsheets write them.

A column is left out only where its heading is beyond doubt. Any other is read, or refused.
"""

import math
import re
import shlex
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from hard_bench.errors import HardBenchError
from hard_bench.progress import listed

_SUMMARY = "mean|average|avg|overall|total|sum"
SUMMARIES = re.compile(_SUMMARY)
# What is measured beside the scores, or describes a model or a run.
_COST = (
    "time|runtime|duration|latency|speed|cost|price|energy|t?flops|vram|sec(ond)?s|minutes|hours"
)
_ASIDE = re.compile(
    f"{_COST}|rank|params|parameters|size|seeds?|runs|trials|epochs?|steps|shots?|lr|batch|year|date"
    "|id|index|unnamed|version|notes?|comments?|settings?|n"
)
_SPREAD = re.compile("±|std|stdd?ev|stderr|deviation|variance|spread|ci|ci95")
# These are also parts of tasks' names, so they mean a spread only beside a column of that task.
_BOUND = re.compile("sd|sem?|var|sigma|standard|min|max|lower|upper|n|count|9[059]")
# Even there, these may be another task, as the Hindi of `xnli_hi` is.
_MAYBE_BOUND = re.compile("dev|err|error|margin|low?|hi|high")
# Words that name no task by themselves.
_FILLER = re.compile(
    r"\d+|[bkm]|m?s|of|per|num|number|model|gpu|train(ing)?|test|eval|inference|release|score|win|rate"
)
# A heading that ends so is a task's, whatever its other words are.
_SCORE = re.compile("acc|accuracy|f1|em|qa|understanding|reasoning|classification")
_LESS = re.compile(
    rf"({_COST}|rank|\w*perplexit\w+|\w*ppl|[wctde]er|loss(es)?|err(ors?)?|r?ms[le]+|mae|s?mape|nll"
    r"|entropy|bp[bcd]|bits|fid|kid|lpips|ece|brier|crps|f[pn]r|regret|distance|divergence|kl|bias"
    r"|toxicity|hallucinations?|failures?|violations?|mistakes|\w+loss"
    r"|misclassif\w+|refusals?|n?rms[de]|mad|mase|wape|pplx|dist|levenshtein|chamfer|fvd|mcd|epe"
    r"|(min)?[af]de|absrel)(\d\w*)?"
)
_DOWN = re.compile("[↓⬇▼]|lower is better", re.IGNORECASE)
_BRACKETS = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]\s*$")
_UNIT = re.compile(
    r"[sh]|(?i:ms|secs?|mins?|hrs?|[kmgt]i?b|usd|eur|[$€]|k?wh|[gt]flops?|.+/s(ec)?)"
)

_BLANKS = {"", "-", "--", "–", "—", "?", "na", "n/a", "#n/a", "nan", "none", "null"}
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?")
# What follows a score: its spread or its interval.
_AFTER = re.compile(r"(±|\+/?-).*|[(\[][^a-z()\[\]]*[)\]]$")
# Groups of three digits, between the mark that is not the decimal one.
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ".,"}
_OTHER = {".": ",", ",": "."}


def without_unit(heading: str) -> str:
    return _BRACKETS.sub("", heading)


def task_headings(path: Path, headings: Sequence[str]) -> list[str]:
    """The tasks among the headings of the columns that hold numbers."""
    roles = {heading: _role(heading, headings) for heading in headings}
    # An average is the only score of a table that has no other.
    averages = [heading for heading in headings if roles[heading] == "average"]
    tasks = [heading for heading in headings if roles[heading] == "task"] or averages
    doubtful = [heading for heading in headings if roles[heading] == "doubtful"]
    doubtful += [heading for heading in averages if heading not in tasks and _own_words(heading)]
    if doubtful:
        without = f"\nTo leave that out, add: {as_flags('--task', tasks)}" if tasks else ""
        raise HardBenchError(
            f"{path}: {listed(doubtful, 10)} may hold scores, or something else."
            f"\nTo rank on that too, add: {as_flags('--task', [*tasks, *doubtful])}{without}"
        )
    return tasks


def lower_is_better(path: Path, tasks: Sequence[str], stated: Mapping[str, bool]) -> list[str]:
    """The tasks on which a lower score is better. `stated` has the user's word on some."""
    said = {task: True for task in tasks if _DOWN.search(task)}
    said |= {task: False for task in tasks if re.search("[↑⬆▲]|higher is better", task.lower())}
    said |= stated
    if unsaid := [task for task in tasks if task not in said and may_be_a_cost(task)]:
        raise HardBenchError(
            f"{path} does not say which way is better in {listed(unsaid, 10)}."
            f"\nIf lower is, add: {as_flags('--lower-is-better', unsaid)}"
            f"\nIf higher is, add: {as_flags('--higher-is-better', unsaid)}"
        )
    return [task for task in tasks if said.get(task)]


def as_flags(flag: str, values: Iterable[str]) -> str:
    return shlex.join(word for value in values for word in (flag, value))


def _role(heading: str, headings: Sequence[str]) -> Literal["task", "average", "aside", "doubtful"]:
    words, bracket = _words(heading), _BRACKETS.search(heading)
    if not re.search(r"\w", heading) or (bracket and _UNIT.fullmatch(bracket[1].strip())):
        return "aside"
    others = [_without(_words(each), SUMMARIES, _SCORE) for each in headings if each != heading]
    stem = _without(words, _SPREAD, _BOUND, _MAYBE_BOUND)
    if stem != words and _without(stem, _SCORE) in others:
        is_spread = _has(words, _SPREAD) or not _has(words, _MAYBE_BOUND)
        return "aside" if is_spread else "doubtful"
    if not _own_words(heading) and _has(words, _ASIDE, _SPREAD, _BOUND):
        # A number alone, such as 95, may name a task.
        return "task" if heading.isdecimal() else "aside"
    if _has(words, _ASIDE, _SPREAD) and not _has(words[-1:], _SCORE):
        return "doubtful"
    return "average" if _has(words[:1], SUMMARIES) else "task"


def may_be_a_cost(heading: str) -> bool:
    words = _words(heading)
    return bool(_DOWN.search(heading)) or (_has(words, _LESS) and not _has(words[-1:], _SCORE))


@cache
def _words(heading: str) -> list[str]:
    """A heading's words in lower case, without a setting such as `5-shot`."""
    text = re.sub(r"(?<=[a-z\d])(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z]{2})", " ", heading).casefold()
    text = re.sub(r"(\d+|zero|one|few)[\W_]*shots?|shots?\s*[=:]\s*\d+", " ", text)
    return re.findall(r"[^\W_]+|±", text.replace("+/-", "±"))


def _own_words(heading: str) -> list[str]:
    """The words that may be a task's name."""
    return _without(_words(heading), SUMMARIES, _ASIDE, _SPREAD, _BOUND, _MAYBE_BOUND, _FILLER)


def _without(words: Sequence[str], *kinds: re.Pattern[str]) -> list[str]:
    return [word for word in words if not any(kind.fullmatch(word) for kind in kinds)]


def _has(words: Sequence[str], *kinds: re.Pattern[str]) -> bool:
    return any(kind.fullmatch(word) for word in words for kind in kinds)


def may_be_a_score(cell: str) -> bool:
    """Whether a cell starts with a number or holds a decimal one, even if it cannot be read."""
    return bool(re.search(r"^\W*\d|(?<![\w./-])\d+[.,]\d", _cleaned(cell)))


def is_blank(cell: str) -> bool:
    return _cleaned(cell) in _BLANKS


def is_percentage(cell: str) -> bool:
    return _cleaned(cell).endswith("%")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(_cleaned(cell).removesuffix("%")) is not None


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that the cells show to be decimal ones. A spreadsheet leaves 1.5e9 as it was."""
    plain = (cell for cell in cells if is_number(cell) and "e" not in cell.lower())
    return {mark for cell in plain if (mark := _certain_mark(cell))}


def read_number(cell: str, marks: set[str]) -> float:
    """A cell's number, without its `%`, its `± 0.4` or its `(0.4)`.

    `marks` decide what 1,234 is. A ValueError says why the cell cannot be read.
    """
    if not is_number(cell):
        raise ValueError("is not a number")
    text, mark = _cleaned(cell).removesuffix("%"), _certain_mark(cell)
    if mark is None:
        if ("," in text and len(marks) != 1) or ("." in text and len(marks) > 1):
            raise ValueError("could have a decimal mark or a thousands separator")
        mark = min(marks, default=".")
    whole, point, rest = text.partition(mark)
    if _GROUPED[_OTHER[mark]].fullmatch(whole):
        whole = whole.replace(_OTHER[mark], "")
    try:
        value = float(f"{whole}.{rest}" if point else whole)
    except ValueError:
        value = math.nan
    if not abs(value) < 1e100:
        raise ValueError("is not a number")
    return value


# Each cell is asked several questions, and a table may have 100,000 of them.
@cache
def _cleaned(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).lower().replace("−", "-")
    # Without the spaces between thousands, and the marks of emphasis and of footnotes.
    text = re.sub(r"(?<=\d)[ '’](?=\d{3}\b)|[*†‡]", "", text).strip()
    value = re.sub(r"\s+%", "%", _AFTER.sub("", text) or text).strip().lstrip("'")
    return f"{value}%" if "%" in text and "%" not in value else value


def _certain_mark(cell: str) -> str | None:
    text = _cleaned(cell).removesuffix("%")
    marks = re.findall("[.,]", text)
    if not marks:
        return None
    if _GROUPED[marks[-1]].fullmatch(text):
        return _OTHER[marks[-1]] if len(marks) > 1 else None
    return marks[-1]
