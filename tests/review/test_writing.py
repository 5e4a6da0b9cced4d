"""Writing and validating through the server's routes."""

import json
import shlex
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
import torch
import transformers
from own_datasets import write_images
from reviewing import (
    a_check,
    a_try,
    give,
    log_of,
    own_task,
    served,
    store_of,
    text_task,
    write_logs,
)
from tiny_models import text_model

from hard_bench import HardBenchWarning
from hard_bench.models.loading import load_classifier
from hard_bench.review import writing
from hard_bench.review.server import create_app
from hard_bench.review.session import ReviewSession
from hard_bench.review.store import ReviewStore
from hard_bench.rounds.written import read_logs, validated_examples

LABELS = ("negative", "positive")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    options = {"initializer_range": 0.5, "id2label": dict(enumerate(LABELS))}
    return text_model(tmp_path_factory.mktemp("model"), **options)


@pytest.fixture(scope="module")
def reference(folder):
    """The probabilities, from Transformers alone."""
    network = transformers.AutoModelForSequenceClassification.from_pretrained(folder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    @torch.no_grad()
    def probabilities(*texts):
        return network(**tokenizer(*texts, return_tensors="pt")).logits[0].softmax(0).tolist()

    return probabilities


@pytest.fixture
def rounds(folder, monkeypatch):
    """A list of round numbers. The last has the current model."""

    @dataclass(frozen=True)
    class Model:
        round: int
        name: str
        task: object

        def load(self):
            return load_classifier(folder, self.task, seed=0)

    numbers = [1]

    def current(_, task):
        return Model(numbers[-1], f"m{numbers[-1]}", task)

    monkeypatch.setattr(writing, "current_model", current)
    return numbers


@pytest.fixture
def store(workspace, standin, monkeypatch):
    texts = ["the test row .", "test two", "it 's a river", "ten boats"]
    return store_of(workspace, text_task(standin, monkeypatch, texts, [0, 1, 0, 1]), k=1)


class Server:
    """It shares only the files with any other."""

    def __init__(self, store, kind=None):
        session = ReviewSession(ReviewStore(store.workspace, store.source, "loss"), kind)
        self.client = create_app(session, None, "random").test_client()

    def __call__(self, path, reviewer, **body):
        return self.client.post(path, json={"reviewer": reviewer, **body}).json

    def write(self, reviewer, label, *texts):
        return self("/write/try", reviewer, texts=texts, label=label)

    def check(self, reviewer, tried, verdict, label=None):
        return self("/validate/check", reviewer, example=tried.id, verdict=verdict, label=label)

    def shown(self, reviewer):
        return (self("/validate/view", reviewer)["item"] or {}).get("example")


def tries_of(store):
    return read_logs(store.workspace, store.task.name)[0]


def test_a_try_gets_the_models_own_probabilities_and_is_logged(store, rounds, reference):
    server, texts = Server(store), ["green lamp", "the river sings", "ten\nboats 🙂 <b>"]
    for turn, text in enumerate(texts):
        expected = reference(text)
        label = turn % 2
        answer = server.write("a", label, f" {text}\r\n")["answer"]
        assert dict(answer["ranked"]) == pytest.approx(dict(zip(LABELS, expected, strict=True)))
        assert answer["fooled"] == (expected[label] < 0.5)
    assert [each.inputs for each in tries_of(store)] == [{"sentence": text} for text in texts]


def test_pairs_are_written_and_a_test_pair_leaks_in_either_order(
    workspace, standin, monkeypatch, rounds, reference
):
    pairs = [("the river", "waits"), ("a", "b"), ("green lamp", "sings")]
    source = text_task(standin, monkeypatch, pairs, [0, 1, 0], LABELS, "rte")
    server = Server(store_of(workspace, source, k=1))
    assert "test set" in server.write("a", 0, "waits", "The river")["error"]
    assert "training set" in server.write("a", 0, *pairs[2])["error"]
    assert "“sentence2” has no words" in server.write("a", 0, "lamp", "")["error"]
    assert "64 tokens" in server.write("a", 0, "lamp " * 40, "ten " * 40)["error"]
    ranked = dict(server.write("a", 0, "sings", "green lamp")["answer"]["ranked"])
    assert ranked["negative"] == pytest.approx(reference("sings", "green lamp")[0])


def test_a_pair_keeps_its_order_in_a_log_whose_keys_were_reordered(workspace, standin, monkeypatch):
    source = text_task(standin, monkeypatch, ["ab", "cd"], [0, 1], LABELS, "rte")
    turned = a_try("", "a").model_copy(update={"inputs": {"sentence2": "y", "sentence1": "x"}})
    server = Server(store_of(workspace, source, k=1))
    write_logs(workspace, "rte", [a_try("of an earlier import", "a"), turned])
    shown = server("/write/view", "a")["tries"]
    assert [each["texts"] for each in shown] == [["x", "y"], ["of an earlier import"]]


def test_what_is_refused_is_explained_and_is_no_try(store, rounds):
    server = Server(store)
    for label, texts, message in [
        (0, [""], "no words"),
        (0, [" \u200b\n…"], "no words"),
        (0, ["x" * 4001], "4,001 characters"),
        (0, ["x" * 70_000], "too long"),
        (0, ["a\x00b"], "U+0000"),
        (0, ["a\ud800b"], "U+D800"),
        (0, ["lamp " * 63], "only 64 tokens"),
        (0, ["lamp " * 500], "only 64 tokens"),
        (1, ["The  TEST row"], "test set"),
        (1, ["It’s a river!"], "training set"),
        (2, ["lamp"], "Reload"),
        (-1, ["lamp"], "Reload"),
        (0, ["lamp", "lamp"], "Reload"),
    ]:
        assert message in server.write("a", label, *texts)["error"]
    assert "name" in server.write(" ", 0, "lamp")["error"]
    assert tries_of(store) == []
    assert "answer" in server.write("a", 0, "lamp " * 62)


def test_a_repeat_is_refused_unless_its_label_or_the_model_is_new(store, rounds, reference):
    server, right = Server(store), int(reference("green lamp")[1] > 0.5)
    first = server.write("a", right, "green lamp")["answer"]["id"]
    assert "You tried this" in server.write("A", right, "Green lamp!")["error"]
    assert "withdraw that try" in server.write("a", 1 - right, "green lamp")["error"]
    told = server.write("b", right, "green lamp")["error"]
    assert "Somebody else" in told and not any(label in told for label in LABELS)

    def withdraw(name, verdict):
        return server("/write/withdraw", name, example=first, verdict=verdict)

    assert "Only its writer" in withdraw("b", "withdrawn")["error"]
    for verdict, status in [("withdrawn",) * 2, ("undone", "not fooled"), ("withdrawn",) * 2]:
        assert withdraw("a", verdict)["tries"][0]["status"] == status
    assert "restore" in server.write("a", right, "green lamp")["error"]
    assert server.write("a", 1 - right, "green lamp")["answer"]["fooled"]
    assert "tried again since" in withdraw("a", "undone")["error"]

    missed = int(reference("river")[1] > 0.5)
    server.write("a", missed, "river")
    rounds.append(2)
    assert "You tried this" in server.write("a", 1 - right, "green lamp")["error"]
    assert server.write("a", missed, "river")["model"] == {"round": 2, "name": "m2"}
    assert [each.round for each in tries_of(store)] == [1, 1, 1, 2]


def test_servers_that_share_only_the_files_log_each_text_once(store, rounds):
    servers = {name: Server(store) for name in "ab"}
    for name, server in servers.items():
        assert server("/write/prepare", name) == {}

    def work(name):
        return sum("answer" in servers[name].write(name, 0, f"lamp {n}") for n in range(12))

    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(work, servers)) == len(tries_of(store)) == 12


