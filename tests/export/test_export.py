"""`export` gives a user's rows back as they were, annotated or cleaned."""

import csv
import json
import random
import shutil
from datetime import UTC, date, datetime
from pathlib import Path

import datasets
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from own_datasets import delimited, image_bytes, noise, text_rows, write, write_csv, write_images
from reviewing import own_task, store_of

from hard_bench import spreadsheets
from hard_bench.labels.suspects import whole_dataset
from hard_bench.labels.verdicts import content_of
from hard_bench.records.judgements import Suspects
from hard_bench.records.tables import ROWS_AT_ONCE
from hard_bench.records.verdicts import Verdict
from hard_bench.records.versioned import append_records
from hard_bench.sources.row_origins import row_origins

LABELS = ("billing", "delivery", "repairs")


def built(workspace, path, **options):
    """A task whose scores are the number of training rows, less the row's position."""
    source = own_task(workspace, path, **options)
    store_of(workspace, source, 2)
    return source


def judge(workspace, source, column, said):
    """`said` has (reviewer, verdict, label) triples by a value in `column`. `gpt` is a model."""
    whole = whole_dataset(source)
    rows = {value: row for row, value in enumerate(whole.train[column])}
    verdicts = [
        Verdict(
            row=rows[value],
            content=content_of(whole, rows[value]),
            reviewer=name,
            kind="model" if name == "gpt" else "person",
            verdict=verdict,
            label=label,
            time=datetime.now(UTC),
        )
        for value, given in said.items()
        for name, verdict, label in given
    ]
    append_records(workspace.verdicts_path(source.task.name), verdicts)


def read(path):
    """Every cell as text, by a reader that is not ours."""
    if path.endswith(".csv"):
        with Path(path).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))
    if path.endswith(".xlsx"):
        header, *lines = openpyxl.load_workbook(path).active.values
        rows = [dict(zip(header, line, strict=True)) for line in lines]
    elif path.endswith(".jsonl"):
        rows = [json.loads(line) for line in Path(path).read_bytes().splitlines()]
    else:
        rows = pq.read_table(path).to_pylist()
    return [{key: "" if cell is None else str(cell) for key, cell in row.items()} for row in rows]


@pytest.fixture
def tickets():
    rows = [[f"{i:03}", text, label] for i, (text, label) in enumerate(text_rows(45, 0, LABELS))]
    random.Random(0).shuffle(rows)
    return rows


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_every_row_comes_back_in_its_order_with_its_line(cli, workspace, tickets, suffix):
    tickets[3][1] += "\r\n  and a second line"
    tickets[7][2], tickets[9][1], tickets[11][1] = "", "", f"{tickets[11][1]}  "
    header = ["Ticket No.", "Message", "Team"]
    lines = [["Tickets of May", "", ""], header, *tickets[:20], ["", "", ""], *tickets[20:]]
    path = write("tickets.csv", delimited(lines, ";"))
    source = built(workspace, path, label="Team")
    in_file = path.read_text().splitlines()
    path.unlink()

    cli("export", "tickets", f"out.{suffix}")
    rows = read(f"out.{suffix}")
    assert [[row[name] for name in header] for row in rows] == tickets
    assert [row["hb_left_out"] for row in rows if not row["hb_split"]] == ["no label", "no text"]
    for row in rows:
        assert in_file[int(row["hb_line"]) - 1].startswith(row["Ticket No."] + ";")
        assert bool(row["hb_guess"]) == bool(row["hb_suspicion"]) == bool(row["hb_split"])
        assert bool(row["hb_loss"]) == (row["hb_split"] == "train")
        if row["hb_split"] == "train":
            assert source.train[int(row["hb_row"])]["ticket_no"] == row["Ticket No."]
            assert float(row["hb_loss"]) == len(source.train) - int(row["hb_row"])
    hard = datasets.load_dataset(str(workspace.root), "tickets_loss", split="train")["message"]
    chosen = [row["Message"].strip() for row in rows if "loss" in row["hb_selected_by"].split()]
    # The splits have one kind of line end, whatever the file had.
    assert sorted(text.replace("\r\n", "\n") for text in chosen) == sorted(hard)


