"""Exporting diagnostic sets, and reading a user's own."""

import json
import re
from pathlib import Path

import pytest
from launching import ROOT

from hard_bench.errors import HardBenchError
from hard_bench.profiling.diagnostics.assembly import generate
from hard_bench.profiling.diagnostics.files import MOST_BYTES, export_sets, read_sets
from hard_bench.profiling.diagnostics.sets import Item

SUM = {"question": "What is 2 + 2?", "choices": ["3", "4"], "answer": "4"}
CAFE = {"question": "Where is a café crème drunk?", "choices": ["Paris", "Oslo"], "answer": 0}
READ = (
    Item(question="What is 2 + 2?", choices=("3", "4"), answer=1),
    Item(question="Where is a café crème drunk?", choices=("Paris", "Oslo"), answer=0),
)
TEXT = json.dumps({"items": [SUM], "held_out": [CAFE]}, indent=2, ensure_ascii=False)
OUT = Path("sets")


def saved(content, name="mine.json"):
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


def read(content, name="mine.json"):
    (found,) = read_sets(saved(content, name))
    return found


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def ours():
    """Numbers as choices, and quotes in questions."""
    return [generate("quantitative", 3), generate("semantic", 3)]


@pytest.fixture
def small(ours):
    return [s.model_copy(update={"items": s.items[:8], "held_out": s.held_out[:2]}) for s in ours]


def test_an_export_reads_back_the_same(ours):
    assert export_sets(ours, OUT) == [OUT / "quantitative.json", OUT / "semantic.json"]
    assert read_sets(OUT) == ours
    plain = json.loads((OUT / "semantic.json").read_text(encoding="utf-8"))
    assert (plain["format_version"], plain["seed"], len(plain["items"])) == (1, 3, 2000)
    assert re.search("model-written.*not validated by experts", plain["origin"])
    first = ours[1].items[0]
    assert plain["items"][0]["answer"] == first.choices[first.answer]


def test_the_command_exports_and_reads(cli):
    cli("profile", "--export-diagnostics", OUT, "--abilities", "recall", "--items", 6)
    cli("profile", "--diagnostics", OUT, "--export-diagnostics", "again")
    assert contents(Path("again")) == contents(OUT)
    assert len(read_sets(OUT)[0].items) == 6
    refused = cli("profile", "--diagnostics", saved("{"), "--export-diagnostics", OUT, status=2)
    assert "mine.json, line 1" in refused.err


def test_an_export_of_version_1_stays_ours():
    """Never remake this text: it stands for the files that users have."""
    found = read(
        '{"format_version": 1, "ability": "sums", "title": "Sums", "origin": "Generated.", '
        '"seed": 0, "generator_version": 1, "fingerprint": "4ab148adf11f6c2b", '
        '"items": [{"question": "What is 2 + 2?", "choices": ["3", "4"], "answer": "4"}], '
        '"held_out": []}'
    )
    assert (found.origin, found.seed, found.items) == ("Generated.", 0, READ[:1])


def test_an_export_that_was_only_saved_again_is_still_ours_and_is_replaced(small, ours):
    path = export_sets(small, OUT)[0]
    again = json.dumps(json.loads(path.read_bytes()), indent=4, sort_keys=True)
    path.write_bytes(again.replace("\n", "\r\n").encode("utf-16"))
    assert read_sets(path) == small[:1]
    export_sets(ours[:1], OUT)
    assert len(read_sets(path)[0].items) == 2000


@pytest.mark.parametrize(
    "edit",
    [
        lambda fields: fields["items"].pop(),
        lambda fields: fields["held_out"][0]["choices"].reverse(),
        lambda fields: fields["items"][0].update(note="Checked."),
        lambda fields: fields.update(title="Words"),
    ],
)
def test_an_edited_export_is_marked_and_never_overwritten(small, edit):
    first, path = export_sets(small, OUT)
    first.unlink()
    fields = json.loads(path.read_bytes())
    edit(fields)
    found = read(fields, path)
    assert found.origin == f"Edited by the user after export. {small[1].origin}"
    assert (found.seed, found.generator_version) == (None, None)
    before = contents(OUT)
    with pytest.raises(HardBenchError, match=r"semantic.json was edited.*another folder"):
        export_sets(small, OUT)
    assert contents(OUT) == before


