import configparser
import json
import shlex
import sys

from launching import ROOT, needs_datasets_5, run
from PIL import Image
from simulated_runs import answers, make_run


def test_the_demo_shows_that_hard_digits_teach_less(cli, workspace):
    suggested = cli("report", "--home", workspace.root, status=2).err.partition(": hard-bench ")[2]
    with workspace.lock():
        make_run("random", answers([True]), task="sst2").write(workspace.runs_dir)
    demo = cli(*shlex.split(suggested), "--json")
    random, gradnorm, loss = json.loads(demo.out)["splits"]
    assert len(loss["accuracies"]) == 5
    assert random["accuracy"] > 0.8
    # Far enough from 0 that another processor's rounding cannot change the verdict.
    assert loss["gap"]["low"] > 0.02 and gradnorm["gap"]["low"] > 0.02
    with Image.open(workspace.root / "demo.png") as picture:
        assert picture.format == "PNG"
    (task,) = json.loads((workspace.root / "report.json").read_text())["tasks"]
    (result,) = task["results"]
    assert result["curve"][0]["selections"]["loss"]["gap"] == loss["gap"]
    assert result["parts"]["robustness"]["status"] == "measured"
    page = (workspace.root / "report.html").read_text("utf-8")
    assert "<h1>Training on hard examples cost ffn up to" in page
    next_step = shlex.split(demo.err.splitlines()[-1].partition(": hard-bench ")[2])
    assert "gradnorm" in cli(*next_step, "--seeds", 1, "--epochs", 1).out


def test_list_shows_every_task_and_makes_no_folder(cli, workspace):
    assert "9,815 + 9,832" in cli("list").out
    entries = json.loads(cli("list", "--json").out)
    assert len(entries) == 12 and all(entry["licence"] and entry["citation"] for entry in entries)
    assert not workspace.root.exists()


def modules_loaded_by(code):
    script = f"import sys\ntry:\n {code}\nfinally:\n print(*sys.modules, file=sys.stderr)"
    return set(run(sys.executable, "-c", script).stderr.split())


def test_importing_loads_no_library_and_help_only_typer():
    def libraries(code):
        return {name.partition(".")[0] for name in modules_loaded_by(code)} - {
            *sys.stdlib_module_names
        }

    assert libraries("import hard_bench") - libraries("pass") == {"hard_bench"}
    asking = "from hard_bench.cli import main; sys.argv[1:] = ['--help']; main()"
    assert libraries(asking) - libraries("import typer") == {"hard_bench"}


@needs_datasets_5
def test_loading_a_split_needs_no_torch():
    loaded = modules_loaded_by("import hard_bench.splits.load")
    assert not {"torch", "transformers", "sklearn"} & loaded


def test_every_package_is_listed_for_the_wheel():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    folders = (path.parent.relative_to(ROOT) for path in (ROOT / "hard_bench").rglob("__init__.py"))
    assert {".".join(folder.parts) for folder in folders} <= set(
        setup["options"]["packages"].split()
    )
