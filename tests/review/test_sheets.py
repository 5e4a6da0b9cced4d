import csv
import io
import json
import random
import shutil
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from PIL import Image
from reviewing import give, held, log_of, store_of, text_task

import hard_bench
from hard_bench import HardBenchError
from hard_bench.catalog import TASKS
from hard_bench.records.verdicts import Verdict
from hard_bench.records.workspace import Workspace
from hard_bench.review.sheets import export_sheet, import_sheet
from hard_bench.sources import open_source

FORMULAS = ["=1+1", "+SUM(A1)", "-2+3", "@A1", "\t=A1", " =A1"]
TEXTS = [*FORMULAS, 'a "b",\nc; café', "bell\x07", "#N/A", *(f"text {row}" for row in range(9))]
NAMES = ("-1", "=0", "NA")
GIVEN_AT = datetime(2026, 1, 2, 3, 4, 5, 678901, UTC)


@pytest.fixture
def store(workspace, standin, monkeypatch):
    return store_of(workspace, text_task(standin, monkeypatch, TEXTS, [0, 1, 2] * 6, NAMES), k=3)


def exported(store, name="sheet.csv", reviewer="first", order="random"):
    export_sheet(store, Path(name), order, reviewer)
    return Path(name)


def lines_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def fill(path, edits, encoding="utf-8", **dialect):
    """`edits` gives, by row, a verdict or several cells."""
    edits = {row: {"verdict": e} if isinstance(e, str) else e for row, e in edits.items()}
    if path.suffix == ".xlsx":
        book = openpyxl.load_workbook(path)
        header, *lines = book.active.rows
        for cells in lines:
            for name, cell in zip(header, cells, strict=True):
                if name.value in edits.get(cells[0].value, {}):
                    cell.value, cell.data_type = edits[cells[0].value][name.value], "s"
        book.save(path)
        return path
    lines = [line | edits.get(int(line["row"]), {}) for line in lines_of(path)]
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, lines[0], **dialect)
        writer.writeheader()
        writer.writerows(lines)
    return path


def test_a_formula_stays_text_in_a_csv(store):
    give(store, "=name", 0, "wrong", 1)
    lines = {int(line["row"]): line for line in lines_of(exported(store, reviewer=None))}
    assert [lines[row]["sentence"] for row in range(6)] == [f"'{text}" for text in FORMULAS]
    assert lines[6]["sentence"] == TEXTS[6]
    cells = [cell for line in lines.values() for cell in line.values()]
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def test_a_formula_stays_text_in_a_workbook(store):
    give(store, "=name", 0, "wrong", 1)
    path = exported(store, "sheet.xlsx", reviewer=None)
    cells = {line[0].value: line[1] for line in openpyxl.load_workbook(path).active.rows}
    assert [cells[row].value for row in range(7)] == TEXTS[:7]
    assert {cell.data_type for cell in cells.values()} == {"s"}
    with zipfile.ZipFile(path) as archive:
        assert b"<f>" not in archive.read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize("name", ["sheet.csv", "sheet.xlsx"])
def test_a_filled_sheet_comes_back_and_a_second_import_changes_nothing(store, cli, name):
    cli("review", "sst2_loss", "--export", name)
    edits = {0: " Correct", 1: {"verdict": "w", "right_label": "na"}, 2: {"right_label": "=0"}}
    fill(Path(name), edits | {3: "AMBIGUOUS"})
    command = ("review", "sst2_loss", "--import", name, "--reviewer", "first", "--json")
    assert json.loads(cli(*command).out)["imported"]["added"] == 4
    assert held(store) == {
        ("first", 0): ("correct", None),
        ("first", 1): ("wrong", "NA"),
        ("first", 2): ("wrong", "=0"),
        ("first", 3): ("ambiguous", None),
    }
    assert set(hard_bench.load("sst2_loss_reviewed")["train"]["row"]) == set(range(12)) - {1, 2, 3}
    log = log_of(store)
    counts = {"added": 0, "unchanged": 4, "empty": 5, "superseded": []}
    assert json.loads(cli(*command).out)["imported"] == counts
    assert log_of(store) == log


