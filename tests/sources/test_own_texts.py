"""From a user's table to a task: columns, labels, duplicates and the test set."""

import json
import random
from collections import Counter

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from own_datasets import delimited, found, imported, labelled, places, text_rows, write, write_csv

from hard_bench import HardBenchError
from hard_bench.sources.own import labels
from hard_bench.sources.own.importing import default_k, default_predictor
from hard_bench.sources.own.splitting import hold_out

ROWS = text_rows()


def with_header(*header, **options):
    cells = {"t": lambda i: ROWS[i][0], "l": lambda i: ROWS[i][1], "n": lambda i: i}
    cells |= {"u": lambda i: f"by {i}th man", "c": lambda i: "xyz"[i % 3]}
    cells |= {"e": lambda i: "", "p": lambda i: "" if i % 9 else f"{i}.jpg"}
    kinds, names = zip(*(column.split(":") for column in header), strict=True)
    rows = [[cells[kind](i) for kind in kinds] for i in range(len(ROWS))]
    return imported(write_csv("a.csv", rows, names), **options)


def test_every_format_and_a_messy_file_give_the_same_rows():
    rows = [[text, str(i % 3)] for i, (text, _) in enumerate([["café crème", ""], *ROWS])]
    clean = imported(write_csv("clean.csv", rows))
    assert sorted(labelled(clean, "text")) == sorted(map(tuple, rows))
    frame = pd.DataFrame(rows, columns=["text", "label"]).astype({"label": float})
    frame.to_excel("a.xlsx")
    frame.to_csv("a.csv", float_format="%.18e")
    frame.to_parquet("a.parquet")
    frame.to_json("a.jsonl", orient="records", lines=True)
    spaced = [[f" {text} ", f"{label} "] for text, label in rows]
    messy = delimited([["Report", ""], [], [" TEXT", "Label "], *spaced, [], ["Total", 40]], ";")
    write("messy.csv", messy.replace("\n", "\r\n").encode("cp1252"))
    for name in ("a.xlsx", "a.csv", "a.parquet", "a.jsonl", "messy.csv"):
        other = imported(name)
        assert other.task.labels == ("0", "1", "2")
        for split, table in clean.tables.items():
            assert other.tables[split].select(["text", "label"]).equals(table), name


@pytest.mark.parametrize(
    ("header", "inputs"),
    [
        (("n:id", "t:Text", "u:title", "c:class", "l:Label"), ("text",)),
        (("l:Stars", "t:What They Wrote"), ("what_they_wrote",)),
        (("n:", "t:note", "l:stars"), ("note",)),
        (("n:id", "t:note", "c:channel", "l:category"), ("note",)),
        (("u:author", "t:body", "l:label"), ("body",)),
        (("u:hypothesis", "t:premise", "l:gold_label"), ("premise", "hypothesis")),
        (("t:text", "u:hypothesis", "l:label"), ("text", "hypothesis")),
        (("e:", "t:story", "l:stars", "e:notes"), ("story",)),
        (("t:पाठ्यांश", "l:label"), ("पाठ्यांश",)),
    ],
)
def test_columns_that_leave_no_doubt_are_found(header, inputs):
    data = with_header(*header)
    assert data.task.inputs == inputs
    assert sorted(labelled(data, inputs[0])) == sorted(map(tuple, ROWS))


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (("n:id", "t:body", "l:Star Count"), "id, body, Star Count.*--label 'Star Count'"),
        (("t:text", "l:class", "c:topic"), "several columns that could be the label"),
        (("u:title", "t:story", "l:label"), "title, story, label.*--text story"),
        (("u:comment", "t:story", "l:label"), "--text story"),
        (("t:message", "p:attachment", "l:label"), "several columns that could be the text"),
        (("n:id", "l:label"), "no text column"),
    ],
)
def test_doubt_lists_the_columns_and_names_the_flag(header, message):
    with pytest.raises(HardBenchError, match=message):
        with_header(*header)


def test_flags_choose_and_no_column_collides_with_ours():
    header = ("n:row", "c:label", "t:Story", "u:story!", "l:verdict", "n:source_row")
    data = with_header(*header, text=["story", "story!"], label="VERDICT", keep=["label"])
    assert data.task.inputs == ("story", "source_story")
    assert data.task.labels == ("no", "yes")
    assert data.task.private_columns == ("source_row", "source_source_row")
    assert {value for value, _ in labelled(data, "source_label")} == set("xyz")
    with pytest.raises(HardBenchError, match="a column of their own"):
        with_header(*header, text=["label"], label="label")


