import json
import re
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from queue import Queue
from unittest.mock import patch
from urllib.parse import urlsplit

import datasets
import pytest
from own_datasets import text_rows, write_csv, write_images
from reviewing import give, held, log_of, own_task, store_of, text_task

import hard_bench
from hard_bench import HardBenchError
from hard_bench.labels import verdicts
from hard_bench.labels.suspects import ensure_suspects
from hard_bench.records.workspace import Workspace
from hard_bench.review import pages, server
from hard_bench.review.server import create_app
from hard_bench.review.session import ReviewSession, RowRequest
from hard_bench.review.store import ReviewStore, label_titles


@pytest.fixture
def store(workspace, standin, monkeypatch):
    texts = [f"text {row}" for row in range(80)]
    return store_of(workspace, text_task(standin, monkeypatch, texts, [0, 1] * 40), k=3)


@pytest.fixture
def client(store):
    return create_app(ReviewSession(store), None, "random").test_client()


def answer(store, **changes):
    fields = {"row": 0, "content": store.content(0), "verdict": "wrong"}
    return {"reviewer": "first", "order": "random", **fields, **changes}


def queue(store, reviewer, order):
    return store.queue(store.snapshot(), store.known_reviewers().resolve(reviewer), order)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_other_hosts_and_origins_are_refused(store, client, headers):
    assert client.post("/verdict", json=answer(store), headers=headers).status_code in (400, 403)
    assert client.get("/page.js", headers=headers).status_code in (400, 403)
    assert log_of(store) == []
    for path in ("/write/view", "/validate/view"):
        assert client.post(path, json=answer(store), headers=headers).status_code in (400, 403)
        assert client.post(path, json=answer(store)).status_code == 200
    assert client.get("/row/0", headers=headers).status_code in (400, 403)
    own = {"Origin": "http://localhost", "Sec-Fetch-Site": "same-origin"}
    assert client.post("/verdict", json=answer(store), headers=own).status_code == 200


def test_every_route_needs_the_token_and_a_browser_is_opened_without_it(store, client, monkeypatch):
    def fetch(path, method="GET", cookie=""):
        with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
            body = json.dumps(answer(store)) if method == "POST" else None
            headers = {"Content-Type": "application/json", "Cookie": cookie}
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.getheader("Set-Cookie", ""), response.read().decode()

    opened = Queue()
    monkeypatch.setenv("BROWSER", "any")
    monkeypatch.setattr(server.webbrowser, "open", opened.put)
    values = [
        {"row": 0, "size": "image", "name": "write", "suffix": "js"},
        {"row": 0, "size": "thumbnail", "name": "validate", "suffix": "js"},
    ]
    routes = {
        (rule.build(each, append_unknown=False)[1], "POST" if "POST" in rule.methods else "GET")
        for rule in client.application.url_map.iter_rules()
        for each in values
    }
    assert {("/verdict", "POST"), ("/image/0", "GET"), ("/", "GET")} < routes
    with server.serving(ReviewSession(store), server.listen(0), None, "random", True) as url:
        token = urlsplit(url).query
        name = f"hard-bench-{urlsplit(url).port}"
        for path, method in routes:
            for query, cookie in [
                ("", ""),
                ("?token=", f"{name}="),
                ("?token=%C3%A9", f"{name}=x"),
            ]:
                status, given, text = fetch(path + query, method, cookie)
                assert (status, given) == (403, "") and "hard-bench review" in text
        assert log_of(store) == []
        status, cookie, _ = fetch(f"/?{token}")
        assert status == 200 and "HttpOnly" in cookie and "SameSite=Strict" in cookie
        assert fetch("/verdict", "POST", cookie.partition(";")[0])[0] == 200

        # Other accounts can read a browser's command line, so what stands there works once.
        ticket = urlsplit(opened.get(timeout=60)).query
        assert fetch(f"/?{ticket}")[:2] == (200, cookie) and fetch(f"/?{ticket}")[0] == 403