@pytest.mark.parametrize("name", ["sheet.csv", "sheet.xlsx"])
def test_verdicts_move_whole_to_a_workspace_with_its_rows_in_another_order(
    store, standin, monkeypatch, name
):
    give(store, "=name", 1, "wrong", 0)
    give(store, "'t Name", 1, "ambiguous")
    path = exported(store, name, reviewer=None)
    assert import_sheet(store, path).added == 0
    turned = text_task(standin, monkeypatch, TEXTS[::-1], [2, 1, 0] * 6, NAMES)
    other = store_of(Workspace(Path("other").absolute()), turned, k=3)
    import_sheet(other, path)
    assert log_of(other) == [each.model_copy(update={"row": 16}) for each in log_of(store)]


@pytest.mark.parametrize(
    "saved_as",
    [{"delimiter": ";", "encoding": "cp1252"}, {"delimiter": "\t", "encoding": "utf-16"}],
)
def test_a_sheet_as_a_spreadsheet_saves_it(store, saved_as):
    import_sheet(store, fill(exported(store, reviewer="café"), {6: "wrong"}, **saved_as))
    assert held(store) == {("café", 6): ("wrong", None)}


def test_an_old_sheet_does_not_undo_newer_verdicts(store):
    give(store, "first", 0, "correct")
    path = fill(exported(store), {1: "correct", 2: "correct"})
    give(store, "first", 0, "wrong")
    give(store, "first", 1, "wrong")
    assert len(import_sheet(store, path).superseded) == 2
    give(store, "first", 2, "undone")
    assert len(import_sheet(store, path).superseded) == 3
    assert held(store) == {("first", 0): ("wrong", None), ("first", 1): ("wrong", None)}


def test_a_sheet_can_be_corrected_and_a_new_one_can_change_anything(store):
    path = exported(store)
    for verdict in ("correct", "wrong", "correct", "wrong"):
        assert import_sheet(store, fill(path, {0: verdict})).added == 1
        assert import_sheet(store, path).added == 0
        assert held(store) == {("first", 0): (verdict, None)}
    for number, verdict in enumerate(["correct", "wrong", "correct", "undone"]):
        assert import_sheet(store, fill(exported(store, f"{number}.csv"), {0: verdict})).added == 1
    assert held(store) == {}


def test_an_exported_verdict_can_be_changed_and_changed_back(store):
    give(store, "first", 0, "correct")
    path = exported(store)
    for verdict in ("wrong", "correct", "wrong", "correct"):
        assert import_sheet(store, fill(path, {0: verdict})).added == 1
        assert import_sheet(store, path).added == 0
        assert held(store) == {("first", 0): (verdict, None)}


@pytest.mark.parametrize("flag", [None, "second"])
def test_a_colleagues_copy_of_a_sheet_does_not_take_an_edit_back(store, flag):
    give(store, "first", 0, "correct")
    path = exported(store, reviewer=None)
    copy = Path(shutil.copy(path, "copy.csv"))
    import_sheet(store, fill(path, {0: "wrong"}))
    import_sheet(store, fill(copy, {1: {"verdict": "correct", "reviewer": "second"}}), flag)
    assert held(store) == {("first", 0): ("wrong", None), ("second", 1): ("correct", None)}


def dates_in(zone, unit="us"):
    return lambda times: times.dt.tz_convert(zone).dt.tz_localize(None).dt.round(unit)


@pytest.mark.parametrize(
    ("convert", "dropped"),
    [
        (dates_in("UTC"), []),
        # The release wrote no `sheet_id`.
        (dates_in("UTC"), ["sheet_id"]),
        (dates_in("Asia/Tokyo"), []),
        (dates_in("America/Lima", "min"), []),
        (lambda times: times.dt.strftime("%m/%d/%Y %H:%M"), []),
    ],
)
def test_one_edit_of_a_sheet_whose_times_became_dates_adds_one_verdict(store, convert, dropped):
    import pandas as pd

    for row in range(5):
        give(store, "first", row, "correct")
    path = fill(exported(store), dict.fromkeys(range(5, 9), "correct"))
    assert import_sheet(store, path).added == 4
    table = pd.read_csv(path, keep_default_na=False).drop(columns=["sentence", *dropped])
    for column in ("time", "exported"):
        table[column] = convert(pd.to_datetime(table[column], utc=True, format="ISO8601"))
    for row, verdict in [(0, "wrong"), (8, "wrong"), (0, "correct"), (8, "correct")]:
        table.loc[table["row"] == row, "verdict"] = verdict
        table.to_excel("saved.xlsx", index=False)
        result = import_sheet(store, Path("saved.xlsx"))
        assert (result.added, result.superseded) == (1, [])
        assert held(store)["first", row] == (verdict, None)
    give(store, "first", 8, "ambiguous")
    assert import_sheet(store, Path("saved.xlsx")).added == 0