def test_a_wrong_label_among_the_held_out_rows_is_suspected(cli, workspace):
    rows = [[f"{label} {label} {text}", label] for text, label in text_rows(200)]
    held_out = set(own_task(workspace, write_csv("first.csv", rows)).tests["test"]["text"])
    # Two flips that cancel out leave each label's share of the held-out rows as it was.
    flipped = [next(r for r in rows if r[0] in held_out and r[1] == old) for old in ("no", "yes")]
    flipped[0][1], flipped[1][1] = "yes", "no"
    built(workspace, write_csv("notes.csv", rows))

    cli("export", "notes", "out.parquet")
    found = pd.read_parquet("out.parquet")
    top = found.nlargest(2, "hb_suspicion")
    assert set(top.text) == {text for text, _ in flipped}
    assert (top.hb_guess != top.label).all() and "test" in set(top.hb_split)
    stored = Suspects.read(workspace.suspects_path("notes"))
    training = found[found.hb_split == "train"]
    assert training.hb_suspicion.tolist() == stored.suspicion.tolist()
    assert training.hb_suspect.tolist() == stored.flagged.tolist()


def test_cleaning_applies_agreed_corrections_and_drops_rejected_rows(cli, workspace, tickets):
    by_id = {row[0]: row for row in tickets}
    by_id["030"][2], by_id["033"][2] = "Billing ", ""
    source = built(workspace, write_csv("tickets.csv", tickets, ("id", "text", "label")))
    # Ids that are multiples of three are billing.
    said = {
        "000": [("ann", "wrong", "repairs")],
        "003": [("ann", "wrong", None)],
        "006": [("ann", "ambiguous", None)],
        "009": [("ann", "wrong", "repairs"), ("bob", "wrong", "delivery")],
        "012": [("ann", "wrong", "repairs"), ("bob", "correct", None)],
        "015": [("ann", "correct", None), ("gpt", "wrong", "repairs")],
        "018": [("gpt", "wrong", "Delivery")],
        "021": [("ann", "wrong", "repairs"), ("ann", "undone", None)],
        "024": [("ann", "wrong", "a label that is gone")],
    }
    held_out = next(row for row in source.tests["test"] if row["label"] == 1)["id"]
    judge(workspace, source, "id", said | {held_out: [("ann", "wrong", "billing")]})

    done = json.loads(cli("export", "tickets", "clean.csv", "--clean", "--json").out)
    labels = {"000": "repairs", "018": "delivery", "030": "billing", held_out: "billing"}
    assert read("clean.csv") == [
        {"id": key, "text": text, "label": labels.get(key, label)}
        for key, text, label in tickets
        if key not in ("003", "006", "024", "033")
    ]
    dropped = {"wrong": 2, "ambiguous": 1, "left_out": 1, "test_copies": 0}
    kept = {"corrected": 3, "confirmed": 1, "tied": 2, "unreviewed": 35}
    assert done["cleaning"] == dropped | kept | {"decided_by_models": 1, "respelled": 1}

    cli("export", "tickets", "all.jsonl", "--no-suspects")
    rows = {row["id"]: row for row in read("all.jsonl")}
    shown = ("label", "hb_verdict", "hb_right_label", "hb_decided_by")
    assert [rows["018"][name] for name in shown] == ["billing", "wrong", "delivery", "model"]
    assert not workspace.suspects_path("tickets").exists()


def test_with_two_labels_a_wrong_one_becomes_the_other_in_the_users_spelling(cli, workspace):
    rows = [{"text": text, "label": [label]} for text, label in text_rows()]
    source = built(workspace, write("notes.jsonl", "\n".join(map(json.dumps, rows))))
    judge(workspace, source, "text", {rows[0]["text"]: [("ann", "wrong", None)]})
    assert "Corrected" in cli("export", "notes", "clean.jsonl", "--clean").out
    rows[0]["label"] = ["yes"]
    assert [json.loads(line) for line in Path("clean.jsonl").read_text().splitlines()] == rows


