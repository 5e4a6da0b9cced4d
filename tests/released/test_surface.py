"""The names that the user docs of `bdfdff2` show are still there. `surface.json` lists them.

Add to it after a later release. Take a name away only with an upgrade step in the changelog.
These tests name no internal module, so that moving the code cannot move them.
"""

import inspect
import json
import pkgutil
import runpy
import shutil
from pathlib import Path

import datasets
import evaluate
import numpy as np
import pytest
import torch
import typer
from commands import commands
from typer.main import get_command

import hard_bench

ROOT = Path(__file__).parents[2]
RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text(encoding="utf-8"))
SCRIPTS = ["regenerate.py", *(f"dataset_scripts/{n}.py" for n in ("cifar", "glue", "imagenet"))]
BUILDERS = {"cifar": "HardBenchCifar", "glue": "HardBenchGlue", "imagenet": "HardBenchImagenet"}
GLUE = ("cola", "mnli", "mrpc", "qnli", "qqp", "rte", "sst2", "wnli")

pytestmark = pytest.mark.filterwarnings("ignore::hard_bench.HardBenchWarning")


def assert_kept(section, found):
    gone = sorted(set(RELEASED[section]) - set(found))
    assert not gone, f"Gone from {section!r}: {gone}"


def copy_stored(name):
    shutil.copytree(ROOT / "tests/records" / name, "hard-bench")


# The command line


@pytest.fixture
def every_command(monkeypatch):
    found = {" ".join(["hard-bench", *path]): each for path, each in commands().items()}
    started = []
    monkeypatch.setattr(typer.Typer, "__call__", lambda app: started.append(get_command(app)))
    for script in SCRIPTS:
        runpy.run_path(str(ROOT / script), run_name="__main__")
        found[script] = started.pop()
    return found


def spellings(command):
    """Each parameter, with every way to give it. Arguments go by their place, not their name."""
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        if each in arguments:
            names = [f"<argument {arguments.index(each) + 1}>"]
        else:
            value = "" if each.is_flag else " VALUE"
            names = [flag + value for flag in (*each.opts, *each.secondary_opts)]
        repeated = [f"{name} ..." for name in names if each.multiple or each.nargs == -1]
        # Typer has renamed `type`.
        kind = getattr(each, "type_descriptor", None) or each.type
        choices = getattr(kind, "choices", None) or ()
        chosen = [name.replace("VALUE", choice) for name in names for choice in choices]
        yield each, [*names, *repeated, *chosen]


def test_every_command_argument_and_flag_is_still_there(every_command):
    released = RELEASED["commands"] | {
        "regenerate.py": RELEASED["commands"]["hard-bench regenerate"]
    }
    for name, expected in released.items():
        found = {way for _, ways in spellings(every_command[name]) for way in ways}
        assert not set(expected) - found, name


def test_no_released_command_requires_more_than_it_did(every_command):
    required = {
        f"{name} {ways[0]}"
        for name, command in every_command.items()
        for parameter, ways in spellings(command)
        if parameter.required and name in RELEASED["commands"]
    }
    assert required <= set(RELEASED["required on the command line"])


# Python


def parameters(function):
    """Such as `shots=None` or `*, home=None`, in order."""
    return [
        {each.KEYWORD_ONLY: "*, ", each.POSITIONAL_ONLY: "/, "}.get(each.kind, "")
        + str(each.replace(annotation=each.empty))
        for each in inspect.signature(function).parameters.values()
    ]


def assert_calls_still_bind(name, function):
    released, now = RELEASED[f"parameters of {name}"], parameters(function)
    for place, old in enumerate(released):
        # A keyword may move or become positional, and a required parameter may gain a default.
        free = old.startswith("*, ")
        among = [each.removeprefix("*, ") for each in now] if free else now[place : place + 1]
        forms = {form for each in among for form in (each, each.partition("=")[0])}
        assert old.removeprefix("*, ") in forms, f"{name} no longer takes {old}"
    required = [each for each in released if "=" not in each and not each.startswith("**")]
    inspect.signature(function).bind(*required)


def test_the_public_names_are_there_and_their_calls_still_bind():
    assert_kept("hard_bench.__all__", hard_bench.__all__)
    for name in RELEASED["hard_bench.__all__"]:
        value = getattr(hard_bench, name)
        if f"parameters of {name}" in RELEASED:
            assert_calls_still_bind(name, value)
    assert issubclass(hard_bench.HardBenchError, Exception)
    assert issubclass(hard_bench.HardBenchWarning, UserWarning)


