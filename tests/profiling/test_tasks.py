"""How a harness task is scored, and that no run is reused for another."""

import json
import shutil

import numpy as np
import pytest
from lm_eval.tasks import TaskManager
from planted import GENERATING, colours, metric, write_task
from tokenizers import Tokenizer, processors

from hard_bench.errors import HardBenchError
from hard_bench.harness.registration import shipped_dir
from hard_bench.profiling.diagnostics.assembly import choose_sets
from hard_bench.profiling.language_model import load_model
from hard_bench.profiling.masks import Rankings
from hard_bench.profiling.questions import Asking, Questions, find_tasks
from hard_bench.profiling.weights import Weights

FILTERS = [
    {
        "name": name,
        "filter": [{"function": "regex", "regex_pattern": found}, {"function": "take_first"}],
    }
    for name, found in [("strict", r"#### (\w+)"), ("flexible", r"(\w+)")]
]


@pytest.fixture(scope="module")
def lm(planted):
    return load_model(str(planted.model), "", None, 8)


@pytest.fixture
def ask(workspace, tmp_path, monkeypatch):
    """Each call writes the task `own` anew. Ours stay out of the index, which saves time."""
    for place in ("shipped_dir", "default_dir"):
        monkeypatch.setattr(f"hard_bench.profiling.questions.{place}", lambda: None)

    def ask(rows, asking=None, **fields):
        write_task(tmp_path, "own", rows, **fields)
        tasks, _ = find_tasks(workspace, ["own"], tmp_path, "", 0)
        return Questions("own", tasks["own"], asking or Asking(chance=0.1))

    return ask


def test_whatever_changes_a_score_changes_the_runs_key(ask, lm, monkeypatch):
    rows = colours(8)
    both = {"metric_list": metric("acc") + metric("acc_norm")}
    caseless = GENERATING | {"metric_list": metric("exact_match", ignore_case=True)}
    ways = [
        lambda: ask(rows),
        lambda: ask([row | {"answer": "red"} for row in rows]),
        lambda: ask([row | {"read_by_scoring": 1} for row in rows]),
        lambda: ask(rows, Asking(limit=4)),
        lambda: ask(rows, Asking(shots=2)),
        lambda: ask(rows, Asking(shots=2, seed=1)),
        lambda: ask(rows, **both),
        lambda: ask(rows, Asking(metric="acc_norm"), **both),
        lambda: ask(rows, **caseless),
        lambda: ask(rows, **GENERATING, filter_list=FILTERS),
        lambda: ask(
            rows,
            Asking(metric="exact_match,flexible", chance=0.1),
            **GENERATING,
            filter_list=FILTERS,
        ),
        lambda: ask(rows, **GENERATING),
    ]
    keys = [way().key(lm) for way in ways]
    assert [ways[0]().key(lm), ways[-1]().key(lm)] == [keys[0], keys[-1]]
    monkeypatch.setattr(lm.model.generation_config, "repetition_penalty", 2.0)
    keys.append(ways[-1]().key(lm))
    assert len(set(map(json.dumps, keys))) == len(keys)


def test_a_change_to_a_helper_beside_the_task_changes_the_runs_key(ask, lm, tmp_path):
    keys = []
    for code in ("CUT = 1", "CUT = 2", "CUT = 1"):
        (tmp_path / "utils.py").write_text(code)
        keys.append(ask(colours(8)).key(lm))
    assert keys[0] == keys[2] != keys[1]


def test_masks_with_other_positions_have_other_keys(planted, lm, tmp_path):
    colour, feeling = choose_sets([planted.diagnostics], (), 0)
    twin = colour.model_copy(update={"ability": "twin", "items": colour.items[:6]})
    positions = {}
    for pattern, size, sets, spare, seed in [
        (None, 6, [colour, feeling], False, 0),
        (None, 6, [colour, feeling], True, 1),
        (None, 6, [colour, twin], True, 0),
        (None, 8, [colour, feeling], False, 0),
        ("down", 6, [colour, feeling], False, 0),
    ]:
        weights = Weights.of(lm.model, pattern)
        masks = Rankings(lm, weights, tmp_path, size, size).masks(sets, spare, 2, seed)
        for mask in [*masks.most.values(), *masks.least.values(), *masks.random]:
            found = [weights.names, mask.positions().tolist()]
            assert positions.setdefault(json.dumps(mask.key), found) == found


