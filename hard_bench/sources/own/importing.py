"""From a user's data to a task and its two tables. Nothing is stored here."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from statistics import median_low
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import ClassLabel, Features, Image, List, Value

from hard_bench.catalog.task import OWN, ImageFormat, PredictorDefaults, SourceSplit, Task
from hard_bench.errors import HardBenchError
from hard_bench.kinds.answers import SMALL_LANGUAGE_MODEL
from hard_bench.kinds.chat_template import json_text
from hard_bench.kinds.completions import COMPLETION_FACTS, TOOLS, chat_feature
from hard_bench.kinds.multiple_choice import COLUMNS, choice_facts
from hard_bench.progress import progress
from hard_bench.records.tables import ROWS_AT_ONCE
from hard_bench.sources.files.table import FileTable, cell_text
from hard_bench.sources.own.answers import find_answers, read_answers
from hard_bench.sources.own.columns import Columns, find_columns, same_columns, stored_names
from hard_bench.sources.own.findings import Findings
from hard_bench.sources.own.image_files import require_texts
from hard_bench.sources.own.labels import NO_LABELS, Labels, find_labels, written_labels
from hard_bench.sources.own.options import OwnOptions
from hard_bench.sources.own.original_rows import original_rows
from hard_bench.sources.own.origins import DataSource, read_origin
from hard_bench.sources.own.pictures import read_images
from hard_bench.sources.own.splitting import (
    Example,
    Examples,
    copy_key,
    draw_of,
    one_spelling,
    split_examples,
)
from hard_bench.sources.own.store import Imported

_LANGUAGE_PREDICTOR = PredictorDefaults(model=SMALL_LANGUAGE_MODEL, batch_size=16)
_ROUND_KS = (1, 2, 5, 10, 20, 50, 100, 200, 500)
_SMALL_IMAGES = ImageFormat(size=32, resize=32, mean=(0.5, 0.5, 0.5), std=(0.25, 0.25, 0.25))
_PHOTOS = ImageFormat(size=224, resize=256, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_MOST_EPOCHS = 30
_IMAGES_AT_ONCE = 64
_TEXT = Value("string")
_CHAT = chat_feature(plain=True)
_FEATURES: dict[str, dict[str, Any]] = {
    "messages": {"messages": _CHAT},
    "turns": {"prompt": _CHAT, "completion": _CHAT},
    "completion": {"prompt": _TEXT, "completion": _TEXT},
    "choices": {"question": _TEXT, "choices": List(_TEXT)}
    | dict(zip(COLUMNS, (List(_TEXT), List(_TEXT), Value("int64")), strict=True)),
}


def import_data(source: DataSource, name: str, options: OwnOptions) -> Imported:
    """Reads files, a folder or a Hub dataset, and makes it the task `name`."""
    findings = Findings()
    origin = read_origin(source, options, findings)
    read = _find_columns(origin.tables, options)
    is_cut = bool(options.limit and any(len(each.rows) > options.limit for each in origin.tables))
    read = [_cut(each, options.limit) for each in read]
    tables = [each.table for each in read]
    findings.add("blank", count=sum(each.blank_rows for each in tables))
    for place in chain.from_iterable(each.broken for each in tables):
        findings.add("broken", place)
    table, columns = read[0].table, read[0]
    names, has_answers = stored_names(columns), columns.form in _FEATURES
    kept = table.require_each(options.keep or ())
    found, notes = (read_answers if has_answers else _read_labelled)(read, options, findings)
    if empty := [each for each, rows in zip(tables, found, strict=True) if not rows]:
        wanted, flag = ("an answer", "--completion") if has_answers else ("a label", "--label")
        has_media = any(each.kind == "not_text" for each in findings.all())
        fix = "Give chats that have only text." if has_media else f"Check --text and {flag}."
        raise HardBenchError(
            f"{empty[0].path} has no row with both an input and {wanted}.{findings.explain()} {fix}"
        )
    labels = NO_LABELS
    if not has_answers:
        written = [examples.label_uses() for examples in found]
        labels = find_labels(table, columns.label, written, options, findings)
    splits = split_examples(found, labels, findings, not options.no_test)
    if has_answers:
        features, facts, counts = answer_task(columns.form, splits["train"], splits["test"])
    else:
        inputs = [names[column] for column in columns.inputs]
        features, facts, counts = _class_task(inputs, labels, splits["train"], findings)
    others = {
        f"source_{own}" if own in features else own: column
        for column, own in names.items()
        if column not in columns.inputs
    }
    tested = len(splits["test"])
    task = Task(
        name=name,
        title=origin.title,
        family=OWN,
        source=origin.description,
        train=SourceSplit(name="train", rows=len(splits["train"])),
        tests={"test": SourceSplit(name=origin.test_name, rows=tested)} if tested else {},
        licence=origin.licence or "None stated.",
        citation="None stated.",
        k=default_k(counts),
        private_columns=tuple(own for own, column in others.items() if column not in kept),
        limit=options.limit if is_cut else None,
        **facts,
    )
    schema = Features(features | dict.fromkeys(others, _TEXT)).arrow_schema

    def parts(split: str) -> Iterator[pa.Table]:
        rows = splits[split]
        step = _IMAGES_AT_ONCE if task.image else ROWS_AT_ONCE
        for start in progress(f"Storing {name}", range(0, len(rows), step), unit="piece"):
            part = list(rows[start : start + step])
            cells = [list(values) for values in zip(*(each.inputs for each in part), strict=True)]
            if task.image:
                cells = [[{"bytes": image, "path": None} for image in cells[0]]]
            for place, feature in enumerate(features.values()):
                if feature == chat_feature(plain=False):
                    chats = [list(map(json_text, chat)) for chat in cells[place]]
                    cells[place] = pa.array(chats, pa.list_(pa.string())).cast(schema.types[place])
            if not has_answers:
                cells.append([labels.ids[example.label] for example in part])
            cells += _other_cells(part, table, list(others.values()))
            yield pa.table(cells, schema=schema)

    notes += [f"{each.path.name}: {note}." for each in tables for note in each.notes]
    rows_read = sum(len(each.rows) + each.blank_rows + len(each.broken) for each in tables)
    original = partial(original_rows, read, found, splits)
    return Imported(task, parts, counts, rows_read, tuple(notes), findings.all(), original)


def default_k(label_counts: Sequence[int]) -> int:
    """The rows per label of a user's task.

    It is at most a quarter of a typical label's rows, or hard and random would be much the same.
    """
    typical = median_low(count for count in label_counts if count)
    return max(k for k in _ROUND_KS if k == 1 or k <= typical / 4)


def default_predictor(rows: int, image: ImageFormat | None) -> PredictorDefaults:
    """The predictor and its training settings, for a user's task of this size.

    It trains for one epoch, as in the paper, or for just enough steps to learn from: a predictor
    that goes on memorises the wrong labels.
    """
    if image is None:
        model, rate, others, steps = "sentence-transformers/all-MiniLM-L6-v2", 1e-4, 5e-5, 50
    elif image.is_small:
        model, rate, others, steps = "ffn", 1e-3, 3e-4, 200
    else:
        model, rate, others, steps = "resnet18.a1_in1k", 1e-3, 1e-4, 40
    batch_size = 16 if rows < 5_000 else 64
    epochs = math.ceil(steps / math.ceil(rows / batch_size))
    return PredictorDefaults(
        model=model,
        learning_rate=rate,
        rate_of_others=others,
        batch_size=batch_size,
        epochs=min(epochs, _MOST_EPOCHS),
    )


def _find_columns(tables: Sequence[FileTable], options: OwnOptions) -> list[Columns]:
    train, *tests = tables
    columns = find_answers(train, options) or find_columns(train, options)
    if options.answer_style and columns.form != "choices":
        raise HardBenchError(
            f"--answer-style is for the columns question, choices and answer. {train.column_list} "
            "Leave it out, or leave out the flags that name other columns."
        )
    if columns.form == "text" and len(columns.inputs) == 1:
        require_texts(train, columns.inputs[0], bool(options.text))
    return [columns, *(same_columns(test, columns) for test in tests)]


def _cut(columns: Columns, limit: int | None) -> Columns:
    """A trial's rows: the first, or a fixed draw of labelled ones, which are often sorted."""
    rows = range(len(columns.table.rows))
    if not limit or len(rows) <= limit:
        return columns
    is_labelled = columns.form not in _FEATURES
    kept = sorted(random.Random(0).sample(rows, limit)) if is_labelled else rows[:limit]
    return replace(columns, table=columns.table.only(kept))


