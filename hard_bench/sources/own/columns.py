"""Which columns hold the inputs and the label, and what each column is called afterwards."""

import json
import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from hard_bench.errors import HardBenchError
from hard_bench.progress import listed
from hard_bench.same_text import caseless
from hard_bench.sources.files.header import OTHER_LAYOUT
from hard_bench.sources.files.table import FileTable, cell_text, column_key
from hard_bench.sources.own.image_files import images_hint, is_image_name
from hard_bench.sources.own.options import OwnOptions

_LABELS = {"label", "labels"}
LIKE_LABELS = {"goldlabel", "class", "category", "target", "sentiment", "intent", "topic", "y"}
_TEXTS = {"sentence", "review", "body", "content", "message", "tweet", "comment", "utterance"}
_SPEAKERS = {"user", "assistant", "system", "bot", "model"}
_PAIRS = (
    ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("text", "textpair"),
    ("premise", "hypothesis"),
    ("text", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("question", "passage"),
)
KNOWN_NAMES = _LABELS.union(LIKE_LABELS, _TEXTS, *_PAIRS)
Form = Literal["text", "image", "messages", "turns", "completion", "choices"]


@dataclass(frozen=True)
class Columns:
    """A table, what its rows are, and the positions of the columns that hold them.

    Texts and images have a label. In the other forms, `label` is the input with the answer, and
    `roles` says what each input is, such as `prompt`, `answer` or `system`.
    """

    table: FileTable
    form: Form
    inputs: tuple[int, ...]
    label: int
    roles: tuple[str, ...] = ()

    @cached_property
    def names(self) -> dict[str, str]:
        """For each role, its column's name as `column_key` gives it."""
        names = (column_key(self.table.header[column]) for column in self.inputs)
        return dict(zip(self.roles, names, strict=True))


def find_columns(table: FileTable, options: OwnOptions) -> Columns:
    """The input and label columns: as `options` names them, or else by names and content."""
    if len(table.header) == 1 and not table.typed:
        raise HardBenchError(
            f"{table.path} has one column, but needs one of texts and one of labels. {OTHER_LAYOUT}"
        )
    inputs = table.require_each(options.text or ())
    if options.images and not inputs:
        inputs = list(table.images)
    if len(inputs) > 2:
        raise HardBenchError("Give --text once, or twice for pairs.")
    free = [i for i in range(len(table.header)) if i not in inputs and not _is_index(table, i)]
    label = table.require(options.label) if options.label else _find_label(table, free, len(inputs))
    if _holds_objects(table, label):
        fault = f"objects in {table.header[label]}, not labels"
        raise _ask_for_inner_label(table, [label]) or _ask(table, fault, "--label", [])
    inputs = inputs or _find_inputs(table, [i for i in free if i != label])
    if len({*inputs, label}) <= len(inputs) or label in table.images:
        raise HardBenchError(
            f"--text and --label must each name a column of their own. {table.column_list}"
        )
    is_image = any(_holds_images(table, i) for i in inputs)
    if is_image and len(inputs) > 1:
        raise HardBenchError("A task has one image, one text or two texts. Give --text once.")
    return Columns(table, "image" if is_image else "text", tuple(inputs), label)


def same_columns(test: FileTable, columns: Columns) -> Columns:
    """The test table's columns of the same names. Image folders have no names to go by."""
    train = columns.table
    if columns.form == "image" and "image" in (train.unit, test.unit):
        own = find_columns(test, OwnOptions())
        if own.form == "image":
            return own
    names = [train.header[i] for i in (*columns.inputs, columns.label)]
    if test.unit == "image" or any(test.find(name) is None for name in names):
        raise HardBenchError(
            f"The test set {test.path} needs the columns {listed(list(dict.fromkeys(names)))}, "
            f"as in {train.path}. {test.column_list}"
        )
    *inputs, label = map(test.require, names)
    return replace(columns, table=test, inputs=tuple(inputs), label=label)


def stored_names(columns: Columns) -> dict[int, str]:
    """Names in snake case for the inputs and the other columns. None clashes with ours."""
    table = columns.table
    names = {columns.inputs[0]: "image"} if columns.form == "image" else {}
    taken = {"row", "label", *names.values()}
    for index in (*columns.inputs, *range(len(table.header))):
        if index in names or index == columns.label or index in table.images:
            continue
        if index not in columns.inputs and not any(row[index].strip() for row in table.rows):
            continue
        name = snake_case(table.header[index]) or f"column_{index + 1}"
        while name in taken:
            name = f"source_{name}"
        names[index] = name
        taken.add(name)
    return names


def snake_case(heading: str) -> str:
    """A heading's words, as a column is named in the splits."""
    plain = caseless(heading)
    # Not by \W, which would take the vowel signs out of an Indic name.
    spaced = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in plain)
    return "_".join(spaced.split())


