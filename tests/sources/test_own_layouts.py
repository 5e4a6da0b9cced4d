"""Labels and files that are easily misread: each is read rightly, or its message's fix works."""

import bz2
import gzip
import io
import json
import lzma
import re
import shlex
import tarfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import ClassLabel, Dataset, DatasetDict
from own_datasets import (
    delimited,
    found,
    imported,
    labelled,
    places,
    text_rows,
    write,
    write_csv,
    write_images,
)

from hard_bench import HardBenchError
from hard_bench.regenerate.own_data import tasks_to_regenerate
from hard_bench.sources.files import table as limits
from hard_bench.sources.own.options import OwnOptions
from hard_bench.sources.own.store import read_split

ROWS = text_rows(60)
CSV = delimited([("text", "label"), *ROWS]).encode()
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])


def with_labels(*labels, **options):
    rows = [[text, labels[i % len(labels)]] for i, (text, _) in enumerate(ROWS)]
    return imported(write_csv("a.csv", rows), **options)


def pairs(data, column="text", splits=("train", "test")):
    return sorted(map(list, labelled(data, column, splits)))


@pytest.mark.parametrize("written", ["-1", "-1.0", "−1", " -1", "[-1]"])
def test_minus_one_among_numbers_is_refused_with_a_flag_for_each_reading(written):
    with pytest.raises(HardBenchError, match=r"--keep-minus-one.*--drop-minus-one"):
        with_labels(written, "0", "1")
    kept = with_labels(written, "0", "1", keep_minus_one=True)
    assert (kept.task.labels, kept.label_counts) == (("-1", "0", "1"), [16] * 3)
    dropped = with_labels(written, "0", "1", drop_minus_one=True)
    assert (dropped.task.labels, found(dropped)["unlabelled"].count) == (("0", "1"), 20)


def test_one_minus_one_is_a_question_among_numbers_and_unlabelled_among_words():
    odd = str(write_csv("test.csv", [["a", "-1"], ["b", "0"]]))
    for labels, options in ((["-1", *"01" * 30], {}), ("01", {"test": odd})):
        with pytest.raises(HardBenchError, match="--drop-minus-one"):
            with_labels(*labels, **options)
    assert with_labels("-1", *["no", "yes"] * 30).task.labels == ("no", "yes")
    with pytest.raises(HardBenchError, match="not both"):
        with_labels(*"01", keep_minus_one=True, drop_minus_one=True)


def test_a_folder_named_minus_one_may_be_a_class():
    root = write_images("a", ["-1", "0", "1"])
    with pytest.raises(HardBenchError, match=r"--keep-minus-one.*--drop-minus-one"):
        imported(root)
    data = imported(root, keep_minus_one=True)
    assert data.task.labels == ("-1", "0", "1")
    assert all(file.split("/")[0] == label for file, label in labelled(data, "file"))


def test_a_class_label_settles_what_minus_one_is():
    rows = Dataset.from_dict({"text": FRAME.text, "label": [-1, 0, 1] * 20})
    rows.cast_column("label", ClassLabel(names=["0", "1"])).to_parquet("ids.parquet")
    rows.class_encode_column("label").to_parquet("names.parquet")
    assert imported("ids.parquet").label_counts == [16, 16]
    assert imported("names.parquet").task.labels == ("-1", "0", "1")


def test_a_missing_number_is_no_class():
    data = with_labels("0", "1", "NA", "nan")
    assert data.task.labels == ("0", "1")
    assert 2 * found(data)["unlabelled"].count == data.rows_read
    assert with_labels("0", "1", "NA", labels_are_classes=True).task.labels == ("0", "1", "NA")


@pytest.mark.parametrize("form", ["${}.25", "{}.25/10"])
def test_scores_with_a_unit_are_refused(form):
    assert_refused_unless_meant([form.format(n) for n in range(8)], "scores")


def assert_refused_unless_meant(labels, cause):
    with pytest.raises(HardBenchError, match=f"{cause}.*--labels-are-classes"):
        with_labels(*labels)
    assert len(with_labels(*labels, labels_are_classes=True).task.labels) == len(labels)


@pytest.mark.parametrize(
    "mark", ["#", "|", ";", ",", ", ", "/", " ", " + ", "_", " and ", " or ", "、", "，"]
)
@pytest.mark.parametrize("labels", [("price", "speed", "staff"), ("1", "2", "3")])
def test_joined_labels_are_refused(mark, labels):
    joined = [mark.join(labels[:2]), mark.join(labels[1:]), mark.join(labels[::2])]
    assert_refused_unless_meant([*labels, *joined], "several labels")