def test_sheets_that_libreoffice_saved_give_their_latest_word_once(store):
    """Two saves by LibreOffice Calc 7.4 of one export, whose times were made date cells."""
    saved = Path(__file__).with_name("libreoffice")
    facts = {"reviewer": "café", "kind": "person", "verdict": "correct", "time": GIVEN_AT}
    with store.verdicts_log.adding() as added:
        added += [Verdict(row=row, content=store.content(row), **facts) for row in (0, 1)]
    others = {("café", 0): ("correct", None), ("café", 1): ("correct", None)}
    others["café", 3] = ("wrong", "=0")
    for name, new, word in [
        ("correct.xlsx", 2, "correct"),
        ("wrong.csv", 1, "wrong"),
        ("correct.xlsx", 1, "correct"),
    ]:
        for count in (new, 0):
            result = import_sheet(store, saved / name)
            assert (result.added, result.superseded) == (count, [])
        assert held(store) == others | {("café", 2): (word, None)}


@pytest.mark.parametrize("seed", range(3))
def test_no_sheet_that_was_imported_ever_changes_anything_again(store, seed):
    rng, sheets = random.Random(seed), []
    words = ["correct", "wrong", "ambiguous", "undone"]
    for number in range(6):
        give(store, "first", rng.randrange(3), rng.choice(words))
        edits = {row: rng.choice(words) for row in rng.sample(range(3), 2)}
        sheets.append(fill(exported(store, f"{number}.csv"), edits))
    rng.shuffle(sheets)
    for count, path in enumerate(sheets, start=1):
        import_sheet(store, path)
        assert [import_sheet(store, again).added for again in sheets[:count]] == [0] * count


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"key": "k" + "0" * 32}, "no row with the key"),
        ({"key": ""}, "no row with the key"),
        ({"verdict": "fine"}, "'fine' is no verdict"),
        ({"verdict": "u"}, "'u' is no verdict"),
        ({"right_label": "7"}, "none of the task's labels"),
        ({"right_label": "=0"}, "does not fit"),
        ({"verdict": "correct", "right_label": "NA"}, "does not fit"),
        ({"verdict": "", "label": "NA"}, "under right_label"),
        ({"reviewer": ""}, "--reviewer"),
        ({"kind": "robot"}, "person or model"),
        ({"exported": "yesterday", "sheet_id": ""}, "not a time"),
    ],
)
def test_one_faulty_line_is_named_and_nothing_is_imported(store, cells, message):
    path = fill(
        exported(store), dict.fromkeys(range(9), "correct") | {4: {"verdict": "w", **cells}}
    )
    with pytest.raises(HardBenchError, match=rf"1 line of .*\n  line \d+ \(row 4\): .*{message}"):
        import_sheet(store, path)
    assert log_of(store) == []


def test_a_row_that_was_edited_since_the_export_is_refused(store, standin, monkeypatch):
    path = fill(exported(store), {0: "correct", 1: "correct"})
    edited = text_task(standin, monkeypatch, ["new", *TEXTS[1:]], [0, 1, 2] * 6, NAMES)
    with pytest.raises(HardBenchError, match=r"\(row 0\).*changed since the export"):
        import_sheet(store_of(store.workspace, edited, k=3), path)


def test_an_imported_verdict_on_a_row_that_was_then_edited_stops_no_import(
    store, standin, monkeypatch
):
    path = fill(exported(store), {0: "wrong"})
    import_sheet(store, path)
    edited = text_task(standin, monkeypatch, ["new", *TEXTS[1:]], [0, 1, 2] * 6, NAMES)
    result = import_sheet(store_of(store.workspace, edited, k=3), fill(path, {1: "correct"}))
    assert (result.added, result.unchanged) == (1, 1)


def test_names_that_are_saved_as_numbers_come_back_as_they_were(workspace, standin, monkeypatch):
    import pandas as pd

    store = store_of(
        workspace, text_task(standin, monkeypatch, TEXTS, [0, 1] * 9, ("1", "02")), k=3
    )
    give(store, "07", 0, "wrong", 1)
    table = pd.read_csv(exported(store, reviewer=None))
    table.loc[table["row"].isin([1, 2]), ["right_label", "reviewer"]] = 1, 7
    table.to_csv("saved.csv")
    assert "wrong,2.0,7.0" in Path("saved.csv").read_text()
    assert import_sheet(store, Path("saved.csv")).added == 2
    assert held(store) == {
        ("07", 0): ("wrong", "02"),
        ("07", 1): ("wrong", "1"),
        ("07", 2): ("correct", None),
    }