def test_parquet_keeps_its_types_and_class_names(cli, workspace):
    rows = text_rows()
    given = datasets.Dataset.from_dict(
        {
            "id": [2**60 + i for i in range(40)],
            "code": [str(i) for i in range(40)],
            "day": [date(2024, 1, 1 + i % 9) for i in range(40)],
            "tags": [["a"] * (i % 3) for i in range(40)],
            "text": [text for text, _ in rows],
            "label": [-1, *(i % 2 for i in range(1, 40))],
        }
    ).cast_column("label", datasets.ClassLabel(names=["spam", "ham"]))
    given.to_parquet("notes.parquet")
    built(workspace, "notes.parquet")

    cli("export", "notes", "out.parquet", "--no-suspects")
    back = datasets.Dataset.from_parquet("out.parquet").select_columns(given.column_names)
    assert (back.features, back.to_list()) == (given.features, given.to_list())
    cli("export", "notes", "out.xlsx", "--no-suspects")
    second = read("out.xlsx")[1]
    assert [second[name] for name in ("id", "tags", "label")] == [str(2**60 + 1), '["a"]', "ham"]


def test_a_csv_column_becomes_numbers_only_if_nothing_is_lost(cli, workspace):
    rows = [[i, f"{i:02}", i / 4, f"{i}.50", t, i % 2] for i, (t, _) in enumerate(text_rows())]
    header = ("n", "padded", "share", "price", "text", "label")
    built(workspace, write_csv("notes.csv", rows, header))
    cli("export", "notes", "out.jsonl", "--clean")
    lines = Path("out.jsonl").read_text().splitlines()
    assert [list(json.loads(line).values()) for line in lines] == rows


def test_arrow_types_that_parquet_or_a_filter_cannot_take_come_back_as_values(cli, workspace):
    texts, labels = map(list, zip(*text_rows(), strict=True))
    view = pa.string_view()
    given = pa.table(
        {
            "text": pa.array(texts, view),
            "label": pa.array(labels, view).dictionary_encode(),
            "tags": pa.array([["a", "b"]] * 40, pa.large_list(view)),
            "extra": pa.array([{}] * 40, pa.struct([])),
        }
    )
    with pa.ipc.new_file("notes.arrow", given.schema) as file:
        file.write_table(given)
    built(workspace, "notes.arrow", text=["text"])
    cli("export", "notes", "out.parquet", "--clean")
    assert pq.read_table("out.parquet").to_pydict() == given.to_pydict() | {"extra": ["{}"] * 40}


def test_a_column_of_mixed_types_comes_back_as_text_and_no_value_is_converted(cli, workspace):
    book = openpyxl.Workbook()
    book.active.append(["text", "label", "due", "share"])
    for i, row in enumerate(text_rows()):
        book.active.append([*row, 5 if i % 2 else date(2024, 1, 2), True if i % 2 else 0.5])
    book.save("notes.xlsx")
    built(workspace, "notes.xlsx", text=["text"])
    cli("export", "notes", "out.jsonl", "--clean")
    found = [(row["due"], row["share"]) for row in read("out.jsonl")]
    assert found == [("2024-01-02", "0.5"), ("5", "true")] * 20


def test_a_long_number_keeps_its_digits_though_later_rows_have_fractions(cli, workspace):
    numbers = [2**60 + 1] * ROWS_AT_ONCE + [1.5]
    rows = zip(text_rows(len(numbers)), numbers, strict=True)
    lines = (json.dumps({"text": text, "label": label, "n": n}) for (text, label), n in rows)
    built(workspace, write("notes.jsonl", "\n".join(lines)))
    cli("export", "notes", "out.csv", "--clean")
    assert [row["n"] for row in read("out.csv")] == list(map(str, numbers))


def test_categories_that_differ_between_shards_stay_categories(cli, workspace):
    frame = pd.DataFrame(text_rows(300), columns=["text", "label"])
    frame["shop"] = [f"shop{i}" for i in frame.index]
    for number in range(3):
        part = frame[100 * number :][:100].astype({"shop": "category"})
        write(f"notes/part-{number}.parquet", part.to_parquet(index=False))
    built(workspace, "./notes")
    cli("export", "notes", "out.parquet", "--clean")
    shops = pd.read_parquet("out.parquet").shop
    assert shops.dtype == "category" and shops.tolist() == frame.shop.tolist()