def test_words_that_look_missing_stay_words():
    words = ["null", "NA", "None", "nan"]
    rows = [[word, word] for word in words] + text_rows(labels=words)
    objects = [{"text": text, "label": label} for text, label in rows]
    for path in (write_csv("a.csv", rows), write("a.json", json.dumps(objects))):
        assert sorted(labelled(imported(path), "text")) == sorted(map(tuple, rows))


def test_no_row_goes_without_a_count_and_a_reason():
    lost = [["a", "-1"], ["b", ""], ["c", " -1.0"], [], [" ", "yes"]]
    data = imported(write_csv("a.csv", lost + ROWS))
    assert data.task.labels == ("no", "yes")
    assert {f.kind: f.count for f in data.findings} == {"blank": 1, "unlabelled": 3, "empty": 1}
    assert found(data)["empty"].places == ("a.csv, line 6",)
    assert data.rows_read == len(lost) + len(labelled(data, "text")) == 45


def test_a_texts_line_ends_are_the_same_from_every_format():
    rows = [["one\rtwo\r\nthree", "no"], *ROWS]
    objects = json.dumps([{"text": text, "label": label} for text, label in rows])
    for path in (write_csv("a.csv", rows), write("a.json", objects)):
        assert ("one\ntwo\nthree", "no") in labelled(imported(path), "text")


def test_padding_goes_but_an_indented_block_stays_aligned():
    rows = [["    x = 1\n    y = 2\n", " no"], ["  one\ntwo ", "yes\r\n"], *ROWS]
    found = labelled(imported(write_csv("a.csv", rows)), "text")
    assert {("    x = 1\n    y = 2", "no"), ("one\ntwo", "yes")} <= set(found)


def test_spellings_of_a_label_are_merged_and_reported():
    data = imported(write_csv("a.csv", [["a", "YES"], ["b", "yes "], *ROWS]))
    assert data.task.labels == ("no", "yes")
    assert {("a", "yes"), ("b", "yes")} <= set(labelled(data, "text"))
    assert found(data)["merged_labels"].places == ("'yes', 'yes ', 'YES' as yes",)


@pytest.mark.parametrize("written", ["yes.", "Yes ,", "yes;", '"yes"', "'yes'.", "yes。"])
def test_a_label_in_quotes_or_with_a_closing_mark_is_the_same_label(written):
    data = imported(write_csv("a.csv", [["a", written], ["b", "-1."], *ROWS]))
    assert data.tables == imported(write_csv("a.csv", [["a", "yes"], *ROWS])).tables
    assert found(data)["merged_labels"].places == (f"'yes', {written!r} as yes",)


def test_words_of_a_label_may_be_joined_in_any_way():
    names = ("too bad", "too_bad", "Too-bad", "too bad", "1-2", "12")
    data = imported(write_csv("a.csv", text_rows(labels=names)))
    assert data.task.labels == ("12", "1-2", "too bad")


def test_marks_that_may_carry_a_meaning_merge_no_labels():
    names = ("5", ",", ".", ".5", "A", "A'", "A+", "misc-x", "misc.")
    assert imported(write_csv("a.csv", text_rows(labels=names))).task.labels == names
    path = write_csv("a.csv", [["a", "yes?"], *ROWS])
    with pytest.raises(HardBenchError, match=r"yes\?.*--labels-are-classes"):
        imported(path)
    assert imported(path, labels_are_classes=True).task.labels == ("no", "yes", "yes?")


def test_a_table_without_texts_says_so_and_speaks_of_images_only_for_a_likely_column():
    with pytest.raises(HardBenchError, match=r"no text column.*Add one.*Only if id names image"):
        with_header("n:id", "l:label")
    with pytest.raises(HardBenchError, match="no text column") as error:
        with_header("n:count", "l:label")
    assert "image" not in str(error.value)
    assert with_header("n:count", "l:label", text=["count"]).task.inputs == ("count",)


def test_stated_classes_keep_their_ids_and_two_cranes_stay_two():
    kind = {"_type": "ClassLabel", "names": ["zebra", "crane", "crane"]}
    metadata = {"huggingface": json.dumps({"info": {"features": {"kind": kind}}})}
    rows = {"text": [text for text, _ in ROWS], "kind": [0, 1, 2, -1] * 10}
    pq.write_table(pa.table(rows, metadata=metadata), "a.parquet")
    data = imported("a.parquet")
    assert data.task.labels == ("zebra", "crane (1)", "crane (2)")
    assert (data.label_counts, found(data)["unlabelled"].count) == ([8, 8, 8], 10)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["", "1"] * 20, "only the label 1.*20 rows whose label is missing or -1"),
        (["-1", "1"] * 20, "--keep-minus-one"),
        ([f"id{i}" for i in range(40)], "40 values in 40 rows"),
        (['["a"]', '["a", "b"]'] * 20, "line 3 has several labels"),
        (["['a']", "['a', 'b']"] * 20, "line 3 has several labels"),
        (["a", "b" * 1001] * 20, "limit of 1,000 characters"),
        ([""] * 40, "no row with both"),
    ],
)
def test_a_column_that_holds_no_classes_is_refused(values, message):
    rows = [[text, value] for (text, _), value in zip(ROWS, values, strict=True)]
    with pytest.raises(HardBenchError, match=message):
        imported(write_csv("a.csv", rows))