def test_a_sheet_gives_wordnet_ids_their_names(workspace, standin, monkeypatch):
    names = ("n01440764", "n01443537")
    store = store_of(workspace, text_task(standin, monkeypatch, TEXTS, [0, 1] * 9, names), k=1)
    titles = {int(line["row"]): line["label"] for line in lines_of(exported(store))}
    assert titles[0].startswith("tench")
    edits = {0: {"right_label": titles[1]}, 1: {"right_label": names[0]}}
    import_sheet(store, fill(Path("sheet.csv"), edits))
    assert held(store) == {("first", 0): ("wrong", names[1]), ("first", 1): ("wrong", names[0])}


@pytest.mark.parametrize("reviewer", ["some-llm", None])
def test_a_model_s_sheet_has_the_people_s_rows_too_and_none_of_their_verdicts(store, reviewer):
    give(store, "first", 0, "correct")
    export_sheet(store, Path("sheet.csv"), "random", reviewer, "model")
    lines = lines_of(Path("sheet.csv"))
    assert sorted((int(each["row"]), each["verdict"]) for each in lines) == list(
        enumerate([""] * 9)
    )


def test_two_lines_that_contradict_each_other_are_refused(store):
    Path("own.csv").write_text(f"key,verdict\n{store.content(0)},c\n{store.content(0)},w\n")
    with pytest.raises(HardBenchError, match="line 3: first says otherwise on line 2"):
        import_sheet(store, Path("own.csv"), "first")


def test_a_models_verdicts_are_recorded_as_a_models(store, cli):
    path = fill(exported(store, reviewer=None), {0: "wrong"})
    cli("review", "sst2_loss", "--import", path, "--reviewer", "some-llm", "--as-model")
    import_sheet(store, fill(path, {1: "correct"}), "some-llm")
    assert [each.kind for each in log_of(store)] == ["model", "model"]
    assert {0, 1} <= set(store.snapshot().state.queue)


def test_new_verdicts_do_not_go_under_another_name_or_kind(store):
    give(store, "first", 0, "correct")
    path = fill(exported(store), {0: "wrong"})
    with pytest.raises(HardBenchError, match="first's, not second's"):
        import_sheet(store, path, "second")
    with pytest.raises(HardBenchError, match="a person's"):
        import_sheet(store, path, kind="model")


def test_a_sheet_for_a_second_opinion_hides_the_first(store):
    give(store, "first", 0, "wrong")
    for reviewer in ("second", None):
        (line,) = lines_of(exported(store, f"{reviewer}.csv", reviewer, "second"))
        assert (line["row"], line["verdict"], line["reviewer"]) == ("0", "", reviewer or "")


def test_an_export_overwrites_nothing(store):
    content = exported(store).read_bytes()
    with pytest.raises(HardBenchError, match="exists"):
        exported(store)
    assert Path("sheet.csv").read_bytes() == content


def test_a_file_that_appears_during_an_export_stays(store, monkeypatch):
    def queue(*_):
        Path("sheet.csv").write_text("theirs")
        return [0]

    monkeypatch.setattr(store, "queue", queue)
    with pytest.raises(HardBenchError, match=r"sheet\.csv"):
        exported(store)
    assert Path("sheet.csv").read_text() == "theirs"


def test_each_line_has_its_own_image(workspace):
    store = store_of(workspace, open_source(TASKS["digits"]), k=1)
    shown = [(int(line["row"]), line["image"]) for line in lines_of(exported(store))]
    sheet = openpyxl.load_workbook(exported(store, "sheet.xlsx")).active
    for picture in sheet._images:
        shown.append(
            (sheet.cell(picture.anchor._from.row + 1, 1).value, io.BytesIO(picture._data()))
        )
    assert len(shown) == 20
    for row, file in shown:
        assert np.array_equal(Image.open(file), store.source.train[row]["image"].convert("RGB"))
    assert import_sheet(store, fill(Path("sheet.xlsx"), {shown[0][0]: "wrong"})).added == 1
