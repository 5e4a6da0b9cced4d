"""`hard-bench questions` on tables, and on the real harness's logs and back into it."""

import json
import re
import shlex
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest
import yaml
from bs4 import BeautifulSoup
from harness_runs import run_harness
from language_tasks import harness_task, questions
from lm_eval.config.evaluate_config import EvaluatorConfig
from simulated_answers import WRONG_KEYS, simulated

from hard_bench import rate_questions
from hard_bench.harness import answer_tables
from hard_bench.harness.graded import read_answers
from hard_bench.harness.keys import digests
from hard_bench.records.logs import KEYS_LOG, Log
from hard_bench.records.verdicts import Verdict

MARKUP = '</p><script>alert("key")</script> {{ 7 * 7 }}'
WRITERS = {
    "a.csv": lambda table, path: table.to_csv(path),
    "a.tsv": lambda table, path: table.astype({"correct": bool}).to_csv(path, sep="\t"),
    "german.csv": lambda table, path: table.astype({"correct": float}).to_csv(
        path, sep=";", decimal=",", encoding="utf-16"
    ),
    "a.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "a.parquet": lambda table, path: table.set_index("model").to_parquet(path),
}


@pytest.fixture(autouse=True)
def _fewer_draws(monkeypatch):
    monkeypatch.setattr("hard_bench.questions.rating._DRAWS", 10)


@pytest.fixture
def table():
    answers = simulated()
    answers["text"] = MARKUP + answers.question
    answers["key"] = answers.question.isin(WRONG_KEYS).map({True: "B", False: "A"})
    answers.to_csv("answers.csv", index=False)
    return answers


def suspects_on_the_page():
    return BeautifulSoup(Path("questions.html").read_text(), "html.parser").select("article")


@pytest.mark.parametrize("name", WRITERS)
def test_a_large_table_reads_as_a_small_one_does(name, monkeypatch):
    answers = simulated(6, 20).rename(columns={"answer": "Answer "})
    answers.loc[:3, "Answer "] = ['a, "b"\nc', "NA", None, " 07"]
    WRITERS[name](answers, name)
    expected = answers.iloc[:, :2].assign(answer=answers["Answer "].str.strip())
    monkeypatch.setattr(answer_tables, "_ROWS_AT_ONCE", 50)
    monkeypatch.setattr(answer_tables, "_CSV_ROWS_AT_ONCE", 50)
    for size in (10**9, 0):
        monkeypatch.setattr(answer_tables, "LARGE_BYTES", size)
        found = answer_tables.read_answer_table(Path(name))
        assert found.correct.tolist() == answers.correct.tolist()
        for column, cells in expected.items():
            assert found[column].astype(object).fillna("").tolist() == cells.fillna("").tolist()


def test_a_large_table_whose_keys_begin_late_keeps_them_on_their_rows(monkeypatch):
    monkeypatch.setattr(answer_tables, "_ROWS_AT_ONCE", 1)
    monkeypatch.setattr(answer_tables, "LARGE_BYTES", 0)
    rows = [{"model": "m", "question": "a", "correct": 1}] * 2
    rows[1] = rows[1] | {"question": "b", "key": "B"}
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = answer_tables.read_answer_table(Path("a.jsonl"))
    assert found.dropna(subset="key").question.tolist() == ["b"]


def review_from_the_page(cli):
    """The sheet that the page's own command exports."""
    page = BeautifulSoup(Path("questions.html").read_text(), "html.parser")
    words = shlex.split(re.search("hard-bench (review .*)", page.text)[1])
    Path("sheet.csv").unlink(missing_ok=True)
    cli(*words, "--export", "sheet.csv", "--reviewer", "Ann")
    return pd.read_csv("sheet.csv", dtype=str)


def test_the_pages_command_reviews_the_pages_suspects_in_every_round(table, cli):
    pd.concat([table.assign(task="a"), table.assign(task="b", text="other")]).to_csv("two.csv")
    for _ in range(2):
        cli("questions", "two.csv", "--task", "a", "--k", 200)
        sheet = review_from_the_page(cli)
        shown = [each.select_one(".question").text for each in suspects_on_the_page()]
        assert len(shown) == 50 and sheet.question[sheet.verdict.isna()].tolist() == shown
        sheet.assign(verdict="keep").to_csv("sheet.csv")
        cli("review", "two.csv", "--import", "sheet.csv")


def test_a_fault_in_a_table_is_named_by_its_line(table, cli):
    Path("answers.csv").write_text(Path("answers.csv").read_text() + "m99,q000,A,maybe,text,A\n")
    assert "line 4802 has maybe" in cli("questions", "answers.csv", status=2).err


def test_the_export_has_the_functions_ratings_and_the_check_beats_random(table, cli):
    output = cli("questions", "answers.csv", "--k", 30, "--export", "out.parquet", "--json").out
    expected = rate_questions(table, k=30)
    exported = pd.read_parquet("out.parquet")
    assert set(exported) == {*expected, "text", "key"}
    pd.testing.assert_frame_equal(exported[expected.columns], expected, check_dtype=False)
    figures = json.loads(output, parse_constant=pytest.fail)
    check = {(row["held_out"], row["questions"]): row for row in figures["check"]}
    for kind in ("peers", "better"):
        assert check[kind, "hard"]["gap"] > 0.1 > 0.04 > abs(check[kind, "random"]["gap"])
    assert check["peers", "hard"]["tau"] > 0.6