def test_a_prompt_that_the_harness_would_cut_is_refused(ask, lm):
    # The model reads 64 tokens. A question has 6, and 7 with its answer.
    ask(colours(), Asking(shots=8)).require_room(lm)
    with pytest.raises(HardBenchError, match=r"is 5 over the 64 tokens.*--shots than 9"):
        ask(colours(), Asking(shots=9)).require_room(lm)


def test_a_filter_is_named_and_can_be_chosen(ask, lm):
    for asked, title, score in [
        (None, "exact_match,strict", 0),
        ("exact_match", "exact_match,strict", 0),
        ("exact_match,flexible", "exact_match,flexible", 1),
    ]:
        questions = ask(colours(4), Asking(metric=asked), **GENERATING, filter_list=FILTERS)
        assert (questions.metric.title, questions.scores(lm, "")) == (title, [score] * 4)


def test_chance_and_the_best_single_answer(ask):
    def baselines(*arguments, **fields):
        questions = ask(*arguments, **fields)
        return pytest.approx([np.mean(questions.chance), np.mean(questions.constant)])

    lopsided = colours(32)[::2] + colours(8)[1::2]
    shuffled = [r | {"choices": r["choices"][:: (-1) ** at]} for at, r in enumerate(lopsided)]
    unique = [
        r | {"choices": [f"a{at}", "b" * at], "answer": f"a{at}"}
        for at, r in enumerate(lopsided, 1)
    ]
    assert baselines(shuffled) == [0.5, 0.8]
    assert baselines(unique) == [0.5, 0.5]
    assert baselines(lopsided, **GENERATING) == [0.1, 0.8]
    assert baselines(unique, **GENERATING) == [0.1, 0.1]
    # As in WebQuestions, where the choices are the accepted answers.
    accepted = {"doc_to_target": "right", "metric_list": metric("exact_match")}
    assert baselines([row | {"right": [0, 1]} for row in unique], **accepted) == [0.1, 0.1]
    assert set(ask(lopsided, Asking(), **GENERATING).chance) == {0.5}
    assert set(ask(lopsided, Asking(chance=0), **GENERATING).chance) == {0}
    assert set(ask(unique, Asking(), **GENERATING).chance) == {0}


def test_a_task_under_two_settings_is_refused(workspace, tmp_path):
    for name in ("one", "two"):
        write_task(tmp_path, name, colours(4))
    for shots in (0, 2):
        members = [{"task": name, "num_fewshot": shots} for name in ("one", "two")]
        group = {"group": f"hardbench_{shots}", "task": members}
        (tmp_path / f"group{shots}.yaml").write_text(json.dumps(group))
    with pytest.raises(HardBenchError, match="two commands"):
        find_tasks(workspace, ["hardbench_0", "hardbench_2"], tmp_path, "", 0)


def test_a_misspelt_task_gets_ours_suggested(workspace, monkeypatch):
    ours = TaskManager(include_path=shipped_dir(), include_defaults=False)
    monkeypatch.setattr("hard_bench.profiling.questions._manager", lambda *_: ours)
    with pytest.raises(HardBenchError, match=r"no task 'sst3'\. Did you mean hardbench_sst2\?"):
        find_tasks(workspace, ["sst3"], None, "", 0)


def test_our_tasks_errors_name_this_commands_flag(profile):
    flags = ("--tasks", "hardbench_sst2", "--shots", 99)
    error = profile(*flags, status=2).err
    assert "--shots" in error and "num_fewshot" not in error


def test_a_tokenizer_that_ends_every_text_is_refused_with_a_fix(profile, planted, tmp_path):
    folder = shutil.copytree(planted.model, tmp_path / "ending")
    tokens = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens.post_processor = processors.TemplateProcessing("$A ?", special_tokens=[("?", 0)])
    tokens.save(str(folder / "tokenizer.json"))
    flags = ("--tasks", "colours", "--model", folder, "--held-out", 0, "--random-masks", 1)
    fix = profile(*flags, status=2).err.split("Add:")[1].split()
    assert "exceed their controls: 1 of 2" in profile(*flags, *fix).out