@pytest.mark.parametrize("labels", [("a|b", "b|c", "a|c"), ("[1]", "[2]", "[1 2]")])
def test_other_lists_of_labels_are_refused(labels):
    assert_refused_unless_meant(labels, "several labels")


@pytest.mark.parametrize("form", ["{:.2f}", "{:.1f}%", "{:.3e}"])
@pytest.mark.parametrize("point", ".,")
def test_scores_are_refused(form, point):
    scores = [form.format(0.13 + i / 7).replace(".", point) for i in range(60)]
    for count in (25, 41):
        assert_refused_unless_meant(scores[:count], "scores, not classes")
    with pytest.raises(HardBenchError, match="scores, not classes") as error:
        with_labels(*scores)
    assert "--labels-are-classes" not in str(error.value)


def test_whole_numbers_are_scores_if_their_column_says_so():
    rows = [[text, 5 * (i % 20)] for i, (text, _) in enumerate(ROWS)]
    with pytest.raises(HardBenchError, match="scores, not classes"):
        imported(write_csv("a.csv", rows, ("text", "Exam score")))


@pytest.mark.parametrize(
    "labels",
    [
        ("C", "C#", "C++", "F#"),
        ("billing", "billing|refund", "delivery", "delivery|refund"),
        ("good", "very good", "bad", "very bad"),
        ("Sci/Tech", "World", "tench, Tinca tinca"),
        [i / 2 for i in range(1, 11)],
        range(30),
    ],
)
def test_classes_that_only_resemble_lists_or_scores_are_read(labels):
    assert len(with_labels(*labels).task.labels) == len(labels)


@pytest.mark.parametrize(
    ("layout", "options", "column"),
    [
        ("{text}@{label}", {"separator": "@"}, "column_1"),
        ("{text} ::: {label}", {"line_format": "{text} ::: {label}"}, "text"),
        ("__label__{label} {text}", {"line_format": "__label__{label} {text}"}, "text"),
    ],
)
@pytest.mark.parametrize(
    "ends", [[""], ["", "", ", sadly", "", ", I think"], [", a", ", a, b", ", a, b, c"]]
)
def test_a_rare_layout_names_the_flag_that_reads_it(layout, options, column, ends):
    rows = [[text + ends[i % len(ends)], label] for i, (text, label) in enumerate(ROWS)]
    path = write("a.txt", "".join(layout.format(text=t, label=y) + "\n" for t, y in rows))
    with pytest.raises(HardBenchError, match=r"--separator.*--line-format"):
        imported(path)
    assert pairs(imported(path, **options), column) == sorted(rows)


def test_lines_that_lack_their_label_are_read_with_the_flag_that_the_error_names():
    lines = [text if i % 3 == 2 else f"{text},{label}" for i, (text, label) in enumerate(ROWS)]
    path = write("a.csv", "\n".join(lines))
    with pytest.raises(HardBenchError, match="--separator ,"):
        imported(path)
    assert found(imported(path, separator=","))["unlabelled"].count == 20


def test_one_late_comma_does_not_hide_a_rare_layout():
    lines = [f"__label__{label} {text}" for text, label in [*ROWS * 4, ("well, no", "no")]]
    with pytest.raises(HardBenchError, match="--line-format"):
        imported(write("a.txt", "\n".join(lines)))


def test_cells_after_the_text_are_cut_off_the_end_of_a_line():
    lines = [f"{text} @ b {i}@x@{label} " for i, (text, label) in enumerate(ROWS)]
    data = imported(write("a.txt", "\n".join(lines)), line_format="{text} {id}@{label}")
    assert pairs(data) == sorted([f"{text} @ b", label] for text, label in ROWS)


