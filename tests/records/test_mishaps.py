"""A workspace survives lost files, kills, git, a full disk and being read-only."""

import gc
import json
import os
import resource
import shutil
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pandas as pd
import pytest
from commands import commands
from own_datasets import text_rows, write_csv
from reviewing import give, held, own_task, store_of

from hard_bench import HardBenchWarning
from hard_bench.cli import _COMMANDS
from hard_bench.records import files
from hard_bench.records.workspace import MARKER

KILLED_WRITER = """
import os, sys
from pathlib import Path
from hard_bench.records.files import replacing
with replacing(Path(sys.argv[1])) as one, replacing(Path(sys.argv[2])) as other:
    one.write_text("half")
    other.write_text("half")
    os._exit(9)
"""


@pytest.fixture
def reviewed(workspace):
    """A task with two verdicts, which its splits have caught up with."""
    store = store_of(workspace, own_task(workspace, write_csv("notes.csv", text_rows())), 3)
    give(store, "ann", 0, "wrong", 1 - int(store.labels[0]))
    give(store, "bob", 1, "correct")
    store.refresh()
    return store


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("lose", "command"),
    [
        (lambda log: log.write_text(""), ("build", "notes")),
        (Path.unlink, ("review", "notes_loss", "--status")),
    ],
)
def test_a_lost_log_comes_back_from_the_splits_copy(cli, workspace, reviewed, lose, command):
    before, splits = held(reviewed), workspace.record("notes").splits
    lose(workspace.verdicts_path("notes"))
    assert "hard-bench build notes" in cli("verify", status=1).out
    cleaned = json.loads(cli("export", "notes", "clean.csv", "--clean", "--json").out)
    assert cleaned["cleaning"]["corrected"] == 1
    assert "2 verdicts" in cli(*command).err
    assert (held(reviewed), workspace.record("notes").splits) == (before, splits)
    cli("verify")


def test_a_sheet_imported_after_the_log_is_lost_adds_to_the_old_verdicts(cli, workspace, reviewed):
    before = held(reviewed)
    cli("review", "notes_loss", "--order", "random", "--reviewer", "cy", "--export", "sheet.csv")
    sheet = pd.read_csv("sheet.csv", dtype=str)
    sheet[:1].assign(verdict="correct").to_csv("sheet.csv", index=False)
    workspace.verdicts_path("notes").unlink()
    cli("review", "notes_loss", "--import", "sheet.csv")
    assert held(reviewed) == before | {("cy", int(sheet.row[0])): ("correct", None)}


def test_verdicts_cut_from_the_log_are_set_aside_and_stay_out(cli, workspace, reviewed):
    log = workspace.verdicts_path("notes")
    first, second = log.read_text().splitlines(keepends=True)
    log.write_text(first)
    said = cli("build", "notes").err
    (aside,) = set(log.parent.iterdir()) - {log}
    assert aside.name in said and (log.read_text(), aside.read_text()) == (first, second)
    assert "Warning" not in cli("build", "notes").err


def test_a_damaged_marker_can_be_mended_as_advised_or_deleted(cli, workspace, reviewed):
    marker = workspace.root / MARKER
    marker.write_text("{oops")
    marker.write_text(cli("verify", status=2).err.rpartition("with: ")[2])
    cli("verify")
    marker.unlink()
    cli("verify")
    cli("build", "notes")
    assert marker.is_file()


def test_a_folder_with_only_a_copied_record_is_not_taken_over(cli, workspace, reviewed):
    shutil.copytree(workspace.root / "splits", "mine/splits")
    said = cli("regenerate", "notes.csv", "--home", "mine", status=2).err
    assert MARKER in said and os.listdir("mine") == ["splits"]  # noqa: PTH208


