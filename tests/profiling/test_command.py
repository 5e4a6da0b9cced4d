"""`hard-bench profile`: other tasks, resuming, and mistakes."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from launching import python_path
from planted import GENERATING, colours, metric, write_task
from safetensors.torch import load_file, save_file
from tiny_models import text_model

from hard_bench.harness.registration import shipped_dir
from hard_bench.profiling import masks
from hard_bench.profiling.questions import Questions
from hard_bench.records.profiles import Profile, profile_paths

QUICK = ("--held-out", 0, "--random-masks", 1, "--json")


def stored(workspace):
    (path,) = profile_paths(workspace)
    return Profile.read(path)


@pytest.fixture
def altered(planted, tmp_path):
    """A copy of the planted model, with each tensor passed through a function."""

    def alter(change):
        folder = shutil.copytree(planted.model, tmp_path / "planted", dirs_exist_ok=True)
        tensors = load_file(planted.model / "model.safetensors")
        save_file({n: change(n, t) for n, t in tensors.items()}, folder / "model.safetensors")
        return folder

    return alter


@pytest.fixture
def work(monkeypatch):
    """Lists the costly steps as they are done. Past `work.most` of them, the user interrupts."""

    class Work(list):
        most = None

    done = Work()

    def counting(kind, step):
        def counted(*arguments, **options):
            if len(done) == done.most:
                raise KeyboardInterrupt
            done.append(kind)
            return step(*arguments, **options)

        return counted

    monkeypatch.setattr(masks, "importance", counting("ranking", masks.importance))
    monkeypatch.setattr(Questions, "scores", counting("run", Questions.scores))
    return done


@pytest.mark.filterwarnings("ignore:.*not clearly above chance")
def test_a_masked_run_is_what_lm_eval_gives_for_a_model_saved_with_those_zeros(
    profile, altered, workspace, private_harness, seeded
):
    # Noise, so that the answers depend on the demonstrations.
    model = altered(lambda name, tensor: torch.randn_like(tensor) * 0.6)
    before = (model / "model.safetensors").read_bytes()
    flags = ("--model", model, "--shots", 2, "--percent", 5, "--abilities", "feeling", "--seed", 3)
    profile("--tasks", "hardbench_sst2", *flags, *QUICK)
    assert (model / "model.safetensors").read_bytes() == before
    record = stored(workspace)
    (task,) = record.tasks
    assert task.most["feeling"] != task.original

    (path,) = workspace.root.glob("profiles/cache/*/*.safetensors")
    tensors, start = load_file(model / "model.safetensors"), 0
    mask = load_file(path)["most"][: record.spec.zeroed]
    for layer in range(2):
        for part in ("gate", "up", "down"):
            flat = tensors[f"model.layers.{layer}.mlp.{part}_proj.weight"].view(-1)
            flat[mask[(mask >= start) & (mask < start + len(flat))] - start] = 0
            start += len(flat)
    save_file({name: each.clone() for name, each in tensors.items()}, model / "model.safetensors")
    command = [sys.executable, "-m", "lm_eval", "--model_args", f"pretrained={model}"]
    command += ["--tasks", "hardbench_sst2", "--num_fewshot", "2", "--seed", "3", "--log_samples"]
    command += ["--include_path", shipped_dir(), "--output_path", "out", "--device", "cpu"]
    places = {"HARD_BENCH_HOME": str(workspace.root), "PYTHONPATH": python_path(private_harness())}
    done = subprocess.run(command, env=os.environ | places, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    (samples,) = workspace.root.parent.glob("out/*/samples_*.jsonl")
    expected = [json.loads(line)["acc"] for line in samples.read_bytes().splitlines()]
    assert list(task.most["feeling"]) == expected


def test_it_resumes_and_repeats_no_work(profile, work, workspace, planted, altered):
    flags = ("--tasks", "colours", *QUICK)
    for most in (2, 5):
        work.most = most
        profile(*flags, status=130)
    work.most = None
    first = profile(*flags).out
    assert work == ["run", "ranking", "ranking", *["run"] * 5]
    assert profile(*flags).out == first and len(work) == 8

    work.clear()
    profile(*flags, "--percent", planted.percent * 2)
    assert work == ["run"] * 5
    profile(*flags, "--percent", 1.024, "--spare-shared")
    assert "ranking" not in work

    work.clear()
    for path in workspace.root.glob("profiles/cache/*/*"):
        path.write_bytes(path.read_bytes()[:40])
    assert profile(*flags).out == first and len(work) == 8

    work.clear()
    profile(*flags, "--model", altered(lambda name, tensor: tensor * 1.01))
    assert len(work) == 8


def test_tasks_under_the_same_masks_gather_in_one_record(profile, workspace):
    for flags in (["colours"], ["hardbench_sst2"], ["colours", "--limit", 20], ["colours"]):
        profile("--tasks", *flags, *QUICK)
    assert [(task.name, len(task.original)) for task in stored(workspace).tasks] == [
        *(("colours", 32), ("hardbench_sst2", 24), ("colours", 20))
    ]


def test_other_kinds_of_task(profile, tmp_path, monkeypatch):
    # A group has the harness index its own thousands of tasks, which lie beside this file.
    monkeypatch.setattr("lm_eval.tasks.manager.__file__", str(tmp_path / "manager.py"))
    write_task(tmp_path, "written", colours(), **GENERATING)
    write_task(tmp_path, "by_mcc", colours(), metric_list=metric("mcc", "matthews_corrcoef"))
    wide = [
        row | {"choices": [*row["choices"], "ten", "lamp"][::step]}
        for row, step in zip(colours(), [1, 1, -1] * 8, strict=True)
    ]
    write_task(tmp_path, "wide", wide)
    (tmp_path / "group.yaml").write_text("group: together\ntask: [by_mcc, wide]")
    flags = ("--include-path", tmp_path, "--chance", 0.1, *QUICK)
    figures = json.loads(profile("--tasks", "written,together", *flags).out)
    found = {
        task["name"]: (task["metric"], task["rows"], task["score"], round(task["chance"], 6))
        for task in figures["tasks"]
    }
    assert found == {
        "together": ("acc", 48, 1, 0.375),
        "written": ("exact_match", 24, 1, 0.1),
        "by_mcc": ("acc", 24, 1, 0.5),
        "wide": ("acc", 24, 1, 0.25),
    }
    assert figures["impacts"]["defined"] == 3 * 2
    for task in figures["tasks"]:
        assert [cell["exceeds_controls"] for cell in task["abilities"].values()] == [True, False]


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (
            [row | {"question": "the lamp"} for row in colours()],
            "50.0% is not clearly above chance",
        ),
        (
            [row | {"question": "the lamp"} for row in colours(48)[::2] + colours(12)[1::2]],
            "80.0% is not clearly above the 80.0% of always giving one answer",
        ),
    ],
)
def test_an_impact_is_undefined_unless_the_model_is_above_chance(profile, tmp_path, rows, reason):
    write_task(tmp_path, "blind", rows)
    flags = ("--tasks", "blind", "--include-path", tmp_path, "--held-out", 0)
    output = profile(*flags)
    assert "will be undefined" in output.err
    table = output.out.split("\n\n")[1]
    assert reason in table and table.count("undefined") == 2 * 2 + 3
    (task,) = json.loads(profile(*flags, "--json").out)["tasks"]
    verdicts = ("impact", "exceeds_controls", "exceeds_other_masks")
    assert {cell[key] for cell in task["abilities"].values() for key in verdicts} == {None}


def test_sparing_keeps_the_weights_that_most_abilities_share(profile, planted, tmp_path):
    folder = shutil.copytree(planted.diagnostics, tmp_path / "sets")
    shutil.copy(folder / "colour.json", folder / "hue.json")
    flags = ("--model", planted.model, "--diagnostics", folder / "hue.json", *QUICK)
    for more, expected in [((), [1, 0, 1]), (["--spare-shared"], [0, 0, 0])]:
        figures = json.loads(profile("--tasks", "colours,hardbench_sst2", *flags, *more).out)
        ours, sst2 = (
            [c["impact"]["value"] for c in t["abilities"].values()] for t in figures["tasks"]
        )
        assert (ours, sst2) == (expected, [0, 1, 0])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--percent", 0], "above 0"),
        (["--percent", "nan"], "above 0"),
        (["--percent", 1e-6], "at least one"),
        (["--chance", 25], "share from 0"),
        (["--abilities", "color"], "Choose from: colour, feeling"),
        (["--abilities", "colour", "--spare-shared"], "two or more"),
        (["--weights", "("], "regular expression"),
        (["--weights", "nothing"], "model.layers.N.mlp.up_proj.weight"),
        (["--metric", "bleu"], "Choose from: acc"),
        (["--model", "./absent"], "no folder"),
        (["--model", "no/such-model"], "Cannot load no/such-model"),
        (["--model-args", "dtype=float16"], "use --precision"),
        (["--model-args", "max_length=3"], "Shorten it"),
        (["--include-path", "absent"], "no folder"),
        (["--shots", 40], "rows enough for --shots 40"),
        (["--export-diagnostics", "sets"], "runs nothing"),
    ],
)
def test_a_mistake_gets_one_error_before_any_work(profile, work, flags, message):
    output = profile("--tasks", "colours", *flags, status=2)
    assert message in " ".join(output.err.split()) and "Traceback" not in output.err
    assert work == []


def test_a_model_that_reads_ahead_is_refused(profile, tmp_path):
    text_model(tmp_path / "bert")
    output = profile("--tasks", "colours", "--model", tmp_path / "bert", status=2)
    assert "not a causal language model" in output.err


def test_a_task_with_no_score_for_a_row_is_refused(profile, tmp_path):
    only = {"metric_list": metric("perplexity", "perplexity"), "doc_to_target": "answer"}
    write_task(tmp_path, "odd", colours(), output_type="loglikelihood", doc_to_choice=None, **only)
    output = profile("--tasks", "odd", "--include-path", tmp_path, status=2)
    assert "odd reports only perplexity" in output.err