def _read_labelled(
    read: Sequence[Columns], options: OwnOptions, findings: Findings
) -> tuple[list[Examples], list[str]]:
    """Each table's rows that have an input and a label, and a note on the columns."""
    table, columns = read[0].table, read[0]
    used, label = " and ".join(table.header[i] for i in columns.inputs), table.header[columns.label]
    note = f"Columns: {used} for the {columns.form}, and {label} for the label."
    if table.find("completion") == columns.label and not options.label:
        note += f" To score it as an answer, add --completion {label}."
    labels = [written_labels(each.table, each.label, options, findings) for each in read]
    if columns.form == "image":
        return read_images(read, labels, findings), [] if table.unit == "image" else [note]
    pairs = zip(read, labels, strict=True)
    return [Examples.of(each.table, _texts(each, own, findings)) for each, own in pairs], [note]


def _texts(columns: Columns, labels: Sequence[str | None], findings: Findings) -> Iterator[Example]:
    table = columns.table
    for row, label in enumerate(progress(f"Reading {table.path.name}", labels, unit="row")):
        if label is None:
            continue
        cells = table.rows[row]
        if any(texts := tuple(_trimmed(one_spelling(cells[i])) for i in columns.inputs)):
            draw, swapped = draw_of(texts), [copy_key(texts[::-1])] if len(texts) == 2 else []
            yield Example(table, row, texts, label, (copy_key(texts), draw, *swapped), draw)
        else:
            findings.add("empty", table.where(row))


