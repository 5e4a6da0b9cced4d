"""Which weights the harness ran, whether they read each prompt whole, and Flan-T5's own head."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.models.openai_completions import LocalCompletionsAPI
from safetensors.torch import load_file, save_file
from simulated_runs import stored_runs
from tiny_models import cached_on_hub

from hard_bench import HardBenchError
from hard_bench.harness.collect import collect, store
from hard_bench.harness.evaluated_model import excess_tokens
from hard_bench.harness.summary import Summary
from hard_bench.models.names import locate

HARD, RANDOM = "hardbench_sst2", "hardbench_sst2_random"
OUT = Path("out")


def other_weights(source, target):
    shutil.copytree(source, target, dirs_exist_ok=True)
    weights = load_file(Path(source, "model.safetensors"))
    save_file({key: -value for key, value in weights.items()}, Path(target, "model.safetensors"))
    return target


def by_model(runs):
    found = {}
    for run in runs:
        found.setdefault(run.spec.model_identity, set()).add(run.spec.selection)
    return found


def test_another_checkpoint_at_one_path_is_another_model(evaluate, command, tiny_model):
    flags = {"model_args": {"pretrained": "model"}, "limit": 4, "out": OUT}
    first = locate(str(shutil.copytree(tiny_model, "model"))).identity
    evaluate(HARD, **flags)
    evaluate(RANDOM, **flags)
    command("compare", OUT, "--home", "kept")
    second = locate(other_weights(tiny_model, "model")).identity
    evaluate(HARD, **flags)
    command("compare", OUT, "--home", "kept")
    assert by_model(stored_runs(Path("kept/runs"))) == {first: {"loss", "random"}, second: {"loss"}}
    models = Summary(collect([OUT]).runs).comparisons
    assert {":".join(each.method.weights): each.has_gap for each in models} == {
        first: True,
        second: False,
    }
    assert len({each.name for each in models}) == 2


def test_a_subfolder_is_the_model_that_counts(evaluate, tiny_model):
    shutil.copytree(tiny_model, "model")
    inner = locate(other_weights(tiny_model, "model/checkpoint-5")).identity
    where = {"pretrained": "model", "subfolder": "checkpoint-5"}
    evaluate(HARD, model_args=where, limit=1, out=OUT)
    assert list(by_model(collect([OUT]).runs)) == [inner]


def test_a_hub_name_that_moved_is_another_model(evaluate, tiny_model):
    for commit, folder in (("a" * 40, tiny_model), ("b" * 40, other_weights(tiny_model, "new"))):
        cached_on_hub("someone/moving", commit, folder)
        evaluate(HARD, model_args={"pretrained": "someone/moving"}, limit=1, out=OUT)
    assert set(by_model(collect([OUT]).runs)) == {f"commit:{'a' * 40}", f"commit:{'b' * 40}"}


@pytest.mark.parametrize("named", [False, True])
def test_unseen_weights_are_shared_only_by_one_command_or_by_name(evaluate, tiny_model, named):
    flags = {"limit": 1, "out": OUT}
    flags["metadata"] = {"pretrained": None} | ({"model_identity": "v1"} if named else {})
    evaluate(HARD, RANDOM, model=HFLM(str(tiny_model), device="cpu"), **flags)
    evaluate(HARD, model=HFLM(str(tiny_model), device="cpu"), **flags)
    expected = [{"loss", "random"}] if named else [{"loss", "random"}, {"loss"}]
    assert list(by_model(collect([OUT]).runs).values()) == expected


def test_an_earlier_releases_results_are_kept_apart_and_stored_once(evaluate, workspace):
    for _ in range(2):
        evaluate(HARD, limit=1, out=OUT)
    for path in OUT.glob("*/results_*"):
        results = json.loads(path.read_text())
        del results["configs"][HARD]["metadata"]["hard_bench"]["model_identity"]
        path.write_text(json.dumps(results))
    first, second = collect([OUT]).runs
    store([second.repeated_as(second.spec.model_copy(update={"model_identity": None}))], workspace)
    assert store([first, second], workspace) == 1


def test_the_harnesss_cache_serves_no_other_models_answers(evaluate, tiny_model):
    for _ in range(2):
        evaluate(HARD, limit=1, use_cache="answers")
    other = {"pretrained": other_weights(tiny_model, "other")}
    with pytest.raises(HardBenchError, match="--use_cache"):
        evaluate(HARD, limit=1, use_cache="answers", model_args=other)


@pytest.mark.parametrize(
    "flags", [{}, {"apply_chat_template": True, "metadata": {"perturb": True}}], ids=["", "chat"]
)
def test_too_many_shots_are_refused_with_the_most_that_fit(evaluate, caplog, flags):
    flags = {"model_args": {"max_length": 222}, "limit": 8, **flags}
    with pytest.raises(HardBenchError, match="222") as refusal:
        evaluate(HARD, num_fewshot=24, **flags)
    fitting = int(re.search(r"--num_fewshot (\d+)", str(refusal.value))[1])
    evaluate(HARD, num_fewshot=fitting, **flags)
    assert "exceeds model's maximum length" not in caplog.text
    with pytest.raises(HardBenchError, match=f"--num_fewshot {fitting},"):
        evaluate(HARD, num_fewshot=fitting + 1, **flags)


def test_a_question_that_does_not_fit_alone_is_refused(evaluate):
    with pytest.raises(HardBenchError, match="even with no demonstrations"):
        evaluate(HARD, model_args={"max_length": 4}, limit=1)


def test_a_prompt_is_too_long_just_when_the_back_end_cuts_it(tiny_model, caplog):
    local = HFLM(str(tiny_model), device="cpu", max_length=20)
    served = LocalCompletionsAPI("", model=str(tiny_model), tokenizer_backend="huggingface")
    for words, over in ((20, 0), (21, 1)):
        request = Instance("loglikelihood", {}, ("yes " * (words - 1) + "yes", " no"), 0)
        local.loglikelihood([request])
        assert excess_tokens(local, [request]) == over == caplog.text.count("Truncating")
    for words, over in ((2046, 0), (2047, 1)):
        pair = "yes " * (words - 1) + "yes", " no"
        tokens = [served.tok_encode(text) for text in pair]
        ((sent,), *_) = served.batch_loglikelihood_requests([[(pair, *tokens)]])
        request = Instance("loglikelihood", {}, pair, 0)
        assert excess_tokens(served, [request]) == over == words + 1 - len(sent)


@pytest.mark.parametrize("key", ["max_gen_toks", "max_new_tokens", "max_tokens"])
def test_the_written_answer_takes_room_under_any_name(tiny_model, key):
    local = HFLM(str(tiny_model), device="cpu", max_length=20)
    served = LocalCompletionsAPI("", model=str(tiny_model), tokenizer_backend="huggingface")
    for lm, answer, over in ((local, 10, 0), (local, 11, 1), (served, 2040, 3)):
        request = Instance("generate_until", {}, ("yes " * 10, {key: answer}), 0)
        assert excess_tokens(lm, [request]) == over


@pytest.fixture
def flan(tiny_model, seeded):
    """A T5 with an output layer of its own, saved as Flan-T5 is."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=len(tokenizer), decoder_start_token_id=0, tie_word_embeddings=False, **sizes
    )
    model = transformers.T5ForConditionalGeneration(config).eval()
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    model.save_pretrained("flan")
    tokenizer.save_pretrained("flan")
    path = Path("flan/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"tie_word_embeddings": False}))
    return model, tokenizer


def test_a_flan_style_t5_gives_its_own_likelihoods(evaluate, flan):
    model, tokenizer = flan
    samples = evaluate(HARD, RANDOM, model_args={"pretrained": "flan"}, limit=2)["samples"]
    for sample in samples[HARD] + samples[RANDOM]:
        for texts, (found, _) in zip(sample["arguments"], sample["filtered_resps"], strict=True):
            prompt, answer = (tokenizer(text, return_tensors="pt").input_ids for text in texts)
            assert found == pytest.approx(-model(prompt, labels=answer).loss.item(), abs=1e-4)


def test_a_flan_style_t5_that_cannot_be_mended_is_refused(evaluate, flan):
    with pytest.raises(HardBenchError, match="Take it out of --model_args"):
        evaluate(HARD, model_args={"pretrained": "flan", "tie_word_embeddings": False}, limit=1)
    loaded = transformers.AutoModelForSeq2SeqLM.from_pretrained("flan")
    with pytest.raises(HardBenchError, match="tie_word_embeddings = False"):
        evaluate(HARD, model=HFLM(loaded, tokenizer=flan[1]), limit=1)