def with_inner_columns(table: FileTable, names: Iterable[str]) -> FileTable:
    """The table with a further column for each name that is a path inside one of its own."""
    for name in names:
        key = column_key(name)
        outer = [i for i, own in enumerate(table.header) if key.startswith(f"{column_key(own)}.")]
        if not outer or table.find(name) is not None:
            continue
        for path, cells in _inner_columns(table.header[outer[0]], table.values(outer[0])).items():
            if column_key(path) == key:
                rows = [(*row, cells.get(i, "")) for i, row in enumerate(table.rows)]
                table = replace(table, header=(*table.header, path), rows=rows)
    return table


def _find_label(table: FileTable, free: Sequence[int], inputs: int) -> int:
    declared = [i for i in free if i in table.class_names]
    few = [i for i in free if _are_few(table.sample(i))]
    # With no column to spare, the one that repeats itself is the label, unless it says who speaks.
    has_spare = sum(bool(table.sample(i)) for i in free) > (1 if inputs else 2)
    speakers = _named(table, few, {"role", "from"})
    speakers += [i for i in few if _SPEAKERS.issuperset(map(column_key, table.sample(i)))]
    only = [i for i in few if not has_spare and i not in speakers]
    found = _named(table, free, _LABELS) or declared or _named(table, free, LIKE_LABELS) or only
    if len(found) == 1:
        return found[0]
    if found:
        raise _ask(table, "several columns that could be the label", "--label", found)
    plain = _ask(table, "no column named label", "--label", few)
    error = _ask_for_inner_label(table, free) or plain
    if answers := _named(table, free, {"answer", "response", "output", "chosen", "completion"}):
        flag = f"--completion {shlex.quote(table.header[answers[0]])}"
        raise HardBenchError(f"{error}\nOr, if its rows are prompts with answers, add: {flag}")
    raise error


def _find_inputs(table: FileTable, free: Sequence[int]) -> list[int]:
    images = [i for i in free if i in table.images] or [i for i in free if _holds_images(table, i)]
    prose = sorted(
        (i for i in free if i not in images and is_prose(table, i)),
        key=lambda i: -sum(map(len, table.sample(i))),
    )
    pairs = [[i for name in pair for i in _named(table, free, {name})] for pair in _PAIRS]
    pairs = [pair for pair in pairs if len(pair) == 2]
    plain, named = _named(table, free, {"text"}), _named(table, free, _TEXTS)
    if images:
        found = images + [i for i in plain + named if i not in images]
    elif len(pairs) == 1:
        return pairs[0]
    else:
        # A name such as `comment` settles it only if no other column has longer texts.
        longest = named if not prose or prose[0] in named else []
        words = [i for i in free if _is_words(table, i)]
        found = plain or longest or prose or words
    if len(found) > 1:
        found = [i for i in found if not _holds_objects(table, i)] or found
    if len(found) == 1:
        return found
    if found:
        raise _ask(table, "several columns that could be the text", "--text", found)
    raise HardBenchError(
        f"{table.path} has no text column. {table.column_list} Add one, or if the texts are "
        f"numbers or codes, choose their column with --text. {images_hint(table, free)}".strip()
    )


