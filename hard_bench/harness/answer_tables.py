"""Models' answers as a plain table, with a row for each model and question."""

import csv
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from hard_bench.errors import HardBenchError
from hard_bench.progress import listed
from hard_bench.sources.files import read_table
from hard_bench.sources.files.table import cell_text, column_key

LARGE_BYTES = 100_000
# Larger batches of a CSV's rows keep the garbage collector busy, and take twice as long.
_ROWS_AT_ONCE, _CSV_ROWS_AT_ONCE = 50_000, 250
_REQUIRED = ("model", "question", "correct")
_COLUMNS = (*_REQUIRED, "task", "answer", "text", "key")
_LAYOUT = "Give a row for each model and question, with the columns model, question and correct."
_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
# How R, pandas and spreadsheets write a missing value.
_UNANSWERED = ("", "na", "n/a", "#n/a", "nan", "null", "none")

# Some rows, as each column's name with its cells.
Batch = Iterable[tuple[str, Sequence[Any]]]


def read_answer_table(path: Path) -> pd.DataFrame:
    """Reads a CSV, JSON, Excel or Parquet file of answers into the frame of `tidy_answers`."""
    # `read_table` takes minutes over millions of rows, which programs write in a plain form.
    # It still reads whatever is not plain, and it names the line of any fault.
    with suppress(OSError, ValueError, TypeError, csv.Error, HardBenchError):
        if path.stat().st_size > LARGE_BYTES:
            return tidy_answers(_joined(_plain_batches(path)), str(path), str)
    table = read_table(path, expect=_COLUMNS)
    places = {name: place for name in _COLUMNS if (place := table.find(name)) is not None}
    if lacking := [name for name in _REQUIRED if name not in places or not table.rows]:
        raise HardBenchError(f"{path} has no values of {lacking[0]}. {table.column_list} {_LAYOUT}")
    rows = ([row[place] for place in places.values()] for row in table.rows)
    return tidy_answers(_joined(_batches(list(places), rows)), str(path), table.where)


def _plain_batches(path: Path) -> Iterator[Batch]:
    if path.suffix == ".parquet":
        with pq.ParquetFile(path) as parquet:
            for batch in parquet.iter_batches(_ROWS_AT_ONCE):
                yield batch.to_pandas(ignore_metadata=True).items()
        return
    with path.open(encoding="utf-8-sig", newline="") as file:
        if path.suffix == ".jsonl":
            while lines := list(islice(file, _ROWS_AT_ONCE)):
                yield pd.DataFrame(map(json.loads, lines), dtype=object).items()
        else:
            rows = csv.reader(file, delimiter="\t" if path.suffix == ".tsv" else ",", strict=True)
            yield from _batches(next(rows), filter(None, rows))


def _batches(header: list[str], rows: Iterator[list[str]]) -> Iterator[Batch]:
    while batch := list(islice(rows, _CSV_ROWS_AT_ONCE)):
        yield zip(header, zip(*batch, strict=True), strict=True)


def _joined(batches: Iterable[Batch]) -> pd.DataFrame:
    """Our columns as categories of text, so that a name or a question is held only once."""
    numbers: dict[str, dict[Any, int]] = defaultdict(lambda: defaultdict(count().__next__))
    parts = defaultdict(list)
    for batch in batches:
        for name, cells in batch:
            if (key := column_key(str(name))) in _COLUMNS:
                found = map(numbers[key].__getitem__, np.asarray(cells, object))
                parts[key].append(np.fromiter(found, np.int32))
    columns = {}
    for key, values in numbers.items():
        texts = pd.Index([cell_text(each).strip() or None for each in values], dtype=object)
        columns[key] = pd.Categorical(texts, texts.dropna().unique())[np.concatenate(parts[key])]
    return pd.DataFrame(columns)


def tidy_answers(given: pd.DataFrame, name: str, where: Callable[[int], str]) -> pd.DataFrame:
    """Checks a table of answers, and gives it all of `_COLUMNS`. `where` names a row by position.

    `correct` becomes a number, and a row without one is left out as unanswered. The other columns
    are categorical, and `task` is empty if there is none.
    """
    for column in _COLUMNS:
        if (found := list(given.columns).count(column)) > 1 or found < (column in _REQUIRED):
            raise HardBenchError(f"{name} has {found or 'no'} columns named {column}. {_LAYOUT}")
    answers = given.filter(_COLUMNS).reset_index(drop=True).reindex(columns=_COLUMNS)
    correct = _correctness(answers.pop("correct"), where)
    answers["task"] = answers["task"].astype(object).fillna("")
    answers["answer"] = answers["answer"].mask(answers["answer"].isin([""]))
    answers = answers.astype("category").assign(correct=correct).dropna(subset="correct")
    if answers.empty:
        raise HardBenchError(f"{name} has no answers. {_LAYOUT}")
    for column in ("model", "question"):
        if (is_blank := answers[column].isna()).any():
            raise HardBenchError(f"{where(is_blank.idxmax())} has no {column}. Fill it in.")
    if (is_repeat := answers.duplicated(["model", "task", "question"])).any():
        row = answers.loc[is_repeat.idxmax()]
        raise HardBenchError(
            f"{where(row.name)} has a second answer of {listed([row['model']])} to the question "
            f"{listed([row['question']])}. Keep one row, or their mean. If they are different "
            "questions, tell them apart in a column named task."
        )
    return answers.reset_index(drop=True)


def _correctness(cells: pd.Series, where: Callable[[int], str]) -> pd.Series:
    """The cells as numbers from 0 to 1, with NaN for a question that was not answered."""
    codes, values = pd.factorize(cells, use_na_sentinel=False)
    texts = pd.Series(["" if pd.isna(each) else str(each).strip().lower() for each in values])
    spelled = [_WORDS.get(text, text.replace(",", ".")) for text in texts]
    numbers = pd.to_numeric(pd.Series(spelled), errors="coerce").astype(float)
    if (is_odd := ~numbers.between(0, 1) & ~texts.isin(_UNANSWERED)).any():
        odd = is_odd.idxmax()
        raise HardBenchError(
            f"{where(int(np.argmax(codes == odd)))} has {listed([values[odd]])} in the column "
            "correct. Write 1 or 0, true or false, or a share in between. Leave the cell empty "
            "if the model was not asked."
        )
    return pd.Series(numbers.to_numpy()[codes])
