"""From labels as they were typed to classes in a fixed order."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hard_bench.errors import HardBenchError
from hard_bench.grouping import grouped
from hard_bench.progress import listed
from hard_bench.same_text import caseless
from hard_bench.sources.files.table import FileTable, cell_text, column_key
from hard_bench.sources.own.findings import Findings
from hard_bench.sources.own.options import OwnOptions

MOST_LABELS = 50_000
MOST_LABEL_CHARACTERS = 1_000
MINUS_ONE = "-1"
UNLABELLED = ("", MINUS_ONE)
_TOTALS = ("total", "totals", "grand total", "sum")
_SCORE = re.compile(r"[$€£]?[+-]?\d*[.,]?\d+([eE][+-]?\d+)? ?(%|/(5|10|100))?")
# As R, NumPy, a spreadsheet or a database writes a missing number.
_NO_NUMBER = {"na", "nan", "n/a", "#n/a", "null"}
# Between the labels of one row. The second kind is as often part of one name.
_LIST_MARKS, _OTHER_MARKS = tuple("#|;,；，、"), ("/", "+", "&", "_", " and ", " or ", " ")
# A label in quotes, or with the mark that ends a sentence or an item of a list.
_PUNCTUATED = re.compile(r"""(["']?)(.*?[^.,;:。])[.,;:。]*\1[.,;:。]*""")
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d])[-_](?=[^\W\d])")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
# A column with an empty cell comes back from pandas with every 1 as 1.0.
_WHOLE = re.compile(r"\+?(-?\d+)([.,]0{1,2})?")
# As pandas saves a list or an array in a CSV.
_PYTHON_LIST = re.compile(r"\[('[^']*',?\s*)+\]")
# As NumPy saves a number.
_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE][+-]\d\d")


@dataclass(frozen=True)
class Labels:
    """A task's class names, and the id of the class that each written label stands for."""

    names: tuple[str, ...]
    ids: dict[str, int]


# Rows of prompts and answers count as one class.
NO_LABELS = Labels(("",), {"": 0})


def written_labels(
    table: FileTable, column: int, options: OwnOptions, findings: Findings
) -> list[str | None]:
    """Each row's label, if it has one. An id that the table has a name for becomes that name.

    Among such ids -1 is always unlabelled, as `datasets` defines it.
    """
    cells, declared = table.values(column), declared_names(table, column)
    written: dict[str, str] = {}
    for row, cell in enumerate(cells):
        if cell not in written:
            written[cell] = _unwrapped(cell, table.where(row))
    is_class = not declared and is_minus_one_a_class(written.values(), table.path, options)
    unlabelled = {""} if is_class else set(UNLABELLED)
    others = set(map(_key, written.values())) - {"", *_NO_NUMBER}
    if all(map(_SCORE.fullmatch, others)) and not options.labels_are_classes:
        unlabelled |= _NO_NUMBER
    found = {cell: label for cell, label in written.items() if _key(label) not in unlabelled}
    if (count := len(declared or set(map(_key, found.values())))) > MOST_LABELS:
        raise HardBenchError(
            f"{table.path} has {count:,} different values of {table.header[column]}, more than the "
            f"limit of {MOST_LABELS:,} labels. Choose a column of classes with --label."
        )
    if declared:
        by_id = {str(i): name for i, name in enumerate(declared)}
        if odd := [cell for cell, label in found.items() if label not in by_id]:
            raise HardBenchError(
                f"{table.where(cells.index(odd[0]))} has the label {listed(odd[:1])}, but the ids "
                f"go from 0 to {len(declared) - 1}. Correct it, or make it -1."
            )
        found = {cell: by_id[label] for cell, label in found.items()}
    labels = list(map(found.get, cells))
    opening = next((cell for cell in table.rows[-1] if cell.strip()), "")
    if opening.strip(" :").lower() in _TOTALS and labels.count(labels[-1]) == 1:
        labels.pop()  # It is not counted as unlabelled too.
        findings.add("total", table.where(len(labels)))
    for row, label in enumerate(labels):
        if label is None:
            findings.add("unlabelled", table.where(row))
    return labels


