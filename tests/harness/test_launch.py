"""The harness on two processes and against a server, each beside one process with the model."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from launching import ROOT, launch, python_path

from hard_bench.harness.collect import collect
from hard_bench.harness.registration import shipped_dir

TASKS = ("hardbench_sst2", "hardbench_mrpc_hardtest")
# An odd number of questions, with changed forms, gives the processes unequal numbers of requests.
LIMIT, METADATA = 7, {"perturb": True, "wording": 2}
# The harness shares its questions out only if it counts several GPUs.
TWO_DEVICES = """
import os

if "RANK" in os.environ:
    import torch

    torch.cuda.device_count = lambda: 2
"""


def logged(folder, task):
    (path,) = folder.glob(f"*/samples_{task}_2*.jsonl")
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def reported(folder):
    (path,) = folder.glob("*/results_*.json")
    return json.loads(path.read_text())["results"]


def assert_same_evaluation(found, expected):
    for task in TASKS:
        ours, theirs = (
            sorted(logged(folder, task), key=lambda sample: sample["doc_id"])
            for folder in (found, expected)
        )
        assert len(ours) == LIMIT
        for one, other in zip(ours, theirs, strict=True):
            assert (one["doc"], one["arguments"]) == (other["doc"], other["arguments"])
            scores = [[float(each[0]) for each in s["filtered_resps"]] for s in (one, other)]
            np.testing.assert_allclose(*scores, atol=1e-4)
        assert reported(found)[task] == pytest.approx(reported(expected)[task], abs=1e-4)


@pytest.fixture
def alone(evaluate, tmp_path):
    evaluate(*TASKS, out=tmp_path / "alone", limit=LIMIT, metadata=METADATA)
    return tmp_path / "alone"


def test_two_processes_give_one_processs_prompts_and_results(
    alone, private_harness, tiny_model, tmp_path
):
    site, out = private_harness(), tmp_path / "two"
    # Python runs only the first such file, and the tests' own makes a process start sooner.
    startup = (ROOT / "tests/startup/sitecustomize.py").read_text()
    (site / "sitecustomize.py").write_text(startup + TWO_DEVICES)
    launch(
        *("-m", "lm_eval", "--model", "hf", "--model_args", f"pretrained={tiny_model}"),
        *("--tasks", ",".join(TASKS), "--include_path", shipped_dir(), "--limit", LIMIT),
        *("--metadata", "perturb=true", "wording=2", "--log_samples", "--output_path", out),
        processes=2,
        env={"PYTHONPATH": python_path(site, ROOT), "ACCELERATE_USE_CPU": "1"},
    )
    # The first process's questions are logged first, so they were really shared out.
    assert [sample["doc_id"] for sample in logged(out, TASKS[0])] == [0, 2, 4, 6, 1, 3, 5]
    assert_same_evaluation(out, alone)
    both = collect([out, alone])
    assert (len(both.runs), both.repeats, both.skipped) == (2, 2, [])


@pytest.fixture
def completions_url(tiny_model):
    """A server with the part of OpenAI's completions API that gives a prompt's log-likelihoods."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(tiny_model)

    @torch.no_grad()
    def logprobs(ids):
        table = model(torch.tensor([ids])).logits[0].log_softmax(-1)
        best = table.max(-1).values.tolist()
        echoed = table[range(len(ids) - 1), ids[1:]].tolist()
        return {
            "token_logprobs": [None, *echoed, best[-1]],
            "top_logprobs": [None, *({"best": value} for value in best)],
        }

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_POST(self):
            prompts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["prompt"]
            choices = [{"index": i, "logprobs": logprobs(ids)} for i, ids in enumerate(prompts)]
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": choices}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1/completions"
        server.shutdown()


def test_a_model_behind_an_api_gets_the_same_prompts_and_results(
    alone, evaluate, completions_url, tiny_model, tmp_path
):
    server = {"base_url": completions_url, "tokenizer_backend": "huggingface", "num_concurrent": 2}
    evaluate(
        *TASKS,
        model="local-completions",
        model_args={"model": str(tiny_model), **server},
        out=tmp_path / "api",
        limit=LIMIT,
        metadata=METADATA,
        batch_size=4,
    )
    assert_same_evaluation(tmp_path / "api", alone)
    runs = collect([tmp_path / "api"]).runs
    assert [run.record.spec.model for run in runs] == [str(tiny_model)] * 2
    assert runs[0].spec.model_identity.startswith("command:")