@pytest.mark.parametrize("content", [[SUM], "{ half of an edit", b"\x00\x01\x02\x03" * 9])
def test_another_file_of_that_name_is_not_overwritten(small, content):
    saved(content, "sets/semantic.json")
    before = contents(OUT)
    with pytest.raises(HardBenchError, match="nothing was written"):
        export_sets(small, OUT)
    assert contents(OUT) == before


def test_the_export_of_a_users_set_stays_theirs_and_is_not_cut_short():
    own = read({"origin": "Written for our class.", "items": [SUM, CAFE]})
    assert own.origin == "Supplied by the user. Written for our class."
    export_sets([own], OUT)
    export_sets([own], OUT)
    with pytest.raises(HardBenchError, match="a file of your own"):
        export_sets([own.model_copy(update={"items": own.items[:1]})], OUT)
    assert read_sets(OUT) == [own]


def test_a_failed_write_leaves_the_old_export(small, ours, monkeypatch):
    export_sets(small, OUT)
    before = contents(OUT)

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(HardBenchError, match="No space left"):
        export_sets(ours, OUT)
    assert contents(OUT) == before


def test_an_export_needs_a_folder_and_a_name_for_each_set(small):
    with pytest.raises(HardBenchError, match="is a file"):
        export_sets(small, saved(TEXT))
    with pytest.raises(HardBenchError, match="share a file"):
        export_sets([small[1], small[1].model_copy(update={"ability": "Semantic"})], OUT)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-be"),
        TEXT.encode("cp1252"),
        TEXT.replace("\n", "\r\n"),
        f"```json\n{TEXT}\n```\n",
        TEXT.replace("held_out", "Held-out").replace("question", "Question"),
        TEXT.replace('"4"', '" 4 "'),
        TEXT.replace('"answer": 0', '"answer": 0.0'),
        {"title": None, "notes": "x", "items": [{**SUM, "id": 7}], "held_out": [CAFE]},
        {"items": [{**SUM, "choices": [3, 4]}], "held_out": [CAFE]},
    ],
    ids=range(11),
)
def test_a_file_as_people_save_it_gives_the_same_set(content):
    found = read(content)
    assert (found.items, found.held_out) == (READ[:1], READ[1:])
    assert (found.ability, found.title, found.origin) == ("mine", "mine", "Supplied by the user.")


@pytest.mark.parametrize(
    ("content", "count"),
    [([SUM, CAFE], 2), (f"{json.dumps(SUM)}\n{json.dumps(CAFE)}\n", 2), (SUM, 1)],
)
def test_a_list_or_json_lines_is_the_items_alone(content, count):
    found = read(content, "Word play, 2.jsonl")
    assert (found.ability, found.items) == ("Word play- 2", READ[:count])


def test_bare_numbers_and_truth_values_keep_their_spelling():
    found = read(
        '[{"question": "Price?", "choices": [1.50, 2], "answer": "1.50"},'
        ' {"question": "Is it?", "choices": [true, false], "answer": false}]'
    )
    assert [(item.choices, item.answer) for item in found.items] == [
        (("1.50", "2"), 0),
        (("true", "false"), 1),
    ]


def test_every_fifth_item_is_held_out_unless_the_file_says_otherwise(capsys):
    items = [{**SUM, "question": str(number)} for number in range(1, 12)]
    found = read({"items": items})
    assert [item.question for item in found.held_out] == ["5", "10"]
    assert [int(item.question) for item in found.items] == [1, 2, 3, 4, 6, 7, 8, 9, 11]
    assert "holding out 2 of its 11" in capsys.readouterr().err
    assert len(read({"items": items, "held_out": []}).items) == 11