def test_only_the_text_of_a_line_may_hold_its_separators():
    lines = ["id@text@label", "1@write to a@b.org@no", "", "2@b@yes", "3@c@no", "4@d@yes"]
    data = imported(write("a.txt", "\n".join(lines)), line_format="{id}@{text}@{label}")
    assert pairs(data) == [["b", "yes"], ["c", "no"], ["d", "yes"], ["write to a@b.org", "no"]]
    assert places(data)["line"].to_pylist() == [2, 4, 5, 6]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"line_format": "__label__{label} {text}"}, "line 2, has several labels"),
        ({"line_format": "{text}@{label}"}, "line 1, does not fit"),
        ({"line_format": "{label}{text}"}, "something between"),
        ({"separator": "::"}, "one character.*--line-format"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused(options, message):
    with pytest.raises(HardBenchError, match=message):
        imported(write("a.txt", "__label__a one\n__label__a __label__b two\n"), **options)


def annotated(text, *labels):
    results = [{"result": [{"type": "choices", "value": {"choices": [each]}}]} for each in labels]
    return {"data": {"text": text}, "annotations": [{"by": len(text) % 2, **r} for r in results]}


@pytest.mark.parametrize("name", ["a.json", "a.parquet"])
def test_a_nested_label_is_read_by_the_path_that_the_error_names(name):
    objects = [annotated("not done"), *(annotated(text, y, y) for text, y in ROWS)]
    write("a.json", json.dumps(objects))
    pq.write_table(pa.Table.from_pylist(objects), "a.parquet")
    for label in (None, "annotations"):
        with pytest.raises(HardBenchError, match="nested") as error:
            imported(name, label=label)
    path = shlex.split(str(error.value).rpartition("--label")[2])[0]
    assert pairs(imported(name, label=path, text=["data.text"]), "data_text") == sorted(ROWS)


def test_annotators_who_disagree_give_no_label():
    objects = [*(annotated(*row) for row in ROWS), annotated("both", "no", "yes")]
    path = write("a.jsonl", "\n".join(map(json.dumps, objects)))
    with pytest.raises(HardBenchError, match="line 61 has several labels"):
        imported(path, label="annotations.result.value.choices")


COMPRESSED = {
    "a.csv.gz": gzip.compress(CSV[:500]) + gzip.compress(CSV[500:]),
    "a.csv.bz2": bz2.compress(CSV),
    "a.csv.xz": lzma.compress(CSV),
    "a.csv.zst": pa.compress(CSV, "zstd", asbytes=True),
    "a.tsv.lz4": pa.compress(CSV.replace(b",", b"\t"), "lz4", asbytes=True),
    "a.json.gz": gzip.compress(FRAME.to_json(orient="split").encode()),
}


@pytest.mark.parametrize("name", COMPRESSED)
def test_a_compressed_file_gives_the_rows_of_the_plain_one(name):
    data = imported(write(name, COMPRESSED[name]))
    assert (data.task.title, data.tables) == ("a", imported(write("a.csv", CSV)).tables)
    with pytest.raises(HardBenchError, match="cannot be unpacked"):
        imported(write(name, COMPRESSED[name][:-30]))


def test_an_archive_of_files_is_to_be_unpacked():
    with tarfile.open("a.tar.gz", "w:gz") as archive:
        archive.add(write("a.csv", CSV))
    with pytest.raises(HardBenchError, match="Unpack it"):
        imported("a.tar.gz")


def test_the_size_limit_holds_for_what_is_unpacked_and_for_all_shards_together(monkeypatch):
    monkeypatch.setattr(limits, "MOST_BYTES", 2 * len(CSV))
    for i in range(3):
        write(f"shards/part-{i}.csv.gz", gzip.compress(CSV))
    for source in (write("a.csv.gz", gzip.compress(CSV * 3)), "shards"):
        with pytest.raises(HardBenchError, match="more than the limit"):
            imported(source)


def write_shards(pattern, frame=FRAME, count=12):
    """Every other shard has its columns in the opposite order."""
    size = len(frame) // count
    for i in range(count):
        part, path = frame.iloc[i * size : (i + 1) * size, :: (-1) ** i], Path(pattern.format(i))
        if path.suffix == ".parquet":
            write(path, part.to_parquet(index=False))
        else:
            write(path, part.to_csv(index=False))
    return sorted(map(str, path.parent.iterdir()))


@pytest.mark.parametrize(
    "pattern",
    ["train-{:05}-of-00012.parquet", "part-{:05}-9f3a-c000.snappy.parquet", "data_{}.parquet"],
)
def test_shards_are_one_task_as_arguments_as_a_pattern_and_as_a_folder(pattern, workspace):
    files = write_shards(f"shop/{pattern}")
    write("shop/_SUCCESS", "")
    whole = imported(write("a.csv", CSV)).tables["train"].to_pylist()
    for sources in (files, ["shop/*.parquet"], ["./shop"]):
        (task,), names = tasks_to_regenerate(workspace, sources)
        assert (names, read_split(task, "train").to_list()) == (["shop"], whole)


def test_columns_whose_names_differ_only_by_case_keep_their_cells_across_shards():
    write_shards("shop/part-{}.csv", FRAME.assign(Label="other"), 2)
    assert pairs(imported("shop", label="label")) == sorted(ROWS)


def test_files_by_absolute_and_relative_paths_are_one_task(workspace):
    paths = [write_csv("a.csv", ROWS[:30]).absolute(), write_csv("more/b.csv", ROWS[30:])]
    (task,), _ = tasks_to_regenerate(workspace, list(map(str, paths)), OwnOptions(name="both"))
    assert task.train.rows + task.tests["test"].rows == len(ROWS)


def test_a_row_of_a_shard_knows_its_own_file_and_line():
    write_shards("shop/part-{}.csv", FRAME.assign(label=FRAME.label.mask(FRAME.index == 31)), 2)
    data = imported("shop")
    assert data.findings[0].places == ("part-1.csv, line 3",)
    assert places(data).to_pylist()[31]["file"] == "part-1.csv"


def test_numbered_files_stay_tasks_of_their_own_unless_they_share_a_name(workspace):
    files = [str(write_csv(f"task{i + 1}.csv", ROWS[i * 30 :][:30])) for i in range(2)]
    assert tasks_to_regenerate(workspace, files)[1] == ["task1", "task2"]
    (task,), _ = tasks_to_regenerate(workspace, files, OwnOptions(name="both"))
    assert (task.name, task.train.rows) == ("both", 48)


def test_the_shards_of_a_test_split_are_never_trained_on(workspace):
    write_shards("shop/data/train-{:05}-of-00002.parquet", FRAME[:40], 2)
    write_shards("shop/data/test-{:05}-of-00001.parquet", FRAME[40:].assign(label=-1), 1)
    files = write_shards("shop/data/validation-{:05}-of-00002.parquet", FRAME[40:], 2)
    for data in (
        imported("shop"),
        imported("shop/data/*"),
        imported("shop/data/train-*", test="shop/data/validation-*"),
    ):
        assert (pairs(data, splits=["train"]), len(data.tables["test"])) == (sorted(ROWS[:40]), 20)
    (task,), _ = tasks_to_regenerate(workspace, files)
    assert (task.train.rows, task.tests["test"].name) == (40, "validation")
    with pytest.raises(HardBenchError, match="put it in quotes"):
        tasks_to_regenerate(workspace, files[1:-1], OwnOptions(test=files[-1]))


def test_a_missing_shard_is_reported_and_one_that_does_not_fit_is_refused():
    files = write_shards("shop/train-{:05}-of-00003.parquet", count=3)
    Path(files[2]).unlink()
    assert any("2 of the 3 shards" in note for note in imported("shop").notes)
    FRAME.rename(columns={"label": "kind"}).to_parquet(files[2])
    with pytest.raises(HardBenchError, match=re.escape(files[2]) + " has other columns"):
        imported("shop")


def test_shards_whose_ids_mean_other_classes_are_refused():
    for i, names in enumerate([["no", "yes"], ["yes", "no"]]):
        rows = Dataset.from_pandas(FRAME).cast_column("label", ClassLabel(names=names))
        rows.to_parquet(f"shop/part-{i}.parquet")
    with pytest.raises(HardBenchError, match="other class names"):
        imported("shop")


def test_unrelated_tables_in_a_folder_are_a_question():
    for name in ("shop/latest_test_batch.csv", "shop/other.csv"):
        write(name, CSV)
    with pytest.raises(HardBenchError, match=r"latest_test_batch\.csv, other\.csv.*--name"):
        imported("shop")


def test_a_saved_dataset_keeps_its_class_order_and_its_splits():
    rows = Dataset.from_pandas(FRAME).cast_column("label", ClassLabel(names=["yes", "no"]))
    rows.save_to_disk("one", num_shards=3)
    DatasetDict(train=rows.take(40), test=rows.skip(40)).save_to_disk("two")
    for data in (imported("one"), imported("one/*.arrow"), two := imported("two")):
        assert (data.task.labels, pairs(data)) == (("yes", "no"), sorted(ROWS))
    assert pairs(two, splits=["test"]) == sorted(ROWS[40:])
    assert imported("two/train", test="two/test").tables == two.tables
    next(Path("one").glob("*.arrow")).write_text("cut")
    with pytest.raises(HardBenchError, match="cannot be read as a saved dataset"):
        imported("one")


def test_a_feather_file_is_read():
    FRAME.to_feather(buffer := io.BytesIO())
    assert pairs(imported(write("a.feather", buffer.getvalue()))) == sorted(ROWS)
