"""The rules that hold when the logs are read, whatever wrote them."""

import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reviewing import a_check, a_try, text_task, write_logs
from scipy.stats import binomtest

from hard_bench import HardBenchError
from hard_bench.records.logs import Log
from hard_bench.records.written import Try
from hard_bench.rounds.written import (
    figures_of,
    outcomes,
    read_logs,
    validated_examples,
    writing_figures,
    writing_lines,
)
from hard_bench.same_text import name_key, text_key

QUICK = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def statuses(tries, checks=()):
    return [each.status for each in outcomes(tries, checks)]


@pytest.mark.parametrize(
    ("said", "status"),
    [
        ([], "waiting"),
        (["b positive"], "validated"),
        (["b negative"], "rejected"),
        (["b ambiguous"], "rejected"),
        (["b positive", "c negative"], "waiting"),
        (["b positive", "c ambiguous", "d positive"], "validated"),
        (["b positive", "c ambiguous", "d negative"], "rejected"),
        (["b positive", "b undone"], "waiting"),
        (["b negative", "B positive"], "validated"),
        (["b positive", "B positive", "c negative"], "waiting"),
        (["b positive", "a withdrawn"], "withdrawn"),
        (["b positive", "a withdrawn", "a undone"], "validated"),
        (["b positive", "c withdrawn"], "validated"),
        (["a withdrawn model"], "waiting"),
        (["a positive model"], "waiting"),
        (["x positive model"], "validated"),
        (["x positive model", "y positive model", "b negative"], "rejected"),
    ],
)
def test_validators_decide_by_majority_and_people_before_models(said, status):
    tried = a_try("some text", "a")
    assert statuses([tried], [a_check(tried, *each.split()) for each in said]) == [status]


@pytest.mark.parametrize(
    "spelling",
    [
        "zoë strauß",
        "ZOË STRAUSS",
        " Zoë\u00a0 Strauß",
        "ZoëStrauß",
        "Zoe\u0308 Strauß",
        "Ｚｏë Ｓｔｒａｕß",
        "Zo\u200bë Strauß\ufe0f",
        "𝐙oë Strauẞ",
    ],
)
def test_a_writers_own_check_is_ignored_under_any_spelling(spelling):
    tried = a_try("some text", "Zoë Strauß")
    assert statuses([tried], [a_check(tried, spelling, "positive")]) == ["waiting"]
    assert statuses([tried], [a_check(tried, "Zoë Straus", "positive")]) == ["validated"]


@QUICK
@given(st.text(), st.sampled_from(["NFC", "NFD", "NFKC", "NFKD"]))
def test_keys_outlast_a_change_of_form_or_spacing(text, form):
    changed = " ".join(unicodedata.normalize(form, text).split())
    assert name_key(changed) == name_key(text)
    assert text_key([changed]) == text_key([text])


def test_texts_differ_by_more_than_case_spaces_and_punctuation():
    assert text_key(["it 's a “fine” film ."]) == text_key(["It’s a fine film!"])
    texts = (["ab", "c"], ["a", "bc"], ["abc", ""], ["ab", "c 🙂"], ["ab", "ć"])
    assert len(set(map(text_key, texts))) == len(texts)


def test_whoever_tried_a_text_cannot_validate_it_in_a_later_round():
    first, second = a_try("some text", "a", fooled=False), a_try("Some text.", "b", round=2)
    found = statuses([first, second], [a_check(second, "a", "positive")])
    assert found == ["not fooled", "waiting"]


def test_repeats_and_withdrawn_failures_do_not_raise_the_rate():
    hit, miss = a_try("a hit", "a"), a_try("a miss", "a", fooled=False)
    repeats = [hit, a_try("A hit!", "b"), a_try("a hit", "a", round=2), a_try("a miss", "a")]
    checks = [a_check(each, "c", "positive") for each in repeats]
    checks.append(a_check(miss, "a", "withdrawn"))
    (figures,) = figures_of(outcomes([hit, miss, *repeats], checks))
    assert (figures.tries, figures.fooled, figures.validated) == (2, 1, 1)
    assert figures.rate.value == 0.5


def test_the_figures_are_by_round_and_keep_models_apart():
    tries = [a_try(f"text {n}", "a", fooled=n < 7) for n in range(20)]
    tries += [a_try("later", "a", round=2), a_try("by a model", "x", kind="model")]
    said = ["b positive"] * 3 + ["x positive model", "b negative", "a withdrawn"]
    checks = [a_check(tried, *each.split()) for tried, each in zip(tries, said, strict=False)]
    people, models, later = figures = figures_of(outcomes(tries, checks))
    interval = binomtest(4, 20).proportion_ci(method="wilson")
    counts = {"tries": 20, "fooled": 7, "validated": 4, "validated_by_people": 3}
    counts |= {"waiting": 1, "rejected": 1, "withdrawn": 1, "tries_per_success": 5}
    # The shared interval is a little wider than Wilson's on so few tries.
    low, high = (pytest.approx(end, abs=0.025) for end in interval)
    rate = {"rate": 0.2, "low": low, "high": high}
    assert people.to_dict() == {"round": 1, "model": "m1", "writer_kind": "person"} | counts | rate
    assert (models.round, models.writer_kind, models.tries) == (1, "model", 1)
    assert (later.round, later.rate.value, later.tries_per_success) == (2, 0, None)
    lines = writing_lines(figures)
    assert "4 (1 by a model alone)" in lines[0] and "25.0% if all that wait" in lines[0]
    assert "written by models" in lines[1] and "per success" not in lines[2]