def is_minus_one_a_class(labels: Iterable[str], path: Path, options: OwnOptions) -> bool:
    """Whether -1 is a class. Among words it is none, and among numbers only the user knows."""
    numbers = set(filter(_SCORE.fullmatch, map(_key, labels)))
    if numbers > {MINUS_ONE} and not (options.keep_minus_one or options.drop_minus_one):
        raise HardBenchError(
            f"{path} has the labels {listed(sorted(numbers, key=label_order))}. If -1 is a class, "
            "add --keep-minus-one. If it marks the rows that have no label, add --drop-minus-one."
        )
    return options.keep_minus_one


def _require_classes(table: FileTable, column: int, names: Sequence[str], rows: int) -> None:
    """Refuses the labels of so many rows if they look like scores, lists, doubts or ids."""
    joined, header = _joined_labels(names), table.header[column]
    fractions = [n for n in names if re.search(r"[.,]\d|%", n) and n not in joined]
    # Up to eleven whole or half numbers are a scale, as of stars.
    is_scale = len(names) <= 11 and all(re.search(r"[.,]50*$", n) for n in fractions)
    are_numbers = sum(bool(_SCORE.fullmatch(name)) for name in names) >= 0.9 * len(names)
    is_named_so = re.search("score|rating", column_key(header))
    if are_numbers and (fractions or is_named_so) and len(names) > 5 and not is_scale:
        fault = (
            f"seems to hold scores, not classes: it has {len(names):,} values, such as "
            f"{listed((fractions or names)[:3])}. Cut them into a few ranges, such as low and high"
        )
    elif joined:
        fault = (
            f"seems to give some rows several labels, such as {listed(list(map(repr, joined)), 3)}"
            ". Keep one label for each row"
        )
    elif marked := [n for n in names if n[-1] in "?!" and n.rstrip("?! ") in names]:
        fault = f"has {listed(marked)} also without the mark at its end. Write each in one way"
    elif len(names) > max(rows / 2, 10):
        fault = f"has {len(names):,} values in {rows:,} rows, too many for classes. Merge some"
    else:
        return
    flag = " If each value is a class, add --labels-are-classes." if len(names) < rows else ""
    raise HardBenchError(
        f"{table.path}: the column {header} {fault}, or choose another column with --label. "
        f"{table.column_list}{flag}"
    )


def _joined_labels(names: Sequence[str]) -> list[str]:
    """The labels that are made of other labels, such as `price|speed`."""
    keys = {name: name.strip("[](){}").replace("'", "") for name in names}
    alone = set(map(_key, keys.values()))
    for mark in _LIST_MARKS + _OTHER_MARKS:
        parts = {name: [_key(p) for p in keys[name].split(mark) if p.strip()] for name in names}
        several = {name: each for name, each in parts.items() if len(set(each)) > 1}
        known = alone
        # The levels of a hierarchy, as in `billing|refund`, never change places.
        firsts = {each[0] for each in several.values()}
        if mark in _LIST_MARKS and any(firsts.intersection(each[1:]) for each in several.values()):
            uses = Counter(part for each in parts.values() for part in set(each))
            known = alone | {part for part, count in uses.items() if count > 1}
        if joined := [name for name, each in several.items() if known.issuperset(each)]:
            return joined
    return []


def declared_names(table: FileTable, column: int) -> tuple[str, ...]:
    """The classes that a dataset or its folders state. Two of one name get their ids added."""
    names = [" ".join(name.split()) for name in table.class_names.get(column, ())]
    uses = Counter(names)
    return tuple(f"{n} ({i})" if uses[n] > 1 or not n else n for i, n in enumerate(names))