def test_numbers_stay_numbers_when_the_test_file_has_another_format(cli, workspace):
    rows = [{"id": i, "text": text, "label": i % 2} for i, (text, _) in enumerate(text_rows(50))]
    pq.write_table(pa.Table.from_pylist(rows[:40]), "notes.parquet")
    write_csv("dev.csv", [row.values() for row in rows[40:]], rows[0])
    built(workspace, "notes.parquet", test="dev.csv")
    cli("export", "notes", "out.parquet", "--clean")
    assert pq.read_table("out.parquet").to_pylist() == rows[:40]


def test_judges_that_cannot_judge_the_test_rows_leave_a_way_to_export(cli, workspace):
    source = built(workspace, write_csv("notes.csv", text_rows()))
    np.save("mine.npy", np.eye(2)[source.labels] * 0.8 + 0.1)
    cli("review", "notes_loss", "--judge", "mine.npy", "--status")
    assert "--no-suspects" in cli("export", "notes", "out.csv", status=2).err
    cli("export", "notes", "out.csv", "--no-suspects")


def test_text_stays_text_in_a_spreadsheet_and_exact_in_a_cleaned_csv(cli, workspace):
    odd = ["=1+1 is two", "@sum(a1) of it", "-- well , no", "a\x07bell", "long " * 8000 + "end"]
    rows = [[text, "no"] for text in odd] + text_rows()
    built(
        workspace, write_csv("notes.csv", rows, ("text", "=label")), label="=label", text=["text"]
    )

    assert "2 cells" in cli("export", "notes", "out.xlsx").err
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert not [cell for line in sheet for cell in line if cell.data_type == "f"]
    assert [cell.value for cell in sheet["A"][1:4]] == odd[:3]
    assert "3 cells" in cli("export", "notes", "out.csv").err
    assert [row["text"] for row in read("out.csv")[:5]] == [f"'{t}" for t in odd[:3]] + odd[3:]
    assert ".xlsx" in cli("export", "notes", "clean.csv", "--clean").err
    assert [list(row.values()) for row in read("clean.csv")] == rows


@pytest.mark.parametrize(
    ("name", "encoding", "options"),
    [
        ("a.csv", "utf-8-sig", {"delimiter": ";"}),
        ("a.csv", "cp1252", {"quoting": csv.QUOTE_ALL, "lineterminator": "\n"}),
        ("a.csv", "utf-16", {"delimiter": "\t"}),
        ("a.tsv", "utf-8", {"delimiter": "\t", "lineterminator": "\n"}),
    ],
)
def test_a_cleaned_file_with_no_verdicts_has_the_bytes_that_the_user_saved(
    cli, workspace, name, encoding, options
):
    rows = [[text, label, ""] for text, label in text_rows()]
    rows[0][0], rows[1][0], rows[2][2] = "    a café; or two", 'one\r\n"two"', " a,\tb\r\n"
    with Path(name).open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **options).writerows([("text", "label", "note"), *rows])
    built(workspace, name)
    cli("export", "a", f"clean-{name}", "--clean")
    assert Path(f"clean-{name}").read_bytes() == Path(name).read_bytes()


def test_a_tsv_without_quoting_stays_one_and_becomes_a_csv_with_commas(cli, workspace):
    rows = [["text", "label"], ['"Yes," she said', "no"], *text_rows()]
    path = write("a.tsv", "".join("\t".join(row) + "\n" for row in rows))
    built(workspace, path)
    cli("export", "a", "clean.tsv", "--clean")
    assert Path("clean.tsv").read_bytes() == path.read_bytes()
    cli("export", "a", "clean.csv", "--clean")
    assert [list(row.values()) for row in read("clean.csv")] == rows[1:]
    cli("export", "a", "all.tsv", "--no-suspects")
    assert pd.read_csv("all.tsv", sep="\t").text.tolist() == [text for text, _ in rows[1:]]


@pytest.mark.parametrize("has_links", [True, False])
def test_of_two_exports_to_one_new_name_one_is_refused(cli, workspace, monkeypatch, has_links):
    built(workspace, write_csv("notes.csv", text_rows()))
    link = Path.hardlink_to

    def after_the_other_export(path, draft):
        path.write_text("the other export")
        if not has_links:
            raise PermissionError
        link(path, draft)

    monkeypatch.setattr(Path, "hardlink_to", after_the_other_export)
    assert "meanwhile" in cli("export", "notes", "out.csv", "--clean", status=2).err
    assert [path.read_text() for path in Path().glob("*out*")] == ["the other export"]