@QUICK
@given(
    st.lists(st.tuples(st.sampled_from("pPq"), st.sampled_from("aAb"), st.booleans()), min_size=1),
    st.lists(
        st.tuples(
            st.integers(0, 5),
            st.sampled_from("aAbc"),
            st.sampled_from(["positive", "positive", "negative", "withdrawn", "undone"]),
        )
    ),
)
def test_any_logs_give_each_text_once_and_never_on_a_writers_word(written, said):
    tries = [
        a_try(text, name, fooled=fooled, round=n % 3, label=("positive", "negative")[n % 2])
        for n, (text, name, fooled) in enumerate(written)
    ]
    checks = [a_check(tries[n % len(tries)], name, word) for n, name, word in said]
    found = outcomes(tries, checks)
    valid = [each.tried for each in found if each.status == "validated"]
    assert len({each.inputs["sentence"].lower() for each in valid}) == len(valid)
    for tried in valid:
        agreeing = {
            c.reviewer.lower() for c in checks if (c.example, c.label) == (tried.id, tried.label)
        }
        assert tried.fooled and agreeing - {tried.writer.lower()}
    for each in figures_of(found):
        assert each.fooled == each.validated + each.waiting + each.rejected + each.withdrawn
    assert outcomes(tries * 2, checks * 2) == found


def test_validated_examples_follow_the_data_as_it_is_now(workspace, standin, monkeypatch):
    names = ("mixed", "negative", "positive")
    source = text_task(standin, monkeypatch, ["now tested", "b", "now trained"], [0, 1, 2], names)
    tries = [a_try(text, "a") for text in ("kept", "Now tested.", "now trained", "unchecked")]
    tries += [a_try("label gone", "a", label="neutral"), a_try("column gone", "a", column="body")]
    checks = [a_check(each, "b", each.label) for each in tries if each is not tries[3]]
    write_logs(workspace, "sst2", tries, checks)
    (kept,) = validated_examples(workspace, source)
    assert (kept.id, kept.inputs, kept.label) == (tries[0].id, ("kept",), 2)
    assert (kept.writer_kind, kept.validated_by) == ("person", "person")
    assert writing_figures(workspace, source.task)[0].tries == 6


def test_the_log_outlasts_a_kill_and_an_editor_and_names_what_it_cannot_read(workspace):
    tries = [a_try("one\u2028line é", "a"), a_try("two", "a"), a_try("three", "a")]
    write_logs(workspace, "sst2", tries[:2])
    path = Log(workspace, "sst2", Try).path
    whole = path.read_bytes()
    for saved in (
        b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n")[:-2],
        whole.replace(b"\n", b"\r"),
    ):
        path.write_bytes(saved)
        assert read_logs(workspace, "sst2") == (tries[:2], [])
        write_logs(workspace, "sst2", tries[2:])
        assert read_logs(workspace, "sst2") == (tries, [])
    path.write_bytes(whole[:-9])
    write_logs(workspace, "sst2", tries[2:])
    assert read_logs(workspace, "sst2") == (tries[::2], [])
    fields = json.loads(whole.partition(b"\n")[0])
    for changes, message in [({"format_version": 2}, "Upgrade"), ({"label": "other"}, "line 1")]:
        path.write_text(json.dumps(fields | changes) + "\n")
        with pytest.raises(HardBenchError, match=message):
            read_logs(workspace, "sst2")


def test_lines_of_format_version_1_still_open(workspace):
    common = '{"format_version":1,"kind":"person","time":"2026-01-02T03:04:05Z","label":"yes",'
    path, id_ = Log(workspace, "mine", Try).path, "0" * 32
    path.parent.mkdir(parents=True)
    path.write_text(
        f'{common}"id":"{id_}","round":1,"model":"m@1","writer":"a","inputs":{{"text":"t"}},'
        '"probabilities":{"no":0.75,"yes":0.25},"edited_row":null}\n'
    )
    path.with_name("checks.jsonl").write_text(
        f'{common}"example":"{id_}","reviewer":"b","verdict":"labelled"}}\n'
    )
    assert statuses(*read_logs(workspace, "mine")) == ["validated"]