def test_the_public_functions_return_what_they_did(seeded):
    copy_stored("version_1_own_data")
    loaded = hard_bench.load("notes_loss")
    assert isinstance(loaded, datasets.DatasetDict) and set(loaded) == {"train", "test"}
    assert {"text", "label", "row"} <= set(loaded["train"].column_names)
    assert set(hard_bench.load("notes_scores")) == {"train"}
    scores = hard_bench.score(torch.nn.Linear(2, 2), [(torch.ones(2), 0), (torch.ones(2), 1)])
    assert_kept("keys of score", [key for key in scores if isinstance(scores[key], np.ndarray)])
    assert hard_bench.select([1, 2, 3], [0, 1, 0], 1) == [2, 1]
    table = hard_bench.experiment("notes", lambda train: lambda test: [0] * len(test), seeds=2)
    assert {"loss", "random"} <= {row["split"] for row in table.to_dict()["splits"]}
    assert "accuracy" in table.to_pandas() and "tabular" in table.to_latex()


def test_the_evaluate_modules_load_and_return_their_keys():
    found = []
    for name in dict.fromkeys(line.split()[0] for line in RELEASED["evaluate modules"]):
        module = evaluate.load(hard_bench.metric_path(name))
        inputs = {"references": [0, 1, 1], "predictions": [0, 1, 0]}
        if name == "calibration_error":
            inputs["predictions"] = [[0.9, 0.1], [0.2, 0.8], [0.6, 0.4]]
        if name == "hardness_gap":
            inputs["random_predictions"] = [0, 1, 1]
        found += [f"{name} {key}" for key in module.compute(**inputs)]
    assert_kept("evaluate modules", found)


@pytest.mark.parametrize(
    ("family", "config"),
    [("cifar", "cifar10_loss"), ("glue", "sst2_loss"), ("imagenet", "imagenet_loss")],
)
def test_the_dataset_builders_take_a_config(family, config):
    builder = runpy.run_path(str(ROOT / f"dataset_scripts/{family}.py"))[BUILDERS[family]]
    assert issubclass(builder, datasets.DatasetBuilder)
    assert config in [each.name for each in builder.BUILDER_CONFIGS]
    inspect.signature(builder).bind(config)


# The harness


def test_the_harness_has_every_task_and_group():
    from lm_eval.tasks import TaskManager

    manager = TaskManager(include_path=str(ROOT / "tasks"), include_defaults=False)
    forward = ("", "_gradnorm", "_random", "_easiest")
    expected = {
        f"hardbench_{task}{form}"
        for task in (*GLUE, "mnli_mismatched", "cifar10", "cifar100")
        for form in forward
    }
    expected |= {f"hardbench_{task}_{form}" for task in GLUE for form in ("hardtest", "randomtest")}
    assert not expected - set(manager.all_subtasks)
    assert_kept("harness groups", manager.all_groups)


def test_what_users_task_files_name_is_still_there():
    for path in RELEASED["!function paths"]:
        assert callable(pkgutil.resolve_name(path)), path
    # `register` wrote these paths into users' files, and they lead on to the functions.
    assert all((ROOT / "tasks" / name).is_file() for name in ("_common_yaml", "_source_yaml"))


# JSON


def key_paths(value, path=""):
    """`{"a": [{"b": 1}]}` gives `.a` and `.a[].b`."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from key_paths(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from key_paths(inner, f"{path}[]")


def test_the_catalog_has_every_task(cli):
    assert_kept("tasks", [each["task"] for each in json.loads(cli("list", "--json").out)])


def test_the_report_keeps_its_fields(cli):
    copy_stored("version_2")
    report = json.loads(cli("report", "notes", "--json").out)
    assert_kept("report --json", key_paths(report))
    assert report == json.loads(Path("hard-bench/report.json").read_bytes())


def test_a_profile_keeps_its_fields(cli):
    copy_stored("version_1_rounds")
    (profile,) = json.loads(cli("report", "--json").out)["profiles"]
    assert_kept("profile --json", key_paths(profile))


def test_the_figures_of_written_examples_keep_their_fields(cli):
    copy_stored("version_1_rounds")
    status = json.loads(cli("review", "notes_loss", "--status", "--json").out)
    assert_kept("review --json", key_paths(status))