def test_a_server_that_is_stopped_lets_the_model_finish_loading(store, rounds, monkeypatch):
    loading, stopped, loaded = (threading.Event() for _ in range(3))

    def load(*_):
        loading.set()
        stopped.wait(60)
        time.sleep(0.2)
        loaded.set()

    monkeypatch.setattr(writing.TargetModel, "_classifier", load)
    monkeypatch.setattr(store, "refresh", stopped.set)
    with served(store) as url, closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        path, body = f"/write/prepare?{urlsplit(url).query}", json.dumps({"reviewer": "a"})
        connection.request("POST", path, body, {"Content-Type": "application/json"})
        assert loading.wait(60)
    assert loaded.is_set()


def test_a_try_that_cannot_be_logged_gets_no_answer(store, rounds):
    (store.workspace.root / "written").symlink_to("gone")
    assert "Cannot write" in Server(store).write("a", 0, "lamp")["error"]


@pytest.mark.parametrize("while_serving", [False, True])
def test_lost_logs_of_tries_and_checks_come_back_whole(store, rounds, cli, while_serving):
    # As an earlier release left them, with no copy.
    theirs = a_try("a hit", "a")
    write_logs(store.workspace, "sst2", [theirs])
    server = Server(store)
    server.write("b", 0, "lamp")
    server.check("b", theirs, "labelled", 1)
    tries, checks = read_logs(store.workspace, "sst2")
    shutil.rmtree(store.workspace.root / "written")
    with pytest.warns(HardBenchWarning, match="2 tries|1 check") as told:
        assert len(validated_examples(store.workspace, store.source)) == 1
        if while_serving:
            server.write("b", 0, "river")
    cli(*shlex.split(str(told[0].message).partition("run: hard-bench ")[2]))
    shutil.rmtree(store.workspace.root / "data")
    later, checked = read_logs(store.workspace, "sst2")
    assert (later[:2], len(later), checked) == (tries, 2 + while_serving, checks)


