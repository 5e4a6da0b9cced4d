import json
from pathlib import Path

import pytest

from hard_bench import HardBenchError
from hard_bench.harness.registration import lm_eval_command
from hard_bench.records.files import replacing, write_text
from hard_bench.records.workspace import Workspace, cache_dir


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    target = tmp_path / "file"
    write_text(target, "old")
    with pytest.raises(HardBenchError, match="No space left"), replacing(target) as draft:
        draft.write_text("half")
        raise OSError(28, "No space left on device")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}


def test_a_folder_is_replaced_whole(tmp_path):
    for name in ("old", "new"):
        with replacing(tmp_path / "folder") as draft:
            write_text(draft / name, name)
    assert [path.name for path in tmp_path.rglob("*")] == ["folder", "new"]


@pytest.mark.parametrize("command", [["build", "wnli"], ["regenerate"], ["demo"]])
def test_a_folder_that_we_did_not_make_is_left_alone(cli, command):
    write_text(Path("hard-bench/README.md"), "a clone")
    assert "is not a Hard-Bench workspace" in cli(*command, status=2).err
    assert [path.read_text() for path in Path("hard-bench").iterdir()] == ["a clone"]


def test_where_the_workspace_is(workspace, monkeypatch, tmp_path):
    assert Workspace.for_command() == workspace
    assert Workspace.for_library().root.is_relative_to(cache_dir())
    with workspace.lock():
        assert Workspace.for_library() == workspace
    monkeypatch.chdir(workspace.root)
    assert Workspace.for_command() == workspace
    monkeypatch.setenv("HARD_BENCH_HOME", str(tmp_path / "variable"))
    assert Workspace.for_library().root == tmp_path / "variable"
    assert Workspace.for_command(tmp_path / "flag").root == tmp_path / "flag"


def test_a_home_that_was_set_for_one_command_is_in_the_commands_that_it_suggests(monkeypatch):
    monkeypatch.setenv("HARD_BENCH_HOME", "my work")
    assert Workspace.for_command().command("list") == "hard-bench list --home 'my work'"
    assert lm_eval_command(["boolq"]).startswith(f"HARD_BENCH_HOME='{Path.cwd()}/my work' lm_eval")


@pytest.mark.parametrize("name", ["hard-bench-workspace.json", "splits/wnli.json"])
def test_a_newer_format_is_refused_and_not_overwritten(cli, standin, workspace, name):
    standin("wnli")
    cli("build", "wnli")
    path = workspace.root / name
    newer = json.dumps({**json.loads(path.read_text()), "format_version": 2})
    path.write_text(newer)
    for command in (["list"], ["build", "wnli"]):
        assert "format version 2" in cli(*command, status=2).err
    assert path.read_text() == newer


def test_a_record_cannot_point_outside_the_workspace(cli, standin, workspace):
    standin("wnli")
    cli("build", "wnli")
    path = workspace.record_path("wnli")
    path.write_text(path.read_text().replace('"data/wnli/', '"data/../../'))
    assert "is damaged" in cli("publish", "lab/x", "--dry-run", status=2).err
