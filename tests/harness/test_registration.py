import shlex
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lm_eval.tasks import TaskManager
from standins import standin_task

from hard_bench import HardBenchError, HardBenchWarning
from hard_bench.harness import registration
from hard_bench.records.workspace import Workspace
from hard_bench.sources import open_source
from hard_bench.splits.editions import edition_scores
from hard_bench.splits.store import write_splits

MARKUP = "{{ 7 * 7 }} {% if %} {0} #x: 'y'"


@pytest.fixture
def harness(tmp_path, monkeypatch):
    """The folder that a harness scans, with one task that is not ours."""
    folder = tmp_path / "lm_eval" / "tasks"
    (folder / "other").mkdir(parents=True)
    (folder / "other" / "other.yaml").write_text("task: other")
    monkeypatch.setattr(registration, "harness_dir", lambda: folder)
    return folder


@pytest.fixture
def own_task(tmp_path, monkeypatch):
    """Builds a task that is not in the catalog, with template syntax in its text and labels."""

    def build(name, home, text=MARKUP):
        mirror = tmp_path / "mirror"
        monkeypatch.setenv("HARD_BENCH_DATA", str(mirror))
        task = standin_task("sst2", mirror)
        for path in mirror.glob("glue/sst2/*.parquet"):
            table = pq.read_table(path)
            texts = pa.array([f"{row} {text}" for row in table["sentence"].to_pylist()])
            pq.write_table(table.set_column(0, "sentence", texts), path)
        workspace, source = Workspace(Path(home).absolute()), open_source(task)
        record = write_splits(workspace, source, edition_scores(workspace, source, "paper"))
        changes = {"name": name, "family": "own", "labels": ("no", "{{ good }}")}
        record = record.model_copy(update={"task": task.model_copy(update=changes)})
        record.write(workspace.record_path(name))

    return build


def files(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def names(folder):
    return set(TaskManager(include_path=folder, include_defaults=False).all_tasks)


def test_the_default_folder_is_in_the_one_that_the_harness_scans():
    import lm_eval.tasks

    assert registration.default_dir().parent == Path(lm_eval.tasks.__file__).parent


def test_register_then_remove_leaves_the_harness_as_it_was(harness, cli):
    before = files(harness)
    cli("register")
    cli("register")
    assert names(harness) == names(registration.shipped_dir()) | {"other"}
    assert not Path("hard-bench").exists()
    cli("register", "--remove")
    cli("register", "--remove")
    assert files(harness) == before


def test_a_wheels_files_are_neither_repeated_nor_touched(harness, cli):
    cli("register")
    shutil.copytree(registration.shipped_dir(), harness / "hardbench")
    wheel = files(harness / "hardbench")
    cli("register")
    assert not registration.default_dir().exists()
    cli("register", "--remove")
    assert files(harness / "hardbench") == wheel


@pytest.mark.parametrize("registered", [True, False])
def test_another_folder_gives_the_harness_each_task_once(
    harness, cli, own_task, caplog, registered
):
    cli("register", "--to", "mine")
    if registered:
        cli("register")
    own_task("notes", "hard-bench")
    cli("register", "--to", "mine")
    found = names([harness, Path("mine")])
    assert found >= {"hardbench_notes", *names(registration.shipped_dir())}
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_a_users_file_is_neither_replaced_nor_removed(harness, cli, tmp_path):
    folder = tmp_path / "mine"
    folder.mkdir()
    (folder / "hardbench_sst2.yaml").write_text("task: mine")
    before = files(folder)
    with pytest.raises(HardBenchError, match="left alone"):
        cli("register", "--to", folder)
    cli("register", "--to", folder, "--remove")
    assert files(folder) == before


def test_the_folder_of_the_shipped_tasks_can_be_named_too(harness, cli, own_task, monkeypatch):
    shipped = shutil.copytree(registration.shipped_dir(), Path("tasks").resolve())
    monkeypatch.setattr(registration, "shipped_dir", lambda: shipped)
    own_task("notes", "hard-bench")
    before = files(shipped)
    for _ in range(2):
        cli("register", "--to", "tasks")
    manager = TaskManager(include_path="tasks/registered", include_defaults=False)
    assert {"hardbench_notes", "hardbench_sst2"} <= set(manager.all_tasks)
    cli("register", "--to", "tasks", "--remove")
    (shipped / "registered").rmdir()
    assert files(shipped) == before


def test_an_own_task_runs_from_any_folder_and_its_text_stays_text(harness, cli, own_task, evaluate):
    home = "my: {work} #1"
    own_task("notes", home)
    cli("register", "--home", home)
    suffixes = ("", "_gradnorm", "_random", "_hardtest", "_randomtest")
    results = evaluate(*(f"hardbench_notes{s}" for s in suffixes), folder=harness, limit=2)
    assert len(results["samples"]) == 5
    for task, samples in results["samples"].items():
        (prompt, first), (_, second) = samples[0]["arguments"]
        shots = results["n-shot"][task]
        assert (first, second) == (" no", " {{ good }}")
        assert prompt.count(MARKUP) == shots + 1 > 1
        assert prompt.count("label: {{ good }}\n") == shots / 2


def test_template_syntax_in_a_shipped_tasks_text_stays_text(own_task, evaluate, monkeypatch):
    own_task("notes", "home")
    monkeypatch.setenv("HARD_BENCH_HOME", "home")
    (sample,) = evaluate("hardbench_sst2", limit=1)["samples"]["hardbench_sst2"]
    assert sample["arguments"][0][0].count(MARKUP) == 17


def test_long_texts_get_fewer_shots(harness, cli, own_task, evaluate):
    own_task("essays", "home", text="word " * 100)
    cli("register", "--home", "home")
    results = evaluate("hardbench_essays", folder=harness, limit=1)
    assert results["n-shot"]["hardbench_essays"] == 4


def test_other_workspaces_tasks_stay_until_they_are_gone(harness, cli, own_task):
    for name in ("first", "second"):
        own_task(name, name)
        cli("register", "--home", name)
    assert {"hardbench_first", "hardbench_second"} <= names(harness)
    shutil.rmtree("first")
    cli("register", "--home", "second")
    assert "hardbench_first" not in names(harness)


def test_an_own_task_cannot_take_a_shipped_name(harness, cli, own_task):
    own_task("random", "hard-bench")
    with pytest.warns(HardBenchWarning, match="hardbench_random names another task"):
        cli("register")
    assert names(harness) == names(registration.shipped_dir()) | {"other"}


@pytest.mark.parametrize("tasks", [["hardbench_sst2"], ["hardbench_mine", "hardbench_sst2"]])
def test_a_suggested_line_finds_its_tasks_and_workspace(harness, own_task, command, tasks):
    own_task("mine", "my work")
    workspace = Workspace(Path("my work").absolute())
    *first, line = registration.lm_eval_command(tasks, workspace=workspace).split(" && ")
    for step in first:
        command(*shlex.split(step)[1:])
    home, *words, folder = shlex.split(line)
    assert home == f"HARD_BENCH_HOME={workspace.root}"
    assert words == ["lm_eval", "--tasks", ",".join(tasks), "--include_path"]
    assert set(tasks) <= names(folder)
    command("register", "--home", "my work")
    assert "--include_path" not in registration.lm_eval_command(tasks, workspace=workspace)