def second(**changes):
    return {"items": [CAFE, {**SUM, **changes}]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no items"),
        ({"items": []}, "has no items"),
        ({"items": {"a": SUM}}, '"items" is not a list'),
        ('{\n"items": [\n{"a": 1},\n]}', "line 4, column 1, is not valid JSON"),
        (TEXT[:-20], "is not valid JSON"),
        (b"PK\x03\x04\x00\x01\x02" * 9, "is not text.*Save it as JSON"),
        ("[" * 100_000, "too deeply nested"),
        (f"[{'9' * 5000}]", "number too long"),
        ({"format_version": 2, "tasks": []}, "format version 2.*Upgrade"),
        ({"format_version": "one", "items": [SUM]}, '"format_version" is "one". Write 1'),
        ({"ability": "../up", "items": [SUM]}, '"../up" cannot name an ability'),
        ({"ability": "a,b", "items": [SUM]}, "cannot name an ability"),
        ({"title": ["a"], "items": [SUM]}, '"title" is .*Write some text'),
        ({"items": [SUM], "test": [CAFE]}, 'under "test".*"held_out"'),
        ({"items": [SUM, "What?"]}, "item 2, is not an object"),
        ({"items": [SUM], "held_out": [{"question": "Why?"}]}, 'held-out item 1 .*no "choices"'),
        (second(answer=None), r'item 2 \("What is 2 \+ 2\?"\), has no "answer"'),
        (second(question="  "), 'item 2 .*"question" is "  "'),
        (second(question="\ud83d"), "item 2 .*half of a character"),
        (second(choices="3, 4"), "item 2 .*from 2 to 100"),
        (second(choices=["4"]), "item 2 .*from 2 to 100"),
        (second(choices=list(range(101))), "item 2 .*from 2 to 100"),
        (second(choices=["4", None]), "item 2 .*choice 2 is null"),
        (second(choices=["4", "4 "]), 'item 2 .*the choice "4" twice'),
        (second(answer="B"), r'item 2 .*"B" is none of \["3", "4"\]'),
        (second(answer=2), "item 2 .*no position.*from 0 to 1"),
        (second(answer=-1), "item 2 .*no position"),
        (second(answer=0.5), "item 2 .*no position"),
        (second(answer=True), "item 2 .*true is none of"),
        (second(answer=["3", "4"]), 'item 2 .*"answer" is'),
        (second(choices=[1, 2], answer=1), "item 2 .*may be a choice or a position"),
        (second(Answer="3"), '"answer" twice in the item "What is 2'),
        ('{"question": "Why?", "answer": 0, "answer": 1}', '"answer" twice in the item "Why'),
        ({"items": [SUM, CAFE, SUM]}, "item 3, repeats item 1"),
        (
            {"items": [CAFE, SUM], "held_out": [{**SUM, "choices": ["4", "3"]}]},
            "held-out item 1, repeats item 2",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_faulty_file_gets_one_error_that_names_it_and_the_place(content, message):
    with pytest.raises(HardBenchError, match=f"^mine.json.*{message}"):
        read(content)


def test_a_file_is_read_up_to_the_limit_and_no_further():
    assert read(TEXT.encode().ljust(MOST_BYTES)).items == READ[:1]
    with pytest.raises(HardBenchError, match="limit of 20 MB"):
        read(TEXT.encode().ljust(MOST_BYTES + 1))


def test_a_folder_gives_its_json_files_and_nothing_else():
    with pytest.raises(HardBenchError, match="Cannot read sets: No such file"):
        read_sets(OUT)
    saved("Notes", "sets/README.md")
    saved(b"\x00\x05\x16\x07", "sets/._b.json")
    with pytest.raises(HardBenchError, match=r"sets has no \.json"):
        read_sets(OUT)
    saved([SUM], "sets/b.JSON")
    saved(CAFE, "sets/a.jsonl")
    assert [found.ability for found in read_sets(OUT)] == ["a", "b"]
    saved({"ability": "b", "items": [SUM]}, "sets/c.json")
    with pytest.raises(HardBenchError, match=r"b.JSON and .*c.json are both for b"):
        read_sets(OUT)


def test_the_example_in_the_docs_is_a_set():
    page = (ROOT / "docs" / "concepts" / "diagnostics.md").read_text(encoding="utf-8")
    found = read(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    assert (found.ability, len(found.items), len(found.held_out)) == ("idioms", 2, 1)
