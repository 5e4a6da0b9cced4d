"""A predictor behind the harness's back ends, against the same model loaded here."""

import gc
from pathlib import Path

import numpy as np
import pytest
import tenacity
from completions_server import serve
from language_tasks import CHAT_TEMPLATE, chats, harness_task, language_model, write_rows
from lm_eval.models import api_models

from hard_bench.records.scores import Scores
from hard_bench.regenerate import predictor, score_rows

KEY = "sk-0123456789abcdef"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return language_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture
def server(model, monkeypatch):
    monkeypatch.setattr(api_models, "wait_exponential", lambda **_: tenacity.wait_none())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve(model) as served:
        yield served


@pytest.fixture
def ask(cli, model, server):
    write_rows("data.jsonl", chats(12))

    def run(*flags, source="data.jsonl", more="", status=0):
        backend = ("--backend", "local-completions", "--model-args", f"base_url={server.url}{more}")
        return cli("regenerate", source, "--predictor", model, *backend, *flags, status=status)

    return run


def scores(home="hard-bench", task="data"):
    return Scores.read(Path(home, "scores", task, "local.parquet"))


def assert_same(found, expected):
    assert found.names == [name for name in expected.names if name != "gradnorm"]
    for name in found.names:
        np.testing.assert_allclose(found.values(name), expected.values(name), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("more", ["", ",num_concurrent=3,batch_size=2"])
def test_chats_get_the_local_losses_and_ifd_though_requests_fail(cli, model, server, ask, more):
    server.statuses = [None, 429, None, 503]
    ask("--learnable", more=more)
    assert not server.statuses
    cli("regenerate", "data.jsonl", "--predictor", model, "--learnable", "--home", "local")
    assert_same(scores(), scores("local"))
    assert scores().origin.settings["backend"] == "local-completions"
    cli("verify")


def test_a_template_that_rewrites_earlier_answers_gives_the_local_losses(cli, ask, tmp_path):
    shortened = "{{ m.content if loop.last else m.content[-4:] }}<|end|>{% endgeneration %}"
    template = CHAT_TEMPLATE.replace("{{ m.content }}<|end|>{% endgeneration %}", shortened)
    flags = ("--predictor", language_model(tmp_path / "other", template=template), "--loss-only")
    ask(*flags)
    cli("regenerate", "data.jsonl", *flags, "--home", "local")
    assert not np.isnan(scores().values("loss")).any()
    assert_same(scores(), scores("local"))


def test_questions_get_the_local_scores_from_a_server_and_from_a_model_class(cli, model, ask):
    flags = ("--include-path", harness_task("tasks"), "--limit", 6)
    ask(*flags, source="lm_eval:quiz")
    cli("regenerate", "lm_eval:quiz", *flags, "--predictor", model, "--home", "local")
    in_process = ("--backend", "hf", "--model_args", f"pretrained={model},device=cpu")
    cli("regenerate", "lm_eval:quiz", *flags, *in_process, "--home", "hf")
    for home in ("hard-bench", "hf"):
        assert_same(scores(home, "quiz_limit6"), scores("local", "quiz_limit6"))


def test_a_run_that_the_server_ended_asks_only_for_the_rest(server, ask, monkeypatch):
    monkeypatch.setattr(score_rows, "SHARD_SECONDS", 0)
    monkeypatch.setattr(predictor, "_TOKENS_PER_SERVED_BATCH", 1)
    ask("--home", "whole")
    needed, server.prompts, server.statuses = len(server.prompts), [], [*7 * [None], *3 * [500]]
    assert "HTTP 500" in ask(status=2).err
    assert "resuming with" in ask(more=",max_retries=5").err
    # The server is tried out once more, and a chat's first turn may be asked again.
    assert len(server.prompts) <= needed + 2
    assert_same(scores(), scores("whole"))


def test_a_row_that_the_harness_would_cut_gets_no_score(cli, model, ask):
    cli("regenerate", "data.jsonl", "--predictor", model, "--loss-only", "--home", "local")
    whole = scores("local")
    sizes = whole.values("prompt_tokens") + whole.values("answer_tokens")
    limit = int(np.median(sizes))
    assert "no score" in ask(more=f",max_length={limit + 2}").err
    expected = np.where(sizes <= limit, whole.values("loss"), np.nan)
    np.testing.assert_allclose(scores().values("loss"), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda ids: ids[-45:], "--max-length"),
        (lambda _: [7], "echo"),
        (lambda ids: [each // 2 for each in ids], "another vocabulary"),
    ],
)
def test_a_server_that_reads_other_tokens_is_refused(server, ask, workspace, change, cause):
    server.change = change
    assert cause in ask(status=2).err
    assert not workspace.record("data")


@pytest.mark.parametrize("speed", ["", ",num_concurrent=2"])
def test_no_key_reaches_a_file_or_a_message(cli, server, ask, monkeypatch, caplog, speed):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    more, said = f"?key={KEY}q,auth_token={KEY}t{speed}", []
    for status in (400, 401):
        server.statuses = [None, *50 * [status]]
        said.append(ask(more=more, status=2))
        assert f"HTTP {status}" in said[-1].err
    server.statuses = [500]
    said += [ask(more=more), cli("regenerate", "data", status=2)]
    assert "--model-args" in said[-1].err and set(server.keys) == {f"Bearer {KEY}"}
    gc.collect()  # A failed request's task is logged when it is freed.
    assert KEY not in "".join([caplog.text, *(each.out + each.err for each in said)])
    for path in filter(Path.is_file, Path("hard-bench").rglob("*")):
        assert KEY.encode() not in path.read_bytes() and b"127.0.0.1" not in path.read_bytes()


@pytest.mark.parametrize(
    ("flags", "fix"),
    [
        (("--epochs", 1), "Leave out --epochs"),
        (("--no-loss-only",), "Leave out --no-loss-only"),
        (("--backend", "local-chat-completions"), "/v1/completions"),
        (("--backend", "nothing"), "local-completions"),
        (("--model-args", "timeout=5"), "base_url="),
        (("--model-args", KEY), "pairs"),
    ],
)
def test_what_a_back_end_cannot_do_is_refused_before_any_request(server, ask, flags, fix):
    said = ask(*flags, status=2).err
    assert fix in said and KEY not in said and not server.keys