def test_labels_past_the_limit_are_refused():
    rows = [["a", i] for i in range(labels.MOST_LABELS + 1)]
    with pytest.raises(HardBenchError, match="limit of 50,000 labels"):
        imported(write_csv("a.csv", rows))


def test_copies_are_reported_and_stay_on_one_side():
    copies = [
        [f"{text.upper()} " if label == "no" else f"{text}\u200b", label] for text, label in ROWS
    ]
    copies[0][1] = "yes"
    data = imported(write_csv("a.csv", ROWS + copies))
    assert found(data)["duplicates"].count == 40
    assert found(data)["conflicts"].places == ("a.csv, line 2 = line 42 (no, yes)",)
    train, test = (
        {text.lower().strip("\u200b") for text in table["text"].to_pylist()}
        for table in data.tables.values()
    )
    assert (len(train), len(test), train & test) == (32, 8, set())


def test_a_given_test_set_is_whole_and_its_training_copies_are_left_out():
    test = [["Yes", ROWS[1][0]], ["no", "new"], ["maybe", "newer"]]
    write_csv("train.csv", test, ("LABEL", "Text"))
    data = imported(write_csv("latest_test_batch.csv", ROWS), test="train.csv")
    assert labelled(data, "text", ["train"]) == list(map(tuple, ROWS[:1] + ROWS[2:]))
    assert labelled(data, "text", ["test"]) == [(t, label.lower()) for label, t in test]
    assert data.task.labels == ("no", "yes", "maybe")
    (place,) = found(data)["test_copies"].places
    assert place == "latest_test_batch.csv, line 3 = train.csv, line 2"
    assert places(data)["left_out"].to_pylist()[:3] == [None, "copy of a test row", None]


def test_a_file_name_decides_no_split():
    write_csv("test.csv", text_rows(seed=1))
    data = imported(write_csv("latest_test_batch.csv", ROWS))
    assert data.tables == imported(write_csv("a.csv", ROWS)).tables
    assert (data.task.train.rows, data.task.tests["test"].rows) == (32, 8)


def test_a_test_set_that_does_not_fit_is_refused():
    write_csv("a.csv", ROWS)
    with pytest.raises(HardBenchError, match="are no, yes, but the test labels are 0, 1"):
        imported("a.csv", test=str(write_csv("b.csv", [["a", 0], ["b", 1]])))
    with pytest.raises(HardBenchError, match="needs the columns text, label"):
        imported("a.csv", test=str(write_csv("b.csv", ROWS, ("body", "label"))))


def test_the_test_set_may_be_another_sheet():
    book = openpyxl.Workbook()
    for sheet, rows in ((book.active, ROWS[:30]), (book.create_sheet("Check"), ROWS[30:])):
        for row in (["text", "label"], *rows):
            sheet.append(row)
    book.save("a.xlsx")
    data = imported("a.xlsx", sheet="Sheet", test="check")
    assert labelled(data, "text", ["test"]) == list(map(tuple, ROWS[30:]))


def test_the_held_out_set_is_stratified_and_ignores_the_row_order():
    rows = text_rows(200, labels=["a"] * 7 + ["b"] * 2 + ["c"])
    test = labelled(imported(write_csv("a.csv", rows)), "text", ["test"])
    assert Counter(label for _, label in test) == {"a": 28, "b": 8, "c": 4}
    random.Random(0).shuffle(rows)
    assert set(labelled(imported(write_csv("a.csv", rows)), "text", ["test"])) == set(test)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(list(b"abcdefghij")), st.integers(0, 3)), min_size=1))
def test_holding_out_splits_no_copies_and_empties_no_label(rows):
    keys, classes = [bytes([key]) for key, _ in rows], [label for _, label in rows]
    test = hold_out(keys, classes)
    train = set(range(len(rows))) - test
    assert not {keys[row] for row in train} & {keys[row] for row in test}
    assert {classes[row] for row in train} == set(classes)


def test_defaults_follow_the_size_of_the_data():
    counts = ([3, 3], [80, 80, 1], [900, 45], [30_000, 40_000])
    assert [default_k(each) for each in counts] == [1, 20, 10, 500]
    assert [default_predictor(rows, None).epochs for rows in (300, 70_000)] == [3, 1]