def find_labels(
    table: FileTable,
    column: int,
    splits: list[Counter[str]],
    options: OwnOptions,
    findings: Findings,
) -> Labels:
    """Makes classes of each split's written labels, merging the spellings of one label.

    Declared classes keep their order. Others are sorted, those of the test set alone last.
    """
    declared = declared_names(table, column)
    names, ids = list(declared), {name: i for i, name in enumerate(declared)}
    for alike in _spellings(Counter(declared)).values():
        if len(alike) > 1:
            findings.add("alike_labels", ", ".join(map(repr, alike)))
    by_key = {_key(name): i for i, name in reversed(list(enumerate(declared)))}
    for labels in splits:
        spellings = _spellings(Counter({name: n for name, n in labels.items() if name not in ids}))
        for key in sorted(spellings, key=lambda key: label_order(_folded(spellings[key][0]))):
            if key not in by_key:
                by_key[key] = len(names)
                names.append(plain(spellings[key][0]))
            ids |= dict.fromkeys(spellings[key], by_key[key])
    for label, alike in grouped(ids, ids.__getitem__).items():
        if len(alike) > 1:
            findings.add("merged_labels", f"{', '.join(map(repr, alike))} as {names[label]}")
    if not (declared or options.labels_are_classes):
        _require_classes(table, column, names, sum(map(Counter.total, splits)))
    used = [set(map(ids.__getitem__, labels)) for labels in splits]
    if not used[0] & used[-1]:
        ours, theirs = (listed([names[i] for i in sorted(each)]) for each in used)
        raise HardBenchError(
            f"The training labels are {ours}, but the test labels are {theirs}. "
            "Write them the same way in both."
        )
    return Labels(tuple(names), ids)


def label_order(name: str) -> tuple[object, ...]:
    """The sort key of a label: numbers by value, so that 2 comes before 10, and then words."""
    if _NUMBER.fullmatch(name):
        return 0, float(name), name
    parts = re.split(r"(\d+)", name.casefold())
    return 1, [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def _spellings(uses: Counter[str]) -> dict[str, list[str]]:
    """The labels that share a key, with the most used first."""
    return grouped(sorted(uses, key=lambda label: (-uses[label], label.swapcase())), _key)


def plain(label: str) -> str:
    """A label or an answer without stray spaces, and a whole number without its `.0`."""
    text = unicodedata.normalize("NFC", label).replace("\u200b", "").replace("\ufeff", "")
    text = " ".join(text.split())
    if _EXPONENT.fullmatch(text):
        return cell_text(float(text))
    whole = _WHOLE.fullmatch(text.replace("−", "-"))
    return whole[1] if whole else text


def _key(label: str) -> str:
    """What the spellings of one label share: `Too bad.`, `"too bad"` and `too_bad`."""
    folded = _BETWEEN_WORDS.sub("", _folded(label))
    bare = _PUNCTUATED.fullmatch(folded)
    return bare[2] if bare else folded


def _folded(label: str) -> str:
    return caseless(plain(label)).replace(" ", "")


def _unwrapped(cell: str, where: str) -> str:
    """The label in a cell, which a labelling tool may have exported as a list of one."""
    if len(cell) > MOST_LABEL_CHARACTERS:
        raise HardBenchError(
            f"{where} has a label of more than the limit of {MOST_LABEL_CHARACTERS:,} characters. "
            "Shorten it, or choose another column with --label."
        )
    try:
        several = json.loads(cell) if cell.lstrip().startswith("[") else None
    except (ValueError, RecursionError):
        several = re.findall(r"'([^']*)'", cell) if _PYTHON_LIST.fullmatch(cell.strip()) else None
    if several is None:
        return cell
    if len(several) > 1:
        raise HardBenchError(
            f"{where} has several labels: {listed(several)}. A task has one for each row. "
            "Keep one, or choose another column with --label."
        )
    return cell_text(several[0]) if several else ""
