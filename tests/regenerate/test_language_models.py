"""A language model as the predictor: when it is trained and loaded, its IFD, and trials."""

import json
import shutil
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from killing import killed_at
from language_tasks import CHAT_TEMPLATE, chats, language_model, write_rows

import hard_bench
from hard_bench.records.scores import Scores
from hard_bench.regenerate import plan, predictor, score_rows
from hard_bench.scoring import LossScorer, Scorer


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return language_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture
def scored(cli, model):
    write_rows("data.jsonl", chats(42))
    return lambda *flags: cli("regenerate", "data.jsonl", "--predictor", model, *flags)


def scores(home="hard-bench", task="data", name="local"):
    return Scores.read(Path(home, "scores", task, f"{name}.parquet"))


def epochs():
    return scores().origin.settings["epochs"]


def test_a_language_model_is_trained_only_when_asked_and_then_stays_so(cli, scored, workspace):
    scored("--loss-only")
    assert epochs() == 0 and not workspace.predictor_dir("data").exists()
    cli("regenerate", "data", "--lora")
    assert epochs() == 1 and "already scored" in cli("regenerate").err
    cli("regenerate", "data", "--no-lora")
    assert epochs() == 1
    scored("--loss-only", "--learning-rate", 0.01, "--epochs", 0)
    assert "already scored" in cli("regenerate").err and epochs() == 0


@pytest.mark.parametrize(("flags", "loads"), [(("--learnable",), 1), (("--epochs", 1), 3)])
def test_one_model_is_in_memory_and_an_untrained_one_is_loaded_once(
    scored, monkeypatch, flags, loads
):
    loaded, load = [], predictor.load_classifier

    def watched(*arguments, **options):
        assert not any(weights() is not None for weights in loaded)
        classifier = load(*arguments, **options)
        loaded.append(weakref.ref(next(classifier.parameters())))
        return classifier

    monkeypatch.setattr(predictor, "load_classifier", watched)
    monkeypatch.setattr(plan, "LEAST_WORK_TO_TIME", 0)
    assert "expect about" in scored(*flags, "--no-test").err
    assert len(loaded) == loads


def test_ifd_is_the_ratio_of_perplexities_with_and_without_the_prompt(cli, model):
    rows = [{"prompt": f"the {n} cat", "completion": " runs" * n} for n in range(1, 9)]
    flags = ("--predictor", model, "--learnable", "--no-test", "--k", "25%")
    said = cli("regenerate", write_rows("data.jsonl", rows), *flags).err
    assert "hard-bench export data_learnable" in said and scores().origin.k == 2
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.AutoModelForCausalLM.from_pretrained(model)

    def perplexity(prompt, answer):
        context = tokenizer.encode(prompt)
        ids = [*tokenizer.encode(answer, add_special_tokens=False), tokenizer.eos_token_id]
        labels = torch.tensor([[-100] * len(context) + ids])
        return network(torch.tensor([context + ids]), labels=labels).loss.exp().item()

    expected = [perplexity(*row.values()) / perplexity("", row["completion"]) for row in rows]
    np.testing.assert_allclose(scores().values("ifd"), expected, rtol=1e-4)


def test_ifd_is_added_to_stored_scores_and_resumes(cli, scored, workspace, monkeypatch):
    flags = ("--epochs", 1)
    scored(*flags, "--learnable", "--loss-only", "--home", "at-once")
    scored("--loss-only")
    scored(*flags)
    before = scores(name="previous").fingerprint
    assert "hard-bench regenerate data --learnable" in cli("build", "--learnable", status=2).err
    monkeypatch.setattr(Scorer, "__call__", lambda *_: pytest.fail("The norms are stored"))
    monkeypatch.setattr(score_rows, "SHARD_SECONDS", 0)
    monkeypatch.setattr(predictor, "token_budget", lambda *_, **__: 200)
    with killed_at(score_rows, "write_arrays", call=3):
        cli("regenerate", "data", "--learnable")
    assert "resuming with" in cli("regenerate", "data", "--learnable").err
    np.testing.assert_allclose(scores().values("ifd"), scores("at-once").values("ifd"), rtol=1e-4)
    assert scores(name="previous").fingerprint == before
    assert not any(workspace.unfinished_dir("").iterdir())
    monkeypatch.setattr(LossScorer, "__call__", lambda *_: pytest.fail("The IFD is stored"))
    cli("regenerate", "data", "--k", 3)
    assert len(workspace.record("data").splits["learnable"].rows) == 3


