"""`read_table` gives back the cells that were saved, however they were saved."""

import csv
import gzip
import json
import random
import zipfile
from dataclasses import replace
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from own_datasets import delimited, imported, labelled, write

from hard_bench import HardBenchError
from hard_bench.sources import files
from hard_bench.sources.files import table as limits

HEADER = ("text", "label")
ROWS = [
    ("plain words", "yes"),
    ('a café, a "quote"; and | more', "no"),
    ("two\nlines", "yes"),
    ("null", "NA"),
    ("None", "nan"),
    ("€5 – that’s all", "no"),
]
CLEAN = delimited([HEADER, *ROWS])
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
FRAME = pd.DataFrame(OBJECTS)
PROPERTY = settings(
    max_examples=100,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def read_table(*arguments, **options):
    """With its rows in memory, where they can be compared."""
    table = files.read_table(*arguments, **options)
    return replace(table, rows=list(table.rows), lines=list(table.lines))


def workbook(name, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
    return Path(name)


def ending_in(end):
    return CLEAN.replace("\n", end).replace(f"two{end}", "two\n")


DOUBLED = [(text.replace('"', '""'), label) for text, label in ROWS]
SAVED = {
    "semicolons with a BOM.csv": "\ufeff" + delimited([HEADER, *ROWS], ";"),
    "tabs.csv": delimited([HEADER, *ROWS], "\t"),
    "pipes.txt": delimited([HEADER, *ROWS], "|"),
    "stated.csv": "sep=^\n" + delimited([HEADER, *ROWS], "^"),
    "all quoted.tsv": delimited([HEADER, *ROWS], "\t", quoting=csv.QUOTE_ALL),
    "utf-16.csv": CLEAN.encode("utf-16"),
    "utf-16 unmarked.csv": CLEAN.encode("utf-16-be"),
    "utf-32.csv": CLEAN.encode("utf-32"),
    "windows.csv": ending_in("\r\n").encode("cp1252"),
    "windows twice.csv": ending_in("\r\r\n"),
    "old mac.csv": ending_in("\r"),
    "spaced.csv": "".join(f'"{a}" , "{b}"\n' for a, b in [HEADER, *DOUBLED]),
    "spaced after.csv": "text, label\n" + "".join(f'"{a}", "{b}"\n' for a, b in DOUBLED),
    "blank rows.csv": "\n" + CLEAN.replace("no\n", "no\n\n,\n  \n"),
    "title.csv": "Reviews, all of them\n# Exported: today\n,\n" + CLEAN,
    "padded header.csv": CLEAN.replace("text,label", " text , label ,,"),
    "joined.csv": delimited([HEADER, *ROWS[:3]]) + "\ufeff" + delimited([HEADER, *ROWS[3:]]),
    "joined unalike.csv": CLEAN.replace("null,NA", "Text ,LABEL,\nnull,NA"),
    "spark.csv": CLEAN.replace('""', '\\"'),
    "fenced.csv": f"```csv\n{CLEAN}```\n",
    "array.json": json.dumps(OBJECTS, indent=2),
    "lines.json": "\n\n".join(map(json.dumps, OBJECTS)).encode("utf-16"),
    "lines.txt": "\n".join(map(json.dumps, OBJECTS)),
    "wrapped.json": json.dumps({"version": 2, "label": "spring", "data": OBJECTS}),
    "columns.json": json.dumps(FRAME.to_dict("list")),
    "batches.jsonl": f"{json.dumps(OBJECTS[:2])}\n{json.dumps(OBJECTS[2:])}",
    "grid.json": json.dumps([HEADER, *ROWS]),
    **{f"pandas {o}.json": FRAME.to_json(orient=o) for o in ("columns", "index", "split")},
    "table.parquet": FRAME.to_parquet(),
    "misnamed.csv": FRAME.to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_table(name):
    table = read_table(write(name, SAVED[name]), expect=HEADER)
    assert (table.header, table.rows) == (HEADER, ROWS)


def saved_by_csv(name, rows, **options):
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **options).writerows(rows)
    return Path(name)


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("header", [HEADER, ("Story", "Team")])
def test_whatever_the_csv_module_writes_is_read_as_it_reads_it(separator, header):
    rng = random.Random(separator + header[0])
    pieces = [*'ab ,;|\t"\n\r#é\\\u2028', "\r\n", "    ", '\\"', ', "', f"{separator}p\n", '""']
    for _ in range(50):
        order = rng.choice([1, -1])
        texts = [rng.choices(pieces, k=rng.randrange(8)) for _ in range(rng.randrange(4, 12))]
        rows = [["".join(text), "pq"[i % 2]][::order] for i, text in enumerate(texts)]
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        path = saved_by_csv("a.csv", [header[::order], *rows], delimiter=separator, quoting=quoting)
        with path.open(encoding="utf-8", newline="") as file:
            expected = list(map(tuple, csv.reader(file, delimiter=separator, strict=True)))
        table = read_table(path, expect=HEADER)
        assert [table.header, *table.rows] == expected


@PROPERTY
@given(content=st.binary() | st.text('a1,\t"\n\r{}[]:').map(str.encode), json=st.booleans())
def test_any_bytes_give_a_table_or_one_error(content, json):
    try:
        table = read_table(write("a.json" if json else "a.csv", content))
    except HardBenchError as error:
        assert "a." in str(error)
    else:
        assert all(len(row) == len(table.header) for row in table.rows)


@pytest.mark.parametrize("later", ["the end", '"Yes," she said', '"again'])
@pytest.mark.parametrize("label_first", [False, True])
def test_a_quote_that_never_closes_swallows_no_row(later, label_first):
    order = slice(None, None, -1 if label_first else 1)
    rows = [row[order] for row in [('"never closed', "a"), ("plain", "b"), (later, "a")]]
    text = "".join("\t".join(row) + "\n" for row in [HEADER[order], *rows])
    assert read_table(write("a.tsv", text)).rows == rows


PLAIN = [(f"a text of some length {i}", "ab"[i % 2]) for i in range(12)]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("inside", [0, 4, 12])
def test_a_quoted_cell_whose_lines_look_like_rows_is_one_cell(separator, inside):
    lines = [("opens", "a"), *PLAIN[:inside], ("5",)]
    rows = [("\n".join(map(separator.join, lines)), "b"), *PLAIN[inside:], ("last", "b")]
    path = write("a.csv", delimited([HEADER, *rows], separator))
    assert read_table(path, expect=HEADER).rows == rows
    assert len(read_table(path, expect=HEADER, quoting="none").rows) == 15


def test_cells_keep_their_spaces_and_line_ends():
    rows = [("    return x", " a"), ("one\r\ntwo\rthree\n", "b"), ("\tend  ", "b"), *PLAIN]
    paths = saved_by_csv("a.csv", [HEADER, *rows]), workbook("a.xlsx", Data=[HEADER, *rows])
    for path in paths:
        assert read_table(path, expect=HEADER).rows == rows
    path = write("a.txt", "  one @a \r\n")
    assert read_table(path, line_format="{text}@{label}").rows == [("  one ", "a")]


@pytest.mark.parametrize(
    ("lines", "as_csv"),
    [
        (['"Yes"\ta', 'he said "no"\tb'], [("Yes", "a"), ('he said "no"', "b")]),
        (['a "b"\ta', '"one\ta', '5"\tb'], [('a "b"', "a"), ("one\ta\n5", "b")]),
        (["one\ta", '"two\tb"'], [("one", "a"), ("two\tb", "")]),
    ],
)
def test_quotes_that_can_be_read_in_two_ways_are_a_question(lines, as_csv):
    path = write("a.tsv", "\n".join(["text\tlabel", *lines]))
    with pytest.raises(HardBenchError, match=r"line \d .*--quoting csv.*--quoting none"):
        read_table(path, expect=HEADER)
    assert read_table(path, expect=HEADER, quoting="csv").rows == as_csv
    as_text = [tuple(line.split("\t")) for line in lines]
    assert read_table(path, expect=HEADER, quoting="none").rows == as_text


def test_the_quoting_flag_reaches_the_import():
    rows = [('"Yes"', "a"), ('he said "no"', "b"), *PLAIN]
    path = write("a.tsv", "".join("\t".join(row) + "\n" for row in [HEADER, *rows]))
    assert sorted(labelled(imported(path, quoting="none"), "text")) == sorted(rows)


def test_two_separators_that_both_fit_are_a_question():
    text = "".join(f"{text}, sadly;{label}\n" for text, label in PLAIN)
    with pytest.raises(HardBenchError, match="--separator ';' or --separator ,"):
        read_table(write("a.csv", text))
    assert read_table(Path("a.csv"), separator=";").values(1) == list("ab" * 6)
    assert read_table(write("a.tsv", text.replace(";", "\t"))).values(1) == list("ab" * 6)


@pytest.mark.parametrize(
    ("separator", "row"),
    [
        (",", ("a", "Hi,\nwell, it broke\nYours, Al")),
        ("\t", ("a", "def f():\n\treturn 1")),
        ("\t", ("a", "one\ntwo", "three\nfour", "7")),
    ],
)
def test_a_cell_of_several_lines_is_not_taken_for_rows(separator, row):
    rows = [row, *((label, text, "x", "y")[: len(row)] for text, label in PLAIN)]
    table = read_table(write("a.csv", delimited(["pqrs"[: len(row)], *rows], separator)))
    assert table.rows == rows


@pytest.mark.parametrize("separator", ",;\t")
def test_a_properly_quoted_file_is_trusted_though_some_cells_look_like_rows(separator):
    rng, words = random.Random(0), ["a", " b", "\n", "0\n", separator, f"{separator}1\n", '"']
    rows = [(f"x{''.join(rng.choices(words, k=5))}x", rng.choice("01")) for _ in range(500)]
    assert read_table(write("a.csv", delimited([HEADER, *rows], separator))).rows == rows


def test_an_unquoted_carriage_return_ends_no_row():
    table = read_table(write("a.csv", "id,text,label\n1,one\rtwo,a\n2,three,a\n"))
    assert table.rows == [("1", "one\rtwo", "a"), ("2", "three", "a")]


@pytest.mark.parametrize(
    ("header", "end", "row"),
    [
        ("text,label", "", "well, no,"),
        ("text,label,note", ",", "well, no,a,"),
        ("text,label,,", ",,", "well, no,a,,"),
    ],
)
def test_a_cell_too_many_is_found_though_the_row_ends_in_empty_ones(header, end, row):
    text = "".join(f"{line}\n" for line in [header, *(",".join(each) + end for each in PLAIN)])
    with pytest.raises(HardBenchError, match="but more on line 14"):
        read_table(write("a.csv", text + row))
    assert read_table(write("a.csv", f"{text}fine,a{end},")).rows[-1][:2] == ("fine", "a")


@pytest.mark.parametrize(
    "above", ["", "Story\n", "Input,Output\n", "Author,Al Bo\nExported,2024-01-02\n\n"]
)
def test_a_header_of_unfamiliar_names_is_found_under_other_rows(above):
    table = read_table(write("a.csv", above + delimited([("Story", "Team"), *PLAIN])))
    assert (table.header, table.rows) == (("Story", "Team"), PLAIN)


def test_a_first_row_with_a_label_of_its_own_is_no_header():
    rows = [("one text of a rare kind", "c"), *PLAIN]
    assert read_table(write("a.csv", delimited([("Story", "Team"), *rows]))).rows == rows


def test_pandas_numbered_columns_are_a_header():
    rows = [(text, str(i % 2)) for i, (text, _) in enumerate(PLAIN)]
    assert read_table(write("a.csv", pd.DataFrame(rows).to_csv(index=False))).rows == rows


def test_a_row_that_the_first_json_column_lacks_is_not_lost():
    columns = {"label": dict.fromkeys("012", "a"), "text": dict(zip("0123", "wxyz", strict=True))}
    assert read_table(write("a.json", json.dumps(columns))).values(1) == list("wxyz")


def test_a_tsv_without_quoting_keeps_its_quotes():
    rows = [('"Yes"', "a"), ('he said "no"', "b"), ('"a" b c', "a")]
    text = "".join("\t".join(row) + "\n" for row in [HEADER, *rows])
    assert read_table(write("a.tsv", text)).rows == rows


def test_rows_know_their_lines_and_what_was_passed_over_is_counted():
    table = read_table(write("a.csv", 'Title\n\nNote,Kind\n"x\ny",a\n\nz,a\n\n'))
    assert (table.header, table.lines, table.blank_rows) == (("Note", "Kind"), [4, 7], 1)
    assert table.where(1) == "a.csv, line 7"
    assert table.notes == ("passed over 1 line above the table",)


def test_a_file_without_a_header_loses_no_row():
    table = read_table(write("a.tsv", "ham\tsee you\nspam\twin now\nham\ttext\n"), expect=HEADER)
    assert table.header == ("column_1", "column_2")
    assert table.values(0) == ["ham", "spam", "ham"]


def test_a_header_may_share_its_name_with_a_label():
    table = read_table(write("a.csv", "text,spam\nwin,spam\nhi,ham\ncash,spam\n"), expect=HEADER)
    assert (table.header, len(table.rows)) == (("text", "spam"), 3)


SCRIPTS = {
    "cp1251": ["Посылка до сих пор не пришла", "Я забыл пароль и не могу войти", "Чайник сломан"],
    "cp932": [
        "荷物がまだ届いていません。",
        "パスワードを忘れました。",
        "電源を入れても動きません。",
    ],
    "cp1254": [
        "Siparişim hâlâ gelmedi, kargo şirketi de cevap vermiyor",
        "Şifremi değiştiremiyorum ve hesabıma giriş yapamıyorum",
        "Ürünün kapağı kırık çıktı, değişim istiyorum",
    ],
    "gb18030": ["我上周买的东西还没有到", "我忘记了密码，不能登录", "你们为什么收了两次钱"],
}


@pytest.mark.parametrize("encoding", SCRIPTS)
def test_another_script_is_not_taken_for_windows_1252(encoding):
    rows = [(text, "a") for text in SCRIPTS[encoding]]
    table = read_table(write("a.csv", delimited([HEADER, *rows]).encode(encoding)))
    assert table.rows == rows
    assert "Read as" in table.notes[0] and SCRIPTS[encoding][0][:4] in table.notes[0]


@pytest.mark.parametrize("signs", ["１～３日", "Ａ－１", "①番"])
def test_japanese_keeps_the_signs_that_windows_saved(signs):
    rows = [(text, "a") for text in [*SCRIPTS["cp932"], signs]]
    assert read_table(write("a.csv", delimited([HEADER, *rows]).encode("cp932"))).rows == rows


@pytest.mark.parametrize("word", ["café", "don’t", "£5", "€5", "20°C", "Müller", "São Paulo"])
def test_windows_1252_with_a_single_accent_is_read(word):
    rows = [*PLAIN, (word, "a")]
    assert read_table(write("a.csv", delimited([HEADER, *rows]).encode("cp1252"))).rows == rows


@pytest.mark.parametrize("texts", [["un café"], ["très réussi"] * 9, *SCRIPTS.values()])
@pytest.mark.parametrize("stray", [b"caf\xe9", b"\xe2\x80", b"d\xe9j\xe0 \x92"])
def test_the_one_line_that_spoils_a_utf_8_file_is_named(texts, stray):
    table = delimited([HEADER, *((text, "a") for text in texts)]).encode() + stray + b",a\n"
    with pytest.raises(HardBenchError, match=f"line {len(texts) + 2} "):
        read_table(write("a.csv", table))
    one_line = json.dumps(texts, ensure_ascii=False).encode()[:-2] + b" " + stray + b'"]'
    with pytest.raises(HardBenchError, match="line 1 "):
        read_table(write("a.json", one_line))


@pytest.mark.parametrize("word", ["café", "don’t", "£5", "😀"])
def test_utf_8_with_a_single_accent_is_no_guess(word):
    rows = [*PLAIN, (word, "a")]
    table = read_table(write("a.csv", delimited([HEADER, *rows])))
    assert (table.rows, table.notes) == (rows, ())


def test_an_accent_far_into_a_file_decides_its_encoding():
    rows = [*PLAIN * 250, *ROWS]
    assert read_table(write("a.csv", delimited([HEADER, *rows]).encode("cp1252"))).rows == rows


def test_utf_16_of_plain_letters_needs_no_mark():
    path = write("a.csv", delimited([HEADER, *PLAIN]).encode("utf-16-le"))
    assert read_table(path).rows == PLAIN


def test_a_named_encoding_is_used_and_a_wrong_one_is_refused():
    path = write("a.csv", delimited([HEADER, *PLAIN, ("größer", "a")]).encode("cp850"))
    table = read_table(path, encoding="cp850")
    assert (table.rows[-1], table.notes) == (("größer", "a"), ())
    with pytest.raises(HardBenchError, match=r"line 14 .*--encoding"):
        read_table(path, encoding="utf-8")
    for name in ("klingon", "idna"):
        with pytest.raises(HardBenchError, match=f"'{name}'.*--encoding"):
            read_table(path, encoding=name)


def test_columns_are_found_whatever_their_case_and_spaces():
    table = read_table(write("a.csv", "Gold Label,x,x\n1,2,3\n"))
    assert (table.find("nothing", "gold_label"), table.find("nothing")) == (0, None)
    with pytest.raises(HardBenchError, match=r"no column y\. Its columns are: Gold Label, x, x"):
        table.require("y")
    with pytest.raises(HardBenchError, match="2 columns named x"):
        table.find("x")


def test_json_values_become_the_cells_of_a_csv():
    lines = '{"a": {"b": 3.0}, "c": true}\n{"A": {"b": null}, "d": [1], "c": "\\ud83d"}'
    table = read_table(write("a.jsonl", lines))
    assert table.header == ("a.b", "c", "d")
    assert table.rows == [("3", "true", ""), ("", "\ufffd", "[1]")]


@pytest.mark.parametrize("joint", ["{}\n{}\n{}\n", "[{},\n{},\n{}]"])
def test_a_list_of_messages_is_one_row(joint):
    chat = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
    table = read_table(write("a.json", joint.format(*map(json.dumps, [chat, [], chat]))))
    assert (table.header, list(table.typed)) == (("messages",), [(chat,), ([],), (chat,)])


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_a_lone_row_is_not_taken_for_a_wrapper_of_its_spans(name):
    row = {"text": "in Oslo", "label": "no", "spans": [{"text": "Oslo", "label": "place"}]}
    table = read_table(write(name, json.dumps(row)), expect=HEADER)
    assert (table.values(0), table.where(0)) == (["in Oslo"], f"{name}, line 1")


def test_a_workbook_is_read_from_the_sheet_that_has_the_table():
    rows = [["Title"], [], HEADER, *ROWS, [7.0, "#N/A"]]
    path = workbook("a.xlsx", Notes=[["by", "me"], ["on", "Monday"]], Data=rows)
    table = read_table(path, expect=HEADER)
    assert (table.header, table.rows) == (HEADER, [*ROWS, ("7", "")])
    assert table.where(0) == "a.xlsx, row 4"
    assert read_table(path, "notes").header == ("by", "me")


def test_two_likely_sheets_are_a_question():
    path = workbook("a.xlsx", One=[HEADER, *ROWS], Two=[HEADER, *ROWS])
    with pytest.raises(HardBenchError, match=r"One, Two\. Choose one with --sheet"):
        read_table(path, expect=HEADER)
    with pytest.raises(HardBenchError, match=r"no sheet Three\. Its sheets are: One, Two"):
        read_table(path, "Three")


FAULTS = {
    "is empty": ("a.csv", "\n\n"),
    "more on line 3": ("a.csv", "text,label\na,x\nb, and c,x\nd,x\ne,x\n"),
    "line 4, repeats the header in another order": ("a.csv", "p,q\na,x\nb,x\nq,p\nx,c\n"),
    "line 3 has bytes": ("a.csv", "\ufefftext,label\né é é,x\n".encode() + b"\xff,x\n"),
    "line 4 has bytes": ("a.csv", "text,label\r上上,x\r上,x\r".encode("utf-16") + b"x"),
    "line 3, has a cell that starts with a": ("a.csv", '"text","label"\n"a","x"\n"b","cut sho'),
    "line 2, has a cell that starts": ("a.csv", 'text,label\n"open,x\n"a, b",x\n'),
    "line 2 is not valid JSON": ("a.jsonl", '{"a": 1}\n{"a": \n'),
    "ends before its list": ("a.json", '[{"a": 1},'),
    "line 2 is not an object": ("a.jsonl", '{"a": 1}\n7'),
    "several lists of rows: train, test": ("a.json", '{"train": [{}], "test": [{}]}'),
    "Unpack it": ("a.parquet.gz", gzip.compress(FRAME.to_parquet())),
    "old or password": ("a.xls", b"\xd0\xcf\x11\xe0 and so on"),
    "as an Excel workbook": ("a.xlsx", b"PK\x03\x04 cut short"),
    "as Parquet": ("a.parquet", FRAME.to_parquet()[:-20]),
    "is not text": ("a.csv", bytes(range(256)) * 4),
    "limit of 100 levels": ("a.json", '{"a":' * 101 + "1" + "}" * 101),
    "nested deeper": ("a.json", "[" * 1_000_000),
    "limit of 2,000 columns": ("a.csv", "a," * 2001 + "a\n"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(message):
    with pytest.raises(HardBenchError, match=message):
        read_table(write(*FAULTS[message]))


def test_a_cell_may_be_as_long_as_the_limit_and_no_longer():
    before, most = csv.field_size_limit(), limits.MOST_CELL_CHARACTERS
    assert len(read_table(write("a.csv", f"text,label\n{'x' * most},a\n")).rows[0][0]) == most
    with pytest.raises(HardBenchError, match="line 2 has a cell of more than the limit"):
        read_table(write("a.csv", f"text,label\n{'x' * (most + 1)},a\n"))
    assert csv.field_size_limit() == before


def test_size_is_judged_as_unpacked(monkeypatch):
    monkeypatch.setattr(limits, "MOST_BYTES", 100_000)
    path = workbook("a.xlsx", Data=[HEADER])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/large.xml", " " * 200_000)
    for large in (path, write("a.csv", "x" * 200_000)):
        with pytest.raises(HardBenchError, match="more than the limit"):
            read_table(large)
