"""`--metadata perturb=true` and `wording=N`, from the real harness to the stored runs."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import yaml
from harness_runs import run_harness
from simulated_runs import stored_runs
from standins import standin_task
from transformers import AutoModelForCausalLM, AutoTokenizer

from hard_bench import HardBenchError
from hard_bench.catalog import TASKS
from hard_bench.harness.registration import shipped_dir
from hard_bench.perturbations import for_task, perturb
from hard_bench.records.workspace import Workspace
from hard_bench.splits.build import build_task
from hard_bench.splits.plan import SplitOptions

PAIR = ("hardbench_sst2", "hardbench_sst2_random")
GLUE = [name for name, task in TASKS.items() if task.family == "glue"]
OUT, KEPT = Path("out"), Path("kept/runs")


@pytest.fixture(scope="module")
def asked_rte(tiny_model, tmp_path_factory):
    """A folder with RTE's results, on texts in which every perturbation finds something."""
    folder = tmp_path_factory.mktemp("variants")
    task = standin_task("rte", folder / "mirror", test_rows=24)
    starts = ["Mary does not", "he is waiting", "", "the"]
    for path in folder.glob("mirror/glue/rte/*.parquet"):
        table = pq.read_table(path)
        texts = [f"{starts[n % 4]} {text}" for n, text in enumerate(table["sentence2"].to_pylist())]
        pq.write_table(table.set_column(1, "sentence2", pa.array(texts)), path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARD_BENCH_DATA", str(folder / "mirror"))
        build_task(Workspace(folder / "hard-bench"), task)
        patch.setenv("HARD_BENCH_HOME", str(folder / "hard-bench"))
        tasks = ["hardbench_rte", "hardbench_rte_random", "hardbench_rte_hardtest"]
        flags = {"metadata": {"perturb": True, "wording": 3}, "batch_size": 16, "limit": 20}
        run_harness(tasks, shipped_dir(), {"pretrained": str(tiny_model)}, folder / OUT, **flags)
    return folder


@pytest.fixture
def compare(cli, capsys):
    def run(path=OUT):
        capsys.readouterr()
        cli("compare", path, "--json", "--home", "kept")
        return json.loads(capsys.readouterr().out)

    return run


def test_stored_variants_are_the_models_answers_to_the_changed_question(
    asked_rte, compare, tiny_model
):
    compare(asked_rte / OUT)
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    words = tokenizer.convert_tokens_to_ids(["yes", "no"])
    runs = stored_runs(KEPT)
    assert len(runs) == 3
    for run in runs:
        (path,) = asked_rte.glob(f"out/*/samples_{run.record.details['harness_task']}_2*")
        samples = [json.loads(line) for line in path.read_bytes().splitlines()]
        samples.sort(key=lambda sample: sample["doc"]["row"])
        test = "test" if run.record.spec.selection_role == "train" else "train"
        for name in for_task(TASKS["rte"]):
            expected = {}
            for sample in samples:
                doc, prompt = sample["doc"], sample["arguments"]["gen_args_0"]["arg_0"]
                if texts := perturb(name, [doc["sentence1"], doc["sentence2"]], doc["row"]):
                    question = "Premise: {}\nHypothesis: {}\nMust the hypothesis hold?\nAnswer:"
                    asked = prompt.rpartition("Premise:")[0] + question.format(*texts)
                    with torch.no_grad():
                        logits = model(torch.tensor([tokenizer.encode(asked)])).logits[0, -1]
                    expected[doc["row"]] = logits[words].softmax(0).numpy()
            stored = run.predictions[test, name]
            assert stored.rows.tolist() == list(expected)
            assert run.record.variants[name].changed == {test: len(expected)}
            assert stored.probabilities == pytest.approx(np.array([*expected.values()]), abs=1e-4)
        original, cased = (run.predictions[test, name] for name in ("original", "case"))
        assert np.abs(original.probabilities - cased.probabilities).max() > 1e-3


def test_compares_worst_cases_are_the_harnesss_own(
    asked_rte, evaluate, compare, cli, capsys, monkeypatch
):
    monkeypatch.setenv("HARD_BENCH_HOME", str(asked_rte / "hard-bench"))
    # This model answers at random, so a variant often turns a right answer wrong.
    flags = {"model": "dummy", "metadata": {"perturb": True, "wording": 3}, "out": OUT}
    theirs = evaluate("hardbench_rte", "hardbench_rte_random", **flags)["results"]
    (task,) = compare()["models"][0]["tasks"]
    for selection, name in (("loss", "hardbench_rte"), ("random", "hardbench_rte_random")):
        side = task["selections"][selection]
        ours = [side[kind]["accuracy"]["value"] for kind in ("robustness", "fairness")]
        expected = [theirs[name][f"{key},none"] for key in ("robust_acc", "fair_acc", "acc")]
        assert [*ours, side["accuracy"]] == pytest.approx(expected)
        assert max(ours) < side["accuracy"]
    cli("compare", OUT)
    table = capsys.readouterr().out
    assert "robust" in table and "wording 3" in table


def test_a_sample_that_lost_a_variants_answers_is_left_out(asked_rte, compare):
    shutil.copytree(asked_rte / OUT, OUT)
    (path,) = OUT.glob("*/samples_hardbench_rte_random_*")
    first, *rest = map(json.loads, path.read_bytes().splitlines())
    del first["filtered_resps"][-2:]
    path.write_text("\n".join(map(json.dumps, [first, *rest])))
    assert "hardbench_rte_random" in compare()["skipped"][0]


@pytest.mark.parametrize("same_folder", [True, False])
@pytest.mark.parametrize("order", [(True, False), (False, True)])
def test_a_plain_run_does_not_displace_its_perturbed_twin(evaluate, compare, order, same_folder):
    for perturbed in order:
        out = OUT if same_folder else Path(f"out-{perturbed}")
        evaluate("hardbench_cola", metadata={"perturb": perturbed}, limit=3, out=out)
        compare(out)
    (run,) = stored_runs(KEPT)
    assert list(run.record.variants) == ["case", "names"]
    assert run.record.variants["names"].changed == {"test": 0}


def test_wordings_and_seeds_stay_apart_and_give_a_spread(evaluate, compare, cli, capsys):
    expected = {}
    for wording, seed in ((1, 1), (1, 2), (2, 1)):
        metadata = {"wording": wording, "perturb": seed == 2}
        flags = {"metadata": metadata, "fewshot_random_seed": seed, "num_fewshot": 2}
        results = evaluate(*PAIR, out=OUT, **flags)["results"]
        expected[str(wording), seed] = results["hardbench_sst2"]["acc,none"]
    (model,) = compare()["models"]
    seeds = {task["wording"]: task["selections"]["loss"]["seeds"] for task in model["tasks"]}
    assert seeds == {1: [1, 2], 2: [1]} and len(stored_runs(KEPT)) == 6
    (spread,) = model["spreads"]
    cells = spread["selections"]["loss"]["accuracies"]
    assert {(c["wording"], c["seed"]): c["accuracy"] for c in cells} == pytest.approx(expected)
    cli("compare", OUT, "--home", "kept")
    notes = " ".join(capsys.readouterr().err.split())
    assert f"1 of 2 seeds, whose accuracy is {100 * expected['1', 2]:.1f}" in notes
    assert re.search(r"2 shots, loss: [\d.]+ to [\d.]+ over 2 wordings", notes)


def test_every_shipped_wording_differs_and_shows_all_of_a_rows_text(evaluate):
    prompts = set()
    for wording in (1, 2, 3):
        names = [f"hardbench_{task}" for task in GLUE]
        results = evaluate(*names, metadata={"wording": wording}, limit=1, num_fewshot=0)
        for task in GLUE:
            (sample,) = results["samples"][f"hardbench_{task}"]
            prompt = sample["arguments"][0][0]
            assert all(sample["doc"][column] in prompt for column in TASKS[task].inputs)
            prompts.add((task, prompt))
    assert len(prompts) == 3 * len(GLUE)


def test_a_task_with_no_prompt_has_three_wordings_too(evaluate, compare, tmp_path):
    config = {"include": str(shipped_dir() / "_common_yaml"), "dataset_name": "sst2_loss"}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({**config, "task": "mine"}))
    for wording in (1, 2, 3):
        evaluate("mine", folder=tmp_path, metadata={"wording": wording}, limit=1, out=OUT)
    assert compare()["models"][0]["spreads"][0]["wordings"] == ["1", "2", "3"]
    assert len({run.record.details["prompt_characters"] for run in stored_runs(KEPT)}) == 3


@pytest.mark.parametrize(
    "metadata", [{"wording": 0}, {"wording": 4}, {"wording": "2"}, {"perturb": "typos"}], ids=str
)
def test_metadata_that_cannot_work_is_refused(evaluate, metadata):
    with pytest.raises(HardBenchError, match="Pass --metadata"):
        evaluate("hardbench_sst2", metadata=metadata)


def test_a_filtered_selection_runs_and_is_set_beside_random(evaluate, compare, standin, tmp_path):
    workspace = Workspace(tmp_path / "home")
    build_task(workspace, standin("sst2"), options=SplitOptions(drop_suspects=True))
    for name, selection in (("mine", "loss_autofiltered"), ("control", "random")):
        config = {"include": str(shipped_dir() / "hardbench_sst2.yaml"), "task": name}
        config |= {"dataset_name": f"sst2_{selection}"}
        config |= {"dataset_kwargs": {"home": str(workspace.root)}}
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(config))
    evaluate("mine", "control", folder=tmp_path, metadata={"perturb": True}, limit=2, out=OUT)
    (task,) = compare()["models"][0]["tasks"]
    assert task["selections"]["loss_autofiltered"]["robustness"]["accuracy"]["gap"]