def test_a_test_set_of_the_users_own_stays_out_of_the_cleaned_training_file(cli, workspace):
    train, test = text_rows(), [[label, text, "x"] for text, label in text_rows(10, seed=1)]
    train[-1][1] = test[0][0] = ""
    write_csv("dev.csv", test, ("Label", "text", "note"))
    built(workspace, write_csv("notes.csv", train), test="dev.csv")

    cli("export", "notes", "all.csv", "--no-suspects")
    assert [(row["hb_file"], row["note"]) for row in read("all.csv")] == [
        *[("notes.csv", "")] * 40,
        *[("dev.csv", "x")] * 10,
    ]
    assert "--split test" in cli("export", "notes", "train.csv", "--clean").err
    assert [list(row.values()) for row in read("train.csv")] == train[:-1]
    cli("export", "notes", "test.csv", "--split", "test", "--no-suspects")
    assert [row["text"] for row in read("test.csv")] == [text for _, text, _ in test]


def test_a_copy_of_a_test_row_is_dropped_only_from_a_training_set_that_is_written_apart(
    cli, workspace
):
    def cleaned(task, *flags):
        done = cli("export", task, "out.csv", "--clean", "--replace", "--json", *flags).out
        return [list(row.values()) for row in read("out.csv")], json.loads(done)["cleaning"]

    rows = text_rows()
    rows += [[f"{text}!", f"{label} " if i % 2 else label] for i, (text, label) in enumerate(rows)]
    source = built(workspace, write_csv("notes.csv", rows))
    copies = len(rows) - len(source.train) - len(source.tests["test"])
    found, counts = cleaned("notes")
    assert copies and found == [[text, label.strip()] for text, label in rows]
    assert (counts["unreviewed"], counts["test_copies"]) == (len(rows), 0)
    found, counts = cleaned("notes", "--split", "train")
    assert [text for text, _ in found] == source.train["text"][:]
    assert counts["test_copies"] == copies

    write_csv("dev.csv", rows[:4])
    built(workspace, write_csv("others.csv", rows[:40]), test="dev.csv")
    found, counts = cleaned("others")
    assert found == rows[4:40] and counts["test_copies"] == 4


def test_a_row_that_was_left_out_goes_with_its_sheet(cli, workspace):
    sheets = {"train": text_rows(), "dev": text_rows(10, seed=1)}
    sheets["train"][-1][1] = sheets["dev"][0][1] = ""
    with pd.ExcelWriter("notes.xlsx") as book:
        for name, rows in sheets.items():
            pd.DataFrame(rows, columns=["text", "label"]).to_excel(
                book, sheet_name=name, index=False
            )
    built(workspace, "notes.xlsx", sheet="train", test="dev")
    for split, rows in zip(("train", "test"), sheets.values(), strict=True):
        cli("export", "notes", f"{split}.csv", "--split", split, "--no-suspects")
        assert [[row["text"], row["label"]] for row in read(f"{split}.csv")] == rows


def test_an_export_says_when_a_newer_import_is_unfinished(cli, workspace):
    built(workspace, write_csv("notes.csv", text_rows()))
    assert "earlier data" not in cli("export", "notes", "first.csv", "--clean").err
    own_task(workspace, write_csv("notes.csv", text_rows(44)))
    assert "earlier data" in cli("export", "notes", "second.csv", "--clean").err
    assert read("second.csv") == read("first.csv")


def test_class_folders_export_as_paths_and_clean_to_parquet_with_their_images(cli, workspace):
    root = write_images("photos", ["cat", "dog", "fox"], each=5)
    write(root / "cat" / "broken.png", b"no image")
    source = built(workspace, root)
    judge(workspace, source, "file", {"cat/1.png": [("ann", "wrong", "fox")]})
    origins, files = row_origins(source), whole_dataset(source).train["file"]
    assert [origins.place(row) for row in range(15)] == list(files)

    cli("export", "photos", "all.csv")
    rows = read("all.csv")
    assert [root / row["file"] for row in rows] == sorted(root.glob("*/*"))
    assert [row["file"] for row in rows if row["hb_left_out"]] == ["cat/broken.png"]
    cli("export", "photos", "clean.parquet", "--clean")
    cleaned = datasets.Dataset.from_parquet("clean.parquet")
    assert len(cleaned) == 15
    assert (cleaned[1]["file"], cleaned.features["label"].int2str(cleaned[1]["label"])) == (
        "cat/1.png",
        "fox",
    )
    assert cleaned[1]["image"].tobytes() == noise([0, 0, 1]).tobytes()