def test_the_page_shows_each_suspect_as_text_with_the_best_models_answers(table, cli):
    assert "unfair" in cli("questions", "answers.csv", "--k", 30).out
    first = suspects_on_the_page()[0]
    name = first.h3.text.split()[1]
    assert name in WRONG_KEYS and first.select_one(".question").text == MARKUP + name
    assert "Key: B" in first.text and not first.select("script")
    best = table.groupby("model").correct.mean().nlargest(10).index
    said = table[(table.question == name) & table.model.isin(best)].answer.value_counts()
    answer, mark, models, count = (cell.text for cell in first.select("tbody tr")[0])
    assert (answer, mark, int(count)) == ("A", "wrong", said["A"])
    assert set(models.split(", ")) <= set(best)


def test_only_peoples_verdicts_keep_correct_and_drop_questions(table, cli, workspace):
    contents = digests(read_answers([Path("answers.csv")]).questions)
    given = [("person", "correct", None), ("person", "wrong", "A"), ("person", "ambiguous", None)]
    given += [("model", "wrong", "A"), ("person", "correct", None)]
    verdicts = [
        Verdict(
            row=row,
            content=contents[row].hex(),
            reviewer="Ada",
            kind=kind,
            verdict=verdict,
            label=label,
            time=datetime.now(UTC),
        )
        for row, (kind, verdict, label) in enumerate(given)
    ]
    # A tie decides nothing.
    verdicts.append(verdicts[-1].model_copy(update={"reviewer": "Bo", "verdict": "ambiguous"}))
    with Log(workspace, KEYS_LOG, Verdict).adding() as log:
        log += verdicts
    cli("questions", "answers.csv", "--export", "out.jsonl")
    rated = pd.read_json("out.jsonl", lines=True).set_index("question")
    assert rated.key[:4].to_dict() == {"q000": "B", "q001": "A", "q003": "B", "q004": "B"}
    missed = (table[table.question == "q001"].answer != "A").mean()
    assert rated.error_rate["q001"] == pytest.approx(missed)
    shown = {each.h3.text.split()[1] for each in suspects_on_the_page()}
    assert shown & set(WRONG_KEYS) == set(WRONG_KEYS[3:])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--export", "answers.csv", "--replace"], "another name"),
        (["--export", "mine.csv"], "--replace"),
        (["--output", "mine.html"], "--replace"),
        (["--export", "out.txt"], ".parquet"),
        (["--samples", "samples.json"], "logs of lm_eval"),
        (["--task", "mmlu"], "no task mmlu"),
    ],
)
def test_a_refused_command_changes_no_file(table, cli, flags, message):
    for name in ("mine.csv", "mine.html"):
        Path(name).write_text("mine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in cli("questions", "answers.csv", "--k", 200, *flags, status=2).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    for seed, name in enumerate(("first", "second", "third")):
        harness_task(folder, name, test=questions(20, seed + 1))
    group = {"group": "exam", "task": ["first", "second", "third"]}
    (folder / "exam.yaml").write_text(yaml.safe_dump(group))
    return str(folder)


def ask(folder, tasks, model, out=None, **flags):
    """The harness's dummy model answers at random."""
    flags |= {"model": "dummy", "random_seed": model, "bootstrap_iters": 0}
    return run_harness(tasks, folder, {"pretrained": f"model-{model}"}, out, **flags)


@pytest.mark.parametrize(
    ("k", "flags"),
    [
        (3, {}),
        (2, {"limit": 9}),
        (7, {"samples": {"first": [17, 3, 11, 8], "second": [19, 12, 15]}}),
    ],
)
def test_the_harness_answers_exactly_the_chosen_questions(tasks, cli, k, flags):
    for model in range(3):
        ask(tasks, ["exam"], model, "logs", **flags)
    output = cli("questions", "logs", "--k", k, "--samples", "a b.json", "--export", "out.jsonl")
    _, names, _, file = shlex.split(re.search("--tasks \\S+ --samples .*", output.err)[0])
    assert (names == "exam") == (k >= 3) == ("would answer all" not in output.err)
    config = EvaluatorConfig(tasks=names.split(","), samples=file)
    config._process_arguments()
    logged = ask(tasks, config.tasks, 9, samples=config.samples)["samples"]
    asked = [(task, each["doc_hash"], each["doc_id"]) for task in logged for each in logged[task]]
    hard = pd.read_json("out.jsonl", lines=True).query("hard")
    assert sorted(asked) == sorted(zip(hard.task, hard.question, hard.position, strict=True))
    assert len(asked) == k
    assert all(each.select("li") and "Key:" in each.text for each in suspects_on_the_page())


def test_a_task_whose_metric_is_no_mark_is_left_out(cli):
    metrics = [{"metric": "acc", "higher_is_better": False}]
    harness_task("tasks", "errors", metric_list=metrics)
    ask(harness_task("tasks", "quiz"), ["errors", "quiz"], 0, "logs")
    output = cli("questions", "logs", "--k", 3)
    assert "In errors" in output.err and "Rated 12 questions" in output.out
    assert "--metric" in cli("questions", "logs", "--task", "errors", status=2).err
    assert len(review_from_the_page(cli)) == len(suspects_on_the_page()) > 0


def test_runs_with_other_shots_are_not_pooled_silently(tasks, cli):
    ask(tasks, ["first"], 0, "logs")
    assert "shots" not in cli("questions", "logs").err
    ask(tasks, ["first"], 1, "logs", num_fewshot=1)
    assert "first differ in their prompts or shots" in cli("questions", "logs").err


def test_a_group_inside_another_is_asked_for_by_its_tasks(tasks, cli):
    inner = {"group": "inner", "task": ["first", "second"]}
    Path(tasks, "outer.yaml").write_text(
        yaml.safe_dump({"group": "outer", "task": [inner, "third"]})
    )
    ask(tasks, ["outer"], 0, "logs")
    (name,) = set(read_answers([Path("logs")]).groups) - {"outer"}
    output = cli("questions", "logs", "--task", name, "--k", 4, "--samples", "s.json")
    assert "--tasks first,second --samples" in output.err
