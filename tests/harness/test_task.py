"""The harness's flags, and what a task file may say."""

import json
import re
from importlib.metadata import version
from itertools import permutations

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import hard_bench
from hard_bench import HardBenchError
from hard_bench.causal_lm.prompts import prefix_free
from hard_bench.harness.answers import label_probabilities
from hard_bench.harness.registration import shipped_dir


def prompts(results, task="hardbench_sst2"):
    return {s["doc"]["row"]: s["arguments"][0][0] for s in results["samples"][task]}


def test_a_prompt_depends_on_the_seed_and_on_no_other_question(evaluate):
    whole = prompts(evaluate("hardbench_sst2"))
    some = prompts(evaluate("hardbench_sst2", samples={"hardbench_sst2": [3, 7]}, batch_size=4))
    assert some == {row: whole[row] for row in (3, 7)}
    reseeded = prompts(evaluate("hardbench_sst2", fewshot_random_seed=1))
    assert all(reseeded[row] != whole[row] for row in whole)


def test_the_request_cache_serves_no_other_seeds_prompts(evaluate, tmp_path, monkeypatch):
    monkeypatch.setattr("lm_eval.caching.cache.PATH", str(tmp_path))
    first, second = (
        prompts(evaluate("hardbench_sst2", cache_requests=True, fewshot_random_seed=seed))
        for seed in (1, 2)
    )
    assert first != second


def test_the_easiest_form_shows_each_labels_rows_of_least_loss(
    evaluate, standin, command, monkeypatch
):
    standin("rte", k=3)
    monkeypatch.setenv("HARD_BENCH_HOME", "hard-bench")
    results = evaluate("hardbench_rte_easiest", num_fewshot=6, limit=1)
    (prompt,) = prompts(results, "hardbench_rte_easiest").values()
    scores = hard_bench.load("rte_scores")["train"].to_pandas()
    easiest = scores.sort_values("loss").groupby("label").head(3)["row"]
    assert set(map(int, re.findall(r"train (\d+)", prompt))) == set(easiest)

    for task in ("hardbench_rte_easiest", "hardbench_rte_random"):
        evaluate(task, limit=2, out="out")
    command("compare", "out")
    (result,) = json.loads(command("report", "--json"))["tasks"][0]["results"]
    assert result["curve"][0]["selections"]["easiest"]["gap"]


def test_a_shared_draw_gives_every_question_the_same_demonstrations(evaluate):
    found = prompts(evaluate("hardbench_sst2", metadata={"shared_draw": True}, limit=4)).values()
    assert len({prompt.rpartition("Review:")[0] for prompt in found}) == 1 < len(set(found))


@pytest.mark.parametrize("shots", [0, 3])
def test_num_fewshot_sets_the_count(evaluate, shots):
    for prompt in prompts(evaluate("hardbench_sst2", num_fewshot=shots, limit=3)).values():
        assert prompt.count("Review:") == shots + 1


@pytest.mark.parametrize(("multiturn", "answers"), [(True, 16), (False, 0)])
def test_a_chat_template_wraps_the_demonstrations(evaluate, multiturn, answers):
    results = evaluate(
        "hardbench_sst2", apply_chat_template=True, fewshot_as_multiturn=multiturn, limit=1
    )
    (prompt,) = prompts(results).values()
    assert (prompt.count("Review:"), prompt.count("<assistant>")) == (17, answers)


def variant(folder, **changes):
    config = {"include": str(shipped_dir() / "hardbench_sst2.yaml"), "task": "mine", **changes}
    (folder / "mine.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return folder


def test_answer_words_are_matched_to_labels_by_name(evaluate, tmp_path):
    folder = variant(tmp_path, doc_to_choice={"positive": "good", "negative": "bad"})
    (sample,) = evaluate("mine", folder=folder, limit=1)["samples"]["mine"]
    assert [answer for _, answer in sample["arguments"]] == [" bad", " good"]


def test_an_answer_that_starts_with_another_can_win(evaluate, tmp_path):
    folder = variant(tmp_path, doc_to_choice={"negative": "good", "positive": "good plain"})
    samples = evaluate("mine", folder=folder)["samples"]["mine"]
    (prompt, short), (_, long) = samples[0]["arguments"]
    assert (short, long) == (" good.", " good plain.")
    assert prompt.count(": good.\n") == prompt.count(": good plain.\n") == 8
    # Under Transformers 5.5, the random model never prefers the longer answer.
    if not version("transformers").startswith("5.5."):
        assert any(s["filtered_resps"][1][0] > s["filtered_resps"][0][0] for s in samples)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("10.; ", min_size=1, max_size=3), min_size=2, max_size=5, unique=True))
def test_answer_words_change_only_if_one_starts_another_and_then_none_does(words):
    def clash(texts):
        return any(one.startswith(other) for one, other in permutations(texts, 2))

    ended = prefix_free(words)
    assert not clash(ended)
    assert [text[:-1] for text in ended] == words if clash(words) else ended == words


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"doc_to_choice": ["good", "bad"]}, "word for each label"),
        ({"doc_to_choice": {"negative": False, "positive": True}}, "quote"),
        ({"doc_to_choice": {"negative": "no", "positive": "no"}}, "different word"),
        ({"test_split": "train"}, "one must be train"),
        ({"test_split": "validation"}, "one must be train"),
        ({"dataset_name": "sst2_scores"}, "text task's config"),
        ({"dataset_kwargs": {"shots": 4}}, "num_fewshot"),
        ({"num_fewshot": 33}, "only 32 rows"),
    ],
)
def test_a_task_file_that_cannot_work_is_refused(evaluate, tmp_path, changes, message):
    with pytest.raises(HardBenchError, match=message):
        evaluate("mine", folder=variant(tmp_path, **changes))


def test_log_likelihoods_far_below_zero_still_give_probabilities():
    assert label_probabilities([-9000.0, -9000.0, float("-inf")]) == [0.5, 0.5, 0]
    with pytest.raises(HardBenchError, match="dtype=float32"):
        label_probabilities([float("nan"), -1.0])