def _trimmed(text: str) -> str:
    """A text without the padding around it. An indented block, such as code, stays aligned."""
    first, _, rest = text.rstrip().lstrip("\n").partition("\n")
    return f"{first}\n{rest}" if first.strip() and rest[:1] in (" ", "\t") else text.strip()


def _class_task(
    inputs: Sequence[str], labels: Labels, train: Examples, findings: Findings
) -> tuple[dict[str, Any], dict[str, Any], list[int]]:
    """The stored columns, the task's own fields, and each label's count of training rows."""
    ids = train.label_ids(labels)
    if ids.min() == ids.max():
        raise HardBenchError(
            f"{train.table.path} has only the label {labels.names[ids[0]]} to train on, and a "
            f"task needs two.{findings.explain()} Add rows with another label."
        )
    counts = np.bincount(ids, minlength=len(labels.names)).tolist()
    side = np.median(train.facts["side"])
    image = None if not side else _SMALL_IMAGES if side <= 64 else _PHOTOS
    facts = {
        "modality": "image" if image else "text",
        "inputs": tuple(inputs),
        "labels": labels.names,
        "image": image,
        "predictor": default_predictor(len(train), image),
    }
    features = dict.fromkeys(inputs, Image() if image else _TEXT)
    return features | {"label": ClassLabel(names=list(labels.names))}, facts, counts


def answer_task(
    form: str, train: Sequence[Example], test: Sequence[Example]
) -> tuple[dict[str, Any], dict[str, Any], list[int]]:
    """As `_class_task`. Rows have labels only where all questions share their choices."""
    features = dict(_FEATURES[form])
    answer = list(features)[-1]
    if form in ("messages", "turns"):
        chats = (chat for each in chain(train, test) for chat in each.inputs[: len(features)])
        is_plain = all(len(message) == 2 for chat in chats for message in chat)
        features = dict.fromkeys(features, chat_feature(is_plain))
        if len(train[0].inputs) > len(features):
            features[TOOLS] = _TEXT
    facts = COMPLETION_FACTS | {"inputs": tuple(features)}
    if form == "choices":
        choices = ([tuple(each.inputs[1]) for each in rows] for rows in (train, test))
        facts = choice_facts(*choices) | {"inputs": COLUMNS[:2]}
    facts |= {"label_column": answer, "predictor": _LANGUAGE_PREDICTOR}
    if labels := facts["labels"]:
        features[COLUMNS[-1]] = ClassLabel(names=list(labels))
        rights = [each.inputs[-1] for each in train]
        return features, facts, np.bincount(rights, minlength=len(labels)).tolist()
    return features, facts, [len(train)]


def _other_cells(
    examples: Sequence[Example], train: FileTable, columns: list[int]
) -> list[list[str]]:
    """The examples' cells in columns of the training table, which a test table may lack."""
    table = examples[0].table
    own = [i if table.header == train.header else table.find(train.header[i]) for i in columns]
    rows = [(table.typed or table.rows)[each.row] for each in examples] if columns else []
    return [["" if i is None else cell_text(row[i]).strip() for row in rows] for i in own]