def _ask(table: FileTable, fault: str, flag: str, likely: Sequence[int]) -> HardBenchError:
    aside = " (twice for pairs)" if flag == "--text" else ""
    example = f", for example: {flag} {shlex.quote(table.header[likely[0]])}" if likely else "."
    return HardBenchError(
        f"{table.path} has {fault}. {table.column_list} Choose one with {flag}{aside}{example}"
    )


def _ask_for_inner_label(table: FileTable, outer: Sequence[int]) -> HardBenchError | None:
    """The error that suggests a label inside the objects of these columns, if they hold one."""
    paths = [
        path
        for i in outer
        for path, cells in _inner_columns(table.header[i], table.sample(i)).items()
        if _are_few(list(cells.values()))
    ]
    if not paths:
        return None
    paths.sort(key=lambda p: column_key(p.split(".")[-1]) not in {*KNOWN_NAMES, "choices"})
    return HardBenchError(
        f"{table.path} seems to have its labels inside nested objects, at: {listed(paths, 10)}. "
        f"{table.column_list} Choose one, for example: --label {shlex.quote(paths[0])}"
    )


def _named(table: FileTable, among: Sequence[int], keys: Collection[str]) -> list[int]:
    return [i for i in among if column_key(table.header[i]) in keys]


def _is_index(table: FileTable, column: int) -> bool:
    """Whether the column is the index that pandas adds when it saves a table."""
    unnamed = re.fullmatch(r"column_1|Unnamed: \d+|__index_level_\d+__", table.header[column])
    cells = table.sample(column) if unnamed else []
    return bool(cells) and all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)


def _are_few(cells: Sequence[str]) -> bool:
    return 2 <= len({cell.casefold() for cell in cells}) <= len(cells) / 2


def _is_words(table: FileTable, column: int) -> bool:
    """Whether the column holds words, rather than ids, numbers or dates."""
    characters = "".join(cell[:200] for cell in table.sample(column))
    return sum(map(str.isalpha, characters)) > 2 * sum(map(str.isdigit, characters))


def is_prose(table: FileTable, column: int) -> bool:
    cells = table.sample(column)
    phrases = sum(" " in cell or not cell.isascii() for cell in cells)
    return min(2 * phrases, 5 * len(set(cells))) > len(cells) and _is_words(table, column)


def _holds_images(table: FileTable, column: int) -> bool:
    if column in table.images:
        return True
    cells = table.sample(column)
    # The address of a picture on the web is no file.
    files = [cell for cell in cells if is_image_name(cell) and "://" not in cell]
    return len(files) > 0.9 * len(cells)


def _holds_objects(table: FileTable, column: int) -> bool:
    """Whether most of the column's cells are JSON objects, or lists of them."""
    cells = [cell for cell in table.sample(column)[:200] if cell != "[]"]
    return 2 * sum(bool(_inner_columns("", [cell])) for cell in cells) > len(cells)


def _inner_columns(name: str, cells: Sequence[str]) -> dict[str, dict[int, str]]:
    """The values inside a column's objects, by a path such as `name.result.value` and by row.

    Annotators who agree give one value. Different values stay a list, which is no label.
    """
    columns: dict[str, dict[int, str]] = defaultdict(dict)
    for row, cell in enumerate(cells):
        found = defaultdict(set)
        with suppress(ValueError, RecursionError):
            for path, value in _leaves(json.loads(cell), ""):
                found[name + path].add(value)
        for path, values in found.items():
            columns[path][row] = cell_text(sorted(values) if len(values) > 1 else values.pop())
    return columns


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, path)
    elif path and value is not None:
        yield path, cell_text(value)
