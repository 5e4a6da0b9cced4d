"""Reading in pieces changes no row, and survives a broken line."""

import gzip
import json
import random

import pytest
from own_datasets import delimited, found, imported, places, text_rows, write, write_csv

from hard_bench import HardBenchError
from hard_bench.sources.files import read_table, text
from hard_bench.sources.files import table as limits


def chat(number, answer="Fine."):
    turns = [("user", f"How is {number}?"), ("assistant", answer)]
    return {"messages": [{"role": role, "content": said} for role, said in turns]}


def lines_of(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("size", [40, 41, 97, 256])
def test_where_the_pieces_end_changes_no_row_and_no_line(monkeypatch, size):
    rng, bits = random.Random(size), [*'ab ,"\n\\é😀{}[]', "\r\n", "true"]
    rows = [(f"x{''.join(rng.choices(bits, k=rng.randrange(90)))}", str(i)) for i in range(60)]
    objects = [{"text": cell, "n": int(n)} for cell, n in rows]
    files = {
        "a.csv": delimited([("text", "n"), *rows]),
        "a.jsonl": lines_of(objects),
        "spread.json": json.dumps(objects, indent=4, ensure_ascii=False),
        "one line.json": json.dumps(objects),
        "wrapped.json": json.dumps({"data": objects}),
    }
    whole = {name: list(read_table(write(name, files[name])).lines) for name in files}
    monkeypatch.setattr(text, "_PIECE_CHARACTERS", size)
    for name, content in files.items():
        table = read_table(write(f"{name}.gz", gzip.compress(content.encode())), expect=["text"])
        assert (list(table.rows), list(table.lines)) == (rows, whole[name])


BROKEN = [b'{"messages": [{"role": "us', b'{"messages": [', b"null", b"oops", b'{"a": "\xe2\x80"}']


@pytest.mark.parametrize("line", [1, 4, 11])
@pytest.mark.parametrize("broken", BROKEN)
def test_a_broken_line_is_counted_and_costs_no_other_row(line, broken):
    lines = [json.dumps(chat(n, "Très bien."), ensure_ascii=False).encode() for n in range(10)]
    lines.insert(line - 1, broken)
    data = imported(write("a.jsonl", b"\n".join(lines)), no_test=True)
    (place,) = found(data)["broken"].places
    assert place.startswith(f"a.jsonl, line {line} ") and data.rows_read == 11
    assert places(data)["line"].to_pylist() == [n for n in range(1, 12) if n != line]


def test_the_parts_of_a_broken_object_are_no_rows():
    spread = [json.dumps(chat(n), indent=2) for n in range(5)]
    spread[2] = spread[2].replace(":", "", 1)
    data = imported(write("a.json", "\n".join(spread)), no_test=True)
    assert (data.task.train.rows, found(data)["broken"].count) == (4, 1)


@pytest.mark.parametrize(
    "content",
    [
        "no\nJSON\n{}",
        "// All\n" + json.dumps({"data": [chat(1), chat(2)]}),
        json.dumps([chat(1)] * 9).replace("]}, ", "", 1),
    ],
)
def test_a_broken_list_or_a_mostly_broken_file_is_refused(content):
    with pytest.raises(HardBenchError, match="line 1 is not valid JSON"):
        imported(write("a.json", content))


def test_a_value_that_must_be_read_whole_has_a_lower_limit(monkeypatch):
    monkeypatch.setattr(text, "_PIECE_CHARACTERS", 100)
    monkeypatch.setattr(limits, "MOST_BYTES_AT_ONCE", 500)
    rows = list(map(chat, range(50)))
    assert len(read_table(write("a.json", json.dumps(rows))).rows) == 50
    with pytest.raises(HardBenchError, match=r"more than the limit.*JSON Lines"):
        read_table(write("a.json", json.dumps({"data": rows})))


def test_a_trial_reads_the_first_chats_and_stops_long_before_the_end():
    data = imported(write("a.jsonl", lines_of(map(chat, range(10_100))) + "oops"), limit=20)
    assert places(data)["line"].to_pylist() == list(range(1, 21))
    assert data.task.limit == 20 and "broken" not in found(data)


def test_a_trial_on_sorted_rows_has_each_label():
    path = write_csv("a.csv", sorted(text_rows(200), key=lambda row: row[1]))
    data = imported(path, limit=20, no_test=True)
    assert sum(data.label_counts) == 20 and data.task.labels == ("no", "yes")


def test_json_shards_give_the_rows_that_one_file_would():
    rows = [chat(n) | ({"system": "Be brief."} if n == 7 else {}) for n in range(11)]
    for number, part in enumerate([[], rows[:5], rows[5:10], rows[10:]]):
        write(f"a/part-{number}.json.gz", gzip.compress(lines_of(part).encode()))
    data = imported("a", no_test=True)
    assert data.tables == imported(write("a.jsonl", lines_of(rows)), no_test=True).tables
    assert places(data)["line"].to_pylist() == [*range(1, 6), *range(1, 6), 1]


@pytest.mark.parametrize("names", [("a.jsonl", "b.jsonl"), ("part-0.jsonl", "part-1.jsonl")])
def test_json_files_of_other_data_are_not_joined(names):
    other = {"riddle": "Why?"} | ({} if "part" in names[0] else chat(9))
    write(names[0], lines_of([chat(1), chat(2)]))
    write(names[1], lines_of([other, other]))
    with pytest.raises(HardBenchError, match="other columns"):
        imported("*.jsonl")


def test_more_shards_than_a_process_may_open_are_read():
    resource = pytest.importorskip("resource")
    for number in range(300):
        write(f"a/part-{number}.jsonl", lines_of([chat(number), chat(-number - 1)]))
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
    try:
        assert imported("a", no_test=True).task.train.rows == 600
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