def test_a_validator_is_shown_the_text_alone(store, rounds):
    hit, miss = a_try("a hit", "the writer"), a_try("a miss", "the writer", fooled=False)
    write_logs(store.workspace, "sst2", [miss, hit])
    server = Server(store)
    view = server("/validate/view", "b")
    assert (view["item"], view["left"]) == (
        {"example": hit.id, "texts": [["sentence", "a hit"]], "given": None},
        1,
    )
    assert not any(word in json.dumps(view) for word in (*LABELS, "writer", "0.75"))
    assert server("/write/view", "b")["tries"] == []
    agreeing, differing = (server.check("b", hit, "labelled", label) for label in (1, 0))
    assert agreeing | {"last": None} == differing | {"last": None}
    assert server.check("b", hit, "undone")["item"] == view["item"]
    for tried, verdict, label in [
        (miss, "labelled", 1),
        (a_try("absent", "a"), "labelled", 1),
        (hit, "labelled", 2),
        (hit, "labelled", None),
        (hit, "ambiguous", 1),
        (hit, "withdrawn", None),
    ]:
        assert server.check("b", tried, verdict, label)["error"]
    assert len(read_logs(store.workspace, "sst2")[1]) == 3


@pytest.mark.parametrize("kind", [None, "model"])
def test_the_server_refuses_a_writers_own_check(store, kind):
    tried = a_try("a hit", "Zoë Lee")
    write_logs(store.workspace, "sst2", [tried])
    server = Server(store, kind)
    for name in ("Zoë Lee", "ZOE\u0308  LEE", "ＺｏëＬｅｅ", "Zoë\u200b Lee"):
        view = server("/validate/view", name)
        assert (view["item"], view["own"]) == (None, 1)
        assert "You wrote this" in server.check(name, tried, "labelled", 1)["error"]
    assert read_logs(store.workspace, "sst2")[1] == []


def test_undecided_examples_come_first_then_second_opinions(store):
    once, twice, tied, withdrawn, by_model, new = tries = [a_try(text, "a") for text in "uvwxyz"]
    checks = [a_check(each, "b", "positive") for each in (once, twice, tied)]
    checks += [a_check(twice, "c", "positive"), a_check(tied, "c", "ambiguous")]
    checks += [a_check(withdrawn, "a", "withdrawn"), a_check(by_model, "x", "positive", "model")]
    write_logs(store.workspace, "sst2", tries, checks)
    people, models = Server(store), Server(store, "model")
    assert [models("/validate/view", name)["left"] for name in "xy"] == [1, 2]
    assert (people.shown("d"), people.shown("e")) == (tied.id, once.id)
    for each in (tied, by_model, new, once):
        assert people.shown("d") is not None
        people.check("d", each, "labelled", 1)
    assert people.shown("d") is None
    assert len(validated_examples(store.workspace, store.source)) == 5


def test_a_model_stays_a_model_on_every_page_without_the_flag(store, rounds):
    theirs = a_try("a hit", "a")
    write_logs(store.workspace, "sst2", [theirs])
    Server(store, "model").write("some-llm", 0, "lamp")
    server = Server(store)
    server.write("Some-LLM", 0, "river")
    server.check("some-llm", theirs, "labelled", 1)
    give(store, "some-llm", 0, "correct")
    tries, checks = read_logs(store.workspace, "sst2")
    assert [each.kind for each in (*tries[1:], *checks, *log_of(store))] == ["model"] * 4
    assert validated_examples(store.workspace, store.source)[0].validated_by == "model"


def test_the_status_has_each_rounds_figures(store, rounds, cli):
    tries = [a_try(text, "a", fooled=text < "c") for text in "abcd"]
    write_logs(store.workspace, "sst2", tries, [a_check(tries[0], "b", "positive")])
    text = cli("review", "sst2_loss", "--status").out
    assert "error rate: 25.0%" in text and "Waiting: 1" in text and "per success: 4.0" in text
    assert Server(store)("/write/view", "b")["summary"][0] in text
    figures = json.loads(cli("review", "sst2_loss", "--status", "--json").out)["writing"]
    assert figures["obstacle"] is None
    assert [(each["rate"], each["waiting"]) for each in figures["rounds"]] == [(0.25, 1)]


def test_a_text_that_the_data_has_come_to_hold_is_not_promised_to_the_next_round(
    store, rounds, cli
):
    tries = [a_try(text, "a") for text in ("a new text", "Ten boats!", "Test two")]
    write_logs(store.workspace, "sst2", tries, [a_check(each, "b", "positive") for each in tries])
    figures = json.loads(cli("review", "sst2_loss", "--status", "--json").out)["writing"]
    assert figures["for_next_round"] == len(validated_examples(store.workspace, store.source)) == 1
    assert Server(store)("/write/view", "b")["summary"][-1].startswith("1 validated example will")


def test_without_a_model_or_texts_the_cause_and_the_command_are_named(store, workspace, cli):
    images = store_of(workspace, own_task(workspace, write_images("mine", "ab", each=10)), k=3)
    for each, cause in [(store, "model"), (images, "images")]:
        server, command = Server(each), f"hard-bench rounds {each.task.name}"
        for told in (
            server("/write/view", "a")["obstacle"],
            server("/validate/view", "a")["obstacle"],
            server.write("a", 0, "lamp")["error"],
        ):
            assert cause in told and command in told
        assert command not in cli("review", each.config, "--status").out