def test_the_page_runs_only_its_own_scripts_and_serves_only_its_own_files(store, client):
    policy = client.get("/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    for path in ("/app.py", "/page.html.jinja", "/image/0", "/guess/0"):
        assert client.get(path).status_code == 404
    for path in ("/", "/write", "/validate"):
        assert client.get(path, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 200
    as_form = client.post("/verdict", data=json.dumps(answer(store)), content_type="text/plain")
    assert as_form.status_code == 415


@pytest.mark.parametrize(
    "changes",
    [
        {"row": -80},
        {"row": 80},
        {"row": 1},
        {"verdict": "maybe"},
        {"label": 0},
        {"label": 2},
        {"label": 1, "verdict": "correct"},
        {"reviewer": " "},
        {"reviewer": "x" * 81},
        {"reviewer": "\x1b[2J"},
    ],
)
def test_a_faulty_verdict_is_refused(store, client, changes):
    response = client.post("/verdict", json=answer(store, **changes))
    assert response.status_code in (400, 409) and response.json["error"]
    assert log_of(store) == []


def test_a_page_of_another_review_is_told_to_reload(store, client):
    elsewhere = store_of(Workspace(Path("other").absolute()), store.source, k=3)
    for other, status in [
        (ReviewSession(elsewhere), 409),
        (ReviewSession(ReviewStore(store.workspace, store.source, "random")), 409),
        (ReviewSession(store, "model"), 409),
        (ReviewSession(store), 200),
    ]:
        page = create_app(other, None, "random").test_client().get("/").text
        mark = {"mark": re.search(r'"mark": "(.*?)"', page)[1]}
        assert log_of(store) == []
        assert client.post("/verdict", query_string=mark, json=answer(store)).status_code == status


def test_a_verdict_that_cannot_be_written_is_not_acknowledged(store, client):
    (store.workspace.root / "verdicts").symlink_to("gone")
    response = client.post("/verdict", json=answer(store))
    assert response.status_code == 409 and "Cannot write" in response.json["error"]


def test_it_listens_on_loopback_and_names_a_taken_port(monkeypatch):
    with server.listen(0) as first:
        host, port = first.getsockname()
        assert host == "127.0.0.1"
        with pytest.raises(HardBenchError, match="--port"):
            server.listen(port)
        monkeypatch.setattr(server, "DEFAULT_PORT", port)
        with server.listen(None) as second:
            assert second.getsockname()[1] != port


def test_the_splits_follow_a_running_review_and_fill_no_cache(store, monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    give(store, "first", 0, "wrong")
    store.refresh()
    names = ("sst2_loss", "sst2_loss_reviewed")
    for name in names:
        datasets.load_dataset("hard-bench", name)
    refreshed, refresh = threading.Semaphore(0), store.refresh
    monkeypatch.setattr(store, "refresh", lambda **how: (refresh(**how), refreshed.release()))
    monkeypatch.setattr(server, "_QUIET_SECONDS", 0.01)
    with server.serving(ReviewSession(store), server.listen(0), None, "random") as url:
        for row in (1, 2):
            body = json.dumps(answer(store, row=row, content=store.content(row))).encode()
            connection = HTTPConnection(urlsplit(url).netloc)
            path = f"/verdict?{urlsplit(url).query}"
            connection.request("POST", path, body, {"Content-Type": "application/json"})
            assert connection.getresponse().status == 200 and refreshed.acquire(timeout=60)
            connection.close()
            assert row not in store.workspace.record("sst2").splits["loss_reviewed"].rows
    entries = [list(tmp_path.glob(f"cache/hard-bench/{n}/*/*/dataset_info.json")) for n in names]
    assert list(map(len, entries)) == [1, 2]
    # Elsewhere, the literal call is served from the cache.
    monkeypatch.chdir(tmp_path)
    assert min(datasets.load_dataset("hard-bench", names[1])["train"]["row"]) == 3


def test_reviewers_get_different_rows_from_any_servers(store, monkeypatch):
    def shown(name):
        session = ReviewSession(ReviewStore(store.workspace, store.source, "loss"))
        return session.view(RowRequest(reviewer=name, order="random"))["item"]["row"]

    rows = [shown(name) for name in ("first", "second", "first")]
    assert rows[0] == rows[2] != rows[1]
    monkeypatch.setattr(pages, "_CLAIM_SECONDS", -1)
    assert shown("third") == rows[0]


def test_writers_that_share_only_the_files_lose_nothing(store):
    def work(name):
        own = ReviewStore(store.workspace, store.source, "loss")
        for row in range(10):
            give(own, name, row, "correct")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, "abc"))
    assert len(held(store)) == len(log_of(store)) == 30
    assert queue(store, "d", "random") == []


def test_a_tie_waits_for_a_third_reviewer(store):
    give(store, "first", 1, "correct")
    give(store, "first", 0, "correct")
    assert sorted(queue(store, "second", "random")) == [2, 3, 4, 5]
    assert sorted(queue(store, "second", "second")) == [0, 1]
    give(store, "second", 0, "wrong")
    assert 0 not in queue(store, "first", "random")
    assert 0 in queue(store, "third", "random")
    assert queue(store, "third", "second") == [0, 1]


@pytest.fixture
def disputed(workspace):
    """Two reviewers reject row 0 of a task with three labels, and choose different ones."""
    path = write_csv("notes.csv", text_rows(60, labels=("a", "b", "c")))
    store = store_of(workspace, own_task(workspace, path), k=2)
    for step, name in enumerate(("ann", "bob"), start=1):
        give(store, name, 0, "wrong", int(store.labels[0] + step) % 3)
    return store


def test_reviewers_who_choose_different_labels_disagree_everywhere(disputed, cli):
    def everywhere():
        status = json.loads(cli("review", "notes_loss", "--status", "--json").out)
        cleaned = json.loads(cli("export", "notes", "c.csv", "--clean", "--replace", "--json").out)
        rows = disputed.workspace.record("notes").splits["loss_reviewed"].rows
        counts = [cleaned["cleaning"][name] for name in ("tied", "corrected", "wrong")]
        least_wrong = status["review"]["error_rate"]["low"]
        return status["agreement"]["share"], counts, 0 in rows, least_wrong

    # Both say that the label is an error, so it counts as a whole one.
    assert everywhere() == (0, [1, 0, 0], True, pytest.approx(1 / 6))
    view = ReviewSession(disputed).view(RowRequest(reviewer="cy", order="second"))
    assert view["item"]["row"] == 0 and "agree 0% of the time" in view["summary"][-1]
    assert 0 in queue(disputed, "cy", "random")
    give(disputed, "cy", 0, "wrong", int(disputed.labels[0] + 1) % 3)
    assert everywhere() == (pytest.approx(1 / 3), [0, 1, 0], False, pytest.approx(1 / 6))
    cli("verify")


def test_of_two_labels_the_right_one_need_not_be_named_to_agree(store, cli):
    give(store, "first", 0, "wrong", 1)
    give(store, "second", 0, "wrong")
    assert "agree 100% of the time" in cli("review", "sst2_loss", "--status").out


def test_a_split_stored_without_comparing_labels_verifies_until_it_is_made_anew(
    disputed, workspace, cli
):
    with patch.object(verdicts, "_leading_labels", lambda _: []):
        disputed.refresh()
    stored = workspace.record("notes").model_copy(update={"compares_labels": False})
    stored.write(workspace.record_path("notes"))
    cli("verify")
    assert 0 not in hard_bench.load("notes_loss_reviewed")["train"]["row"]
    cli("review", "notes_loss", "--status")
    assert 0 in hard_bench.load("notes_loss_reviewed")["train"]["row"]
    cli("verify")


def test_second_opinions_start_with_ties_though_a_model_has_judged_every_row(store):
    for row in range(6):
        give(store, "some-llm", row, "correct", kind="model")
    for reviewer, row, verdict in [("a", 4, "correct"), ("a", 5, "correct"), ("b", 5, "wrong")]:
        give(store, reviewer, row, verdict)
    assert queue(store, "c", "second")[:2] == [5, 4]


def test_a_person_whose_name_was_lent_to_a_model_stays_a_person(store):
    for row, kind in enumerate([None, "model", None]):
        give(store, "first", row, "correct", kind=kind)
    assert [each.kind for each in log_of(store)] == ["person", "model", "person"]


def test_a_name_in_another_case_is_no_second_vote(store):
    give(store, "First  One", 0, "wrong")
    give(store, " first one", 0, "correct")
    assert held(store) == {("First One", 0): ("correct", None)}


def test_the_random_order_gives_an_error_rate_from_a_part(store):
    store = store_of(store.workspace, store.source, k=35)
    session, asked = ReviewSession(store), RowRequest(reviewer="first", order="random")
    for turn in range(24):
        item = session.view(asked)["item"]
        give(store, "first", item["row"], "correct" if turn % 4 else "wrong")
    rate = store.snapshot().state.summary.error_rate
    assert (rate.method, rate.rows, rate.estimate) == ("random sample", 24, 0.25)


def test_copies_of_a_row_are_shown_once(workspace, standin, monkeypatch):
    store = store_of(workspace, text_task(standin, monkeypatch, list("abab"), [0, 1, 0, 1]), k=2)
    assert sorted(row % 2 for row in queue(store, "first", "random")) == [0, 1]


def test_an_open_review_follows_a_rebuild(store, standin, monkeypatch):
    assert len(queue(store, "first", "random")) == 6
    store_of(store.workspace, store.source, k=5)
    assert len(queue(store, "first", "random")) == 10
    store_of(store.workspace, text_task(standin, monkeypatch, list("abcd"), [0, 1, 0, 1]), k=1)
    with pytest.raises(HardBenchError, match="review again"):
        store.snapshot()


def test_an_open_review_stops_when_a_label_is_renamed_and_lapsed_verdicts_are_counted(
    workspace, capsys
):
    def store_with(labels):
        path = write_csv("mine.csv", text_rows(labels=labels))
        test = write_csv("test.csv", text_rows(seed=1, labels=labels))
        return store_of(workspace, own_task(workspace, path, test=str(test), replace=True), k=3)

    old = store_with(("no", "yes"))
    for row in range(3):
        give(old, "first", row, "correct")
    new = store_with(("no", "yes indeed"))
    assert new.source.fingerprint == old.source.fingerprint
    assert "1 of 3 verdicts lapsed" in capsys.readouterr().err
    with pytest.raises(HardBenchError, match="other data now"):
        give(old, "first", 3, "wrong")
    give(new, "first", 3, "wrong")
    with pytest.raises(HardBenchError, match="other data now"):
        old.refresh()


def test_autofiltered_splits_follow_new_suspects(workspace, cli):
    store = store_of(workspace, own_task(workspace, write_images("mine", "ab", each=10)), k=3)
    path = workspace.suspects_path("mine")
    with warnings.catch_warnings(action="ignore"):
        found = ensure_suspects(workspace, store.source)
        other = found.header.model_copy(update={"features": "a network", "identities": ()})
        replace(found, header=other, flagged=~found.flagged).write(path)
        cli("build", "mine", "--drop-suspects")
        cli("review", "mine_loss", "--judge", "pixels", "--status")
    assert "linear model on pixels" in workspace.card_path.read_text()
    cli("verify")


def test_wordnet_ids_get_english_names():
    assert label_titles(["n01440764", "n99999999"]) == [
        "tench, Tinca tinca (n01440764)",
        "n99999999",
    ]


def test_the_status_has_the_agreement_and_the_advice(store, cli):
    for row, verdict in enumerate(["correct", "correct", "wrong", "wrong"]):
        give(store, "first", row, verdict)
        give(store, "second", row, "correct" if row == 3 else verdict)
    figures = json.loads(cli("review", "sst2_loss_reviewed", "--budget", 300, "--json").out)
    # Of 8 verdicts 5 are `correct`, so two of them match by chance 26 times in 56.
    assert figures["agreement"]["share"] == 0.75
    assert figures["agreement"]["alpha"] == pytest.approx((0.75 - 26 / 56) / (30 / 56))
    assert (figures["undecided"], figures["advice"]["triple"]["rows"]) == (4, 100)
    text = cli("review", "sst2_loss", "--status").out
    assert "agree 75% of the time" in text and "spend" not in text
    assert "spend 4 verdicts" in cli("review", "sst2_loss", "--budget", 4).out
    assert not store.workspace.suspects_path("sst2").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sst3"], "no task 'sst3'"),
        (["sst2_loss", "--suspects", "5"], "--suspects"),
        (["sst2_scores"], "Try: sst2_loss"),
        (["sst2_random_autofiltered"], "Try: sst2_random"),
        (["sst2_el2n"], "no score 'el2n'"),
        (["sst2_loss", "--judge", "pixels"], "takes tfidf"),
        (["sst2_loss", "--budget", "2"], "--budget"),
        (["sst2_loss", "--export", "sheet.txt"], ".csv or .xlsx"),
        (["sst2_loss", "--import", "absent.csv"], "no file absent.csv"),
    ],
)
def test_a_mistake_in_the_command_is_named(store, cli, arguments, message):
    assert message in cli("review", *arguments, "--status", status=2).err