def test_ifd_is_the_first_predictors_and_never_that_of_another_kept_one(cli, scored):
    flags = ("--epochs", 1, "--learning-rate", 0.01, "--loss-only")
    scored(*flags, "--learnable", "--predictors", 2, "--home", "two")
    scored(*flags)
    scored(*flags, "--seed", 1)
    shutil.copy("hard-bench/scores/data/previous.parquet", "hard-bench/scores/data/local.parquet")
    cli("regenerate", "data", "--learnable")
    np.testing.assert_allclose(scores().values("ifd"), scores("two").values("ifd"), rtol=1e-4)


def test_losses_alone_need_no_backward_pass_and_never_replace_whole_scores(cli, scored, workspace):
    scored("--home", "both")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("backward", "grad"):
            patch.setattr(torch.autograd, name, lambda *_, **__: pytest.fail("A backward pass"))
        scored("--loss-only")
    assert scores().names == ["loss"] and "gradnorm" not in workspace.record("data").splits
    np.testing.assert_allclose(scores().values("loss"), scores("both").values("loss"), rtol=1e-5)
    cli("regenerate", "data", "--no-loss-only")
    assert "already scored" in scored("--loss-only").err and "gradnorm" in scores().names


@pytest.mark.parametrize("source", ["data.jsonl", "data"])
def test_a_trial_is_a_task_of_its_own_that_says_so(cli, model, scored, workspace, source):
    scored("--loss-only")
    whole = workspace.record("data")
    cli("regenerate", source, "--predictor", model, "--limit", 10, "--loss-only")
    trial = workspace.record("data_limit10")
    assert workspace.record("data") == whole and scores().fingerprint == whole.scores_fingerprint
    assert trial.origin.source_rows <= 10 and "trial" in trial.origin.caveats[0]
    assert trial.origin.caveats[0] in workspace.card_path.read_text()
    assert cli("regenerate").err.count("already scored") == 2
    cli("verify")


@pytest.mark.parametrize(("source", "limit"), [("data", 5), ("data.json", 5), ("data.json", 50)])
def test_a_trial_exports_its_own_rows_as_they_came(cli, model, source, limit):
    rows = [
        {"instruction": f"the {n} cat", "output": "runs " * n, "n": {"a": n}} for n in range(20)
    ]
    Path("data.json").write_text(json.dumps(rows))
    flags = ("--predictor", model, "--loss-only", "--k", 2)
    cli("regenerate", "data.json", *flags)
    cli("regenerate", source, *flags, "--limit", limit)
    for split in ("train", "test"):
        config, file = f"data_limit{limit}_loss", Path(f"{split}.json")
        assert "Warning" not in cli("export", config, file, "--split", split).err
        written = json.loads(file.read_text())
        answers = [chat[1]["content"] for chat in hard_bench.load(config)[split]["messages"]]
        assert sorted(row["output"] for row in written) == sorted(answers)
        assert all(row in rows for row in written)


def test_the_training_that_an_earlier_release_did_unasked_is_not_kept(cli, scored, workspace):
    scored("--epochs", 1, "--loss-only")
    origin = scores().origin.model_copy(update={"predictor_identity": None})
    workspace.scores_path("data", "local").write_bytes(
        replace(scores(), origin=origin).to_parquet(())
    )
    cli("regenerate", "data")
    assert epochs() == 0


def test_a_built_in_task_can_be_tried_though_its_images_are_files(cli, standin, workspace):
    name = standin("imagenet").name
    cli("regenerate", name, "--limit", 6, "--batch-size", 3, "--loss-only")
    assert workspace.task_names() == [f"{name}_limit6"]
    assert len(scores(task=f"{name}_limit6").table) == 6
    cli("verify")


def test_a_chat_that_the_template_refuses_is_named_and_gets_no_score(cli, tmp_path):
    strict = "{{ raise_exception('No cats') if 'CAT' in messages[0].content else '' }}"
    model = language_model(tmp_path / "strict", template=strict + CHAT_TEMPLATE)
    rows = chats(8)
    rows[4]["messages"][0]["content"] = "CAT"
    flags = ("--predictor", model, "--no-test", "--learnable", "--loss-only", "--k", "100%")
    said = cli("regenerate", write_rows("data.jsonl", rows), *flags).err
    assert "data.jsonl, line 5" in said and "No cats" in said
    for name in ("loss", "ifd"):
        assert np.flatnonzero(np.isnan(scores().values(name))).tolist() == [4]


def test_a_chat_may_hold_the_marks_by_which_a_template_is_probed(cli, model):
    rows = chats(4)
    rows[0]["messages"][-1]["content"] = "HardBenchMark HardBenchThoughtEnd"
    flags = ("--predictor", model, "--no-test", "--loss-only")
    cli("regenerate", write_rows("data.jsonl", rows), *flags)
    assert np.isfinite(scores().values("loss")).all()