def test_what_a_killed_writer_left_goes_and_a_live_draft_stays(cli, workspace, reviewed):
    targets = [workspace.runs_dir / "never-again", Path("out.csv")]
    subprocess.run([sys.executable, "-c", KILLED_WRITER, *targets], check=False)
    assert len(list(Path().rglob("*.partial"))) == 2
    with files.replacing(workspace.runs_dir / "busy") as draft:
        draft.write_text("half")
        cli("build", "notes")
        cli("export", "notes", "out.csv", "--clean")
        assert list(Path.cwd().rglob("*.partial")) == [draft]


def test_a_draft_from_another_machine_goes_only_after_a_day(workspace, monkeypatch):
    with workspace.lock():
        draft = workspace.root / ".report.html.abcdef-999999999-0123abcd.partial"
        draft.write_text("half")
    now = time.time()
    for hours, stays in [(23, True), (25, False)]:
        monkeypatch.setattr(files.time, "time", lambda hours=hours: now + hours * 3600)
        with workspace.lock():
            assert draft.exists() == stays


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("has_attributes", [True, False])
def test_a_clone_made_with_autocrlf_verifies(cli, workspace, reviewed, has_attributes):
    if not has_attributes:
        (workspace.root / ".gitattributes").unlink()
    settings = ["core.autocrlf=true", "user.name=a", "user.email=a@example.com"]
    git = ["git", "-C", workspace.root, *(word for each in settings for word in ("-c", each))]
    for words in ("init", "add .", "commit -m all", "clone . ../clone"):
        subprocess.run([*git, *words.split()], check=True, capture_output=True)
    assert (b"\r\n" in Path("clone/verdicts/notes.jsonl").read_bytes()) != has_attributes
    cli("verify", "--home", "clone")


@pytest.mark.parametrize(
    "command",
    [
        ("export", "notes", "out.xlsx"),
        ("export", "notes", "out.csv", "--clean"),
        ("review", "notes_loss", "--status"),
        ("review", "notes", "--export", "sheet.csv"),
        ("report",),
        ("verify",),
        ("list",),
    ],
)
def test_json_and_exports_leave_a_read_only_workspace_as_it_is(
    cli, workspace, reviewed, monkeypatch, command
):
    # Permissions do not bind root, so the test says that it is closed, and checks for any change.
    access = os.access

    def closed(path, mode, **more):
        inside = Path(path).absolute().is_relative_to(workspace.root)
        return access(path, mode, **more) and not (inside and mode & os.W_OK)

    monkeypatch.setattr(os, "access", closed)
    shutil.rmtree(workspace.root / ".locks")
    before = contents(workspace.root)
    assert json.loads(cli(*command, "--json").out)
    assert contents(workspace.root) == before and not (workspace.root / ".locks").exists()


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("room", [500, 5000])
@pytest.mark.parametrize(
    "command",
    [
        ("review", "notes_loss", "--order", "random", "--export", "out.xlsx"),
        ("export", "notes", "--no-suspects", "out.xlsx"),
    ],
)
def test_a_workbook_on_a_full_disk_gives_one_error(cli, reviewed, command, room):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        said = cli(*command, status=2).err
        gc.collect()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert "free space" in said and not list(Path().glob("*out*"))


def test_every_number_on_the_command_line_has_a_limit(cli):
    checked = 0
    for path, command in commands().items():
        for option in command.params:
            if option.metavar == "N" and not option.multiple:
                said = cli(*path, option.opts[0], 10**20, status=2).err
                assert f"Invalid value for '{option.opts[0]}'" in said
                checked += 1
    assert checked > 20


def test_the_largest_k_takes_every_row(cli, workspace, reviewed):
    cli("build", "notes", "--k", 10**12)
    assert len(workspace.record("notes").splits["loss"].rows) == len(reviewed.labels)
    cli("verify")


def test_a_warning_prints_once(cli, monkeypatch):
    def noisy():
        for text in ("one", "two", "one"):
            with warnings.catch_warnings(action="always"):
                warnings.warn(text, HardBenchWarning, stacklevel=1)

    monkeypatch.setitem(_COMMANDS, "demo", noisy)
    assert cli("demo").err.splitlines() == ["Warning: one", "Warning: two"]