def test_images_inside_the_rows_are_cleaned_only_to_parquet(cli, workspace):
    images = [{"bytes": image_bytes(noise(i)), "path": None} for i in range(12)]
    pq.write_table(pa.table({"image": images, "label": ["a", "b"] * 6}), "photos.parquet")
    built(workspace, "photos.parquet")
    assert "clean.parquet" in cli("export", "photos", "clean.csv", "--clean", status=2).err
    cli("export", "photos", "clean.parquet", "--clean")
    assert pq.read_table("clean.parquet")["image"].to_pylist() == images


def test_a_built_in_task_exports_every_split_in_its_order(cli, standin):
    standin("mnli")
    cli("export", "mnli", "out.parquet")
    found = pd.read_parquet("out.parquet")
    files = {"train": "train", "test_matched": "validation_matched"}
    files["test_mismatched"] = "validation_mismatched"
    assert list(dict.fromkeys(found.hb_split)) == list(files)
    for split, file in files.items():
        given = pd.read_parquet(standin.mirror / "glue" / "mnli" / f"{file}.parquet")
        ours = found[found.hb_split == split]
        assert ours[given.columns].to_numpy().tolist() == given.to_numpy().tolist()
    assert found.hb_suspicion.notna().all()


def test_a_task_imported_by_the_first_release_exports_and_says_what_is_missing(cli, workspace):
    shutil.copytree(Path(__file__).parents[1] / "records" / "version_1_own_data", workspace.root)
    for name in workspace.task_names():
        task = workspace.record(name).task
        said = cli("export", name, f"{name}.parquet", "--no-suspects").err
        assert "left out" in said and f"--name {name}" in said
        splits = pq.read_table(f"{name}.parquet")["hb_split"].to_pylist()
        assert splits == ["train"] * task.train.rows + ["test"] * task.tests["test"].rows


def test_moving_rows_in_the_file_moves_their_places_and_keeps_the_task(cli, workspace, tickets):
    header = ("id", "text", "label")
    before = built(workspace, write_csv("tickets.csv", tickets, header))
    after = own_task(workspace, write_csv("tickets.csv", [["x", "new", ""], *tickets], header))
    assert after.task.revision == before.task.revision
    origins, lines = row_origins(after), {row[0]: line for line, row in enumerate(tickets, 3)}
    for row in range(len(tickets)):
        assert origins.place(row) == f"tickets.csv, line {lines[origins.own_id(row)]}"


def test_an_export_imported_again_keeps_its_columns_apart_from_the_new_ones(cli, workspace):
    built(workspace, write_csv("notes.csv", text_rows()))
    cli("export", "notes", "again.csv", "--no-suspects")
    built(workspace, "again.csv", text=["text"], label="label")
    cli("export", "again", "out.csv", "--no-suspects")
    row = read("out.csv")[0]
    assert (row["hb_file"], row["hb2_file"]) == ("notes.csv", "again.csv")


def test_mistakes_are_refused_and_nothing_is_overwritten(cli, workspace, monkeypatch):
    path = write_csv("notes.csv", text_rows())
    built(workspace, path)
    before = path.read_bytes()
    assert "--replace" in cli("export", "notes", path, status=2).err
    assert ".parquet" in cli("export", "notes", "out.xls", status=2).err
    assert "train, test" in cli("export", "notes", "out.csv", "--split", "dev", status=2).err
    assert "notes_loss, " in cli("export", "notes_hard", "out.csv", status=2).err
    monkeypatch.setattr(spreadsheets, "MOST_ROWS", 40)
    assert ".csv" in cli("export", "notes", "out.xlsx", status=2).err
    assert path.read_bytes() == before and not list(Path().glob("*out*"))
    cli("export", "notes", path, "--replace", "--clean")
    assert [list(row.values()) for row in read("notes.csv")] == text_rows()
