"""`hard-bench compare` on the logs of tasks that are not ours, against the harness and SciPy."""

import json
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from harness_runs import run_harness
from language_tasks import harness_task, language_model, questions
from scipy import stats

from hard_bench import HardBenchWarning
from hard_bench.harness.graded import read_answers
from hard_bench.harness.rankings import Rankings
from hard_bench.results.estimates import Outcomes, difference, rows_needed
from hard_bench.results.tables import as_json

MODELS = ("llama", "gpt_neox", "opt")
SIZES = {"small": 40, "middle": 60, "large": 100}
METRICS = [{"metric": name} for name in ("acc", "acc_norm", "acc_mutual_info", "mcc")]
WRITTEN = {
    "output_type": "generate_until",
    "doc_to_choice": None,
    "doc_to_target": "{{'none' if label else 'E'}}",
    "generation_kwargs": {"until": ["\n"], "max_gen_toks": 3},
    "metric_list": [{"metric": "exact_match", "aggregation": "mean", "ignore_case": True}],
    "filter_list": [
        {
            "name": name,
            "filter": [
                {"function": "regex", "regex_pattern": pattern, "fallback": "none"},
                {"function": "take_first"},
            ],
        }
        for name, pattern in {"strict": "(e)", "loose": "([a-z])"}.items()
    ],
}
OUT = Path("out")


def means(by_size):
    return [{"metric": name, "weight_by_size": by_size} for name in ("acc", "acc_norm")]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Three models, their tasks, and the logs of each model on all of them."""
    root = tmp_path_factory.mktemp("rankings")
    for seed, (name, size) in enumerate(SIZES.items()):
        test = questions(size, seed + 1)
        harness_task(root / "tasks", name, test=test, metric_list=METRICS, metadata={"version": 1})
    harness_task(root / "tasks", "written", test=questions(60, 4), **WRITTEN)
    inner = {"group": "even", "task": ["small", "large"], "aggregate_metric_list": means(False)}
    outer = {"group": "exam", "task": [inner, "middle"], "aggregate_metric_list": means(True)}
    (root / "tasks/exam.yaml").write_text(yaml.safe_dump(outer))
    for name in MODELS:
        language_model(root / name, name)
        ask(root, root / name, "exam", "written", out=root / "logs")
    return root


def ask(root, model, *tasks, out=OUT, **flags):
    args = {"pretrained": str(model), "max_length": 512}
    flags = {"bootstrap_iters": 0, "batch_size": 64, **flags}
    return run_harness(tasks, str(root / "tasks"), args, out, **flags)["results"]


@pytest.fixture
def compare(command):
    return lambda *words: json.loads(command("compare", *(words or [OUT]), "--json"))


@pytest.fixture
def copied(root):
    shutil.copytree(root / "logs", OUT)


def file_of(model, start, folder=OUT):
    (path,) = folder.glob(f"*{model}/{start}_*")
    return path


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def of_task(report, task):
    return [ranking for ranking in report["rankings"] if ranking["task"] == task]


def scores(ranking):
    return {row["model"]: row["score"]["value"] for row in ranking["models"]}


@pytest.mark.parametrize(
    ("flags", "count"), [([], 7), (["--metric", "acc_norm"], 5), (["--metric", "loose"], 1)]
)
def test_scores_are_the_harnesss_own(root, compare, flags, count):
    rankings = compare(root / "logs", *flags)["rankings"]
    assert len(rankings) == count
    theirs = {m: json.loads(file_of(m, "results", root / "logs").read_text()) for m in MODELS}
    for each in rankings:
        expected = {m: theirs[m]["results"][each["task"]][each["metric"]] for m in MODELS}
        assert scores(each) == pytest.approx(expected, abs=1e-15)
    assert any(len(set(scores(each).values())) > 1 for each in rankings)
    assert not list(Path().iterdir())


def test_paired_intervals_agree_with_scipys_bootstrap(root, compare):
    def marks(model, task, metric):
        name, _, own = metric.partition(",")
        lines = lines_of(file_of(model, f"samples_{task}", root / "logs"))
        return np.array([line[name] for line in lines if line["filter"] == own])

    groups = {"exam": SIZES, "exam::even": {"small": 1, "large": 1}}
    for ranking in compare(root / "logs")["rankings"]:
        weights = groups.get(ranking["task"], {ranking["task"]: 1})

        def mean(*tasks, axis, weights=weights):
            return np.average([task.mean(axis) for task in tasks], 0, list(weights.values()))

        assert len(ranking["differences"]) == 3
        for pair in ranking["differences"]:
            sides = [
                [marks(pair[side], task, ranking["metric"]) for task in weights]
                for side in ("model", "minus")
            ]
            leads = [ours - theirs for ours, theirs in zip(*sides, strict=True)]
            found = stats.bootstrap(leads, mean, method="percentile", n_resamples=2000, rng=0)
            ours = pair["difference"]
            assert ours["value"] == pytest.approx(mean(*leads, axis=0))
            # A bootstrap's ends move in steps of one question, and it is sure of any agreement.
            close = pytest.approx(found.confidence_interval, abs=2.2 / sum(map(len, leads)))
            assert (ours["low"], ours["high"]) == close


def test_an_unbounded_metrics_interval_is_students():
    first, second = np.random.default_rng(0).normal(3, 2, (2, 30))
    rows = [
        {"model": model, "question": n, "correct": 1} for model in ("a", "b") for n in range(30)
    ]
    pd.DataFrame(rows).to_csv("answers.csv")
    answers = read_answers([Path("answers.csv")])
    for run, values in zip(answers.runs.values(), (first, second), strict=True):
        run.values["correct"][:] = values
    (pair,) = as_json(Rankings(answers, None, {}).found)[0]["differences"]
    ahead, behind = sorted((first, second), key=np.mean, reverse=True)
    expected = stats.ttest_rel(ahead, behind).confidence_interval()
    assert (pair["difference"]["low"], pair["difference"]["high"]) == pytest.approx(expected)


def test_so_many_questions_as_are_needed_tell_two_models_apart_four_times_in_five():
    rng = np.random.default_rng(0)
    first, second = rng.random((2, 300)) < [[0.7], [0.55]]
    needed = rows_needed(Outcomes.fixed(first), Outcomes.fixed(second))
    draws = rng.integers(300, size=(600, needed))
    found = [difference(Outcomes.fixed(first[d]), Outcomes.fixed(second[d])) for d in draws]
    assert np.mean([each.exceeds_noise for each in found]) == pytest.approx(0.8, abs=0.05)


def test_a_group_of_many_small_tasks_holds_its_true_difference_19_times_in_20():
    rng, sizes = np.random.default_rng(0), [4, 6, 10, 30] * 5
    chances = rng.uniform(0.3, 0.8, (2, len(sizes)))
    truth, held = float(np.average(chances[0] - chances[1], weights=sizes)), []
    for _ in range(300):
        sides = [
            [
                Outcomes(1.0 * (rng.random((1, n)) < p), varies_with_seed=False, weight=n)
                for n, p in zip(sizes, own, strict=True)
            ]
            for own in chances
        ]
        held.append(difference(*sides).side_of(truth) == 0)
    assert 0.92 < np.mean(held) < 0.985


@pytest.mark.parametrize("metric", ["acc", "acc_norm", "acc_mutual_info", "strict", "loose"])
def test_an_answer_is_marked_right_just_where_it_equals_the_key(root, metric):
    answers = read_answers([root / "logs"], metric)
    rows = answers.frame.merge(answers.questions)
    assert ((rows.answer.astype(object) == rows.key) == rows.correct).all()
    assert 0 < rows.correct.mean() < 1


def test_a_metric_that_is_no_mean_is_refused(root, command):
    error = command("compare", root / "logs", "--metric", "mcc", status=2)
    assert "mcc" in error and "acc_norm" in error


def test_questions_are_matched_by_content_and_not_by_place(root, compare):
    test = questions(SIZES["small"], 1)[::-1]
    harness_task("tasks", "small", test=test, metric_list=METRICS, metadata={"version": 1})
    ask(Path(), root / "opt", "small")
    others = [file_of(model, "results", root / "logs") for model in MODELS[:2]]
    expected = of_task(compare(root / "logs"), "small")[0]["differences"]
    found = of_task(compare(OUT, *others), "small")[0]["differences"]
    assert [p["difference"] for p in found] == [pytest.approx(p["difference"]) for p in expected]


def test_other_shots_and_prompts_are_not_paired(root, copied, compare):
    ask(root, root / "opt", "small", num_fewshot=1)
    ask(root, root / "llama", "small", system_instruction="Answer.")
    report = compare()
    paired, *alone = sorted(of_task(report, "small"), key=lambda each: not each["is_paired"])
    assert len(paired["models"]) == 3
    assert [(len(each["models"]), each["differences"]) for each in alone] == [(1, [])] * 2
    assert "opt (shots 1)" in [name for each in alone for name in scores(each)]
    assert any("Not paired" in note for note in report["notes"])


@pytest.mark.parametrize(
    ("flags", "fact"),
    [({"apply_chat_template": True}, "chat template"), ({"fewshot_random_seed": 7}, "seed")],
)
def test_a_models_own_template_or_draw_is_paired_and_named(root, compare, flags, fact):
    ask(root, root / "opt", "small", num_fewshot=1, limit=5)
    ask(root, root / "llama", "small", num_fewshot=1, limit=5, **flags)
    (ranking,) = compare()["rankings"]
    assert ranking["is_paired"] and fact in ranking["notes"][0]


def test_a_subset_has_its_own_ranking_and_says_to_whom_it_is_unfair(root, compare):
    picked = [31, 2, 17, 9]
    own = ask(root, root / "opt", "small", samples={"small": picked})["small"]["acc,none"]
    others = [file_of(model, "results", root / "logs") for model in MODELS[:2]]
    whole, subset = of_task(compare(OUT, *others), "small")
    assert {row["questions"] for row in whole["models"]} == {40} and "opt" not in scores(whole)
    llama = lines_of(file_of("llama", "samples_small", root / "logs"))
    assert scores(subset)["llama"] == np.mean([llama[place]["acc"] for place in picked])
    assert scores(subset)["opt"] == own
    assert "unfair" in subset["notes"][-1] and "llama" in subset["notes"][-1]
    texts = {row["id"]: f"Question: {row['prompt']}\nAnswer:" for row in questions(40, 1)}
    asked = read_answers([OUT]).questions
    assert dict(zip(asked.position, asked.text, strict=True)) == {n: texts[n] for n in picked}


def test_a_repeat_counts_once_and_another_checkpoint_apart(root, compare):
    shutil.copytree(root / "llama", "latest")
    first = ask(root, "latest", "exam", limit=12)["exam"]["acc,none"]
    ask(root, "latest", "exam", limit=6)
    assert scores(of_task(compare(), "exam")[0]) == {"latest": pytest.approx(first)}
    shutil.rmtree("latest")
    shutil.copytree(root / "opt", "latest")
    second = ask(root, "latest", "exam", limit=12)["exam"]["acc,none"]
    (ranking,) = of_task(compare(), "exam")
    assert [score for _, score in sorted(scores(ranking).items())] == pytest.approx([first, second])


def as_before_0_4_6(results, lines):
    for line in lines:
        # What became of a mark such as `np.argmax(scores) == key`.
        line |= {name: str(bool(line[name])) for name in {"acc"} & set(line)}
        del line["filter"], line["metrics"]
    return "".join(json.dumps(line) + "\n" for line in lines)


def as_before_0_4_3(results, lines):
    results.pop("n-samples", None)
    for line in lines:
        del line["filter"], line["metrics"], line["doc_hash"]
        line["arguments"] = [list(request.values()) for request in line["arguments"].values()]
    return json.dumps(lines, indent=2)


@pytest.mark.parametrize("rewrite", [as_before_0_4_6, as_before_0_4_3])
def test_the_layouts_of_earlier_releases_give_the_same(copied, compare, rewrite):
    expected, path = compare()["rankings"], file_of("opt", "results")
    results = json.loads(path.read_text())
    results["config"]["model_args"] = "pretrained=opt"
    is_dated = rewrite is as_before_0_4_6
    for task in results["configs"]:
        samples = file_of("opt", f"samples_{task}")
        samples.write_text(rewrite(results, lines_of(samples)))
        samples.rename(samples if is_dated else samples.with_name(f"pretrained__opt_{task}.jsonl"))
    path.write_text(json.dumps(results))
    path.rename(path if is_dated else path.with_name("results.json"))
    assert compare()["rankings"] == expected


@pytest.mark.parametrize(
    ("start", "damage", "cause"),
    [
        ("samples_small", lambda text: text[:-40], "cut off"),
        ("samples_written", lambda text: text[: text.rindex("\n", 0, -1)], "cut off"),
        ("samples_small", lambda text: "", "cut off"),
        ("samples_small", lambda text: text + text, "mixes runs"),
        ("samples_small", lambda text: text.replace('"acc": 0.0', '"acc": 1.0'), "was changed"),
        ("samples_small", lambda text: text.replace('"acc": 0.0', '"acc": "NA"'), "damaged"),
        ("results", lambda text: text[:900], "not a whole results file"),
        ("results", lambda text: text.replace('"small": 1,', '"small": 2,'), "versions of small"),
    ],
)
def test_a_faulty_log_gets_one_error_with_its_name(copied, command, start, damage, cause):
    path = file_of("opt", start)
    path.write_text(damage(path.read_text()))
    error = command("compare", OUT, status=2)
    assert path.name in error and cause in error


def test_a_files_content_tells_a_table_from_renamed_results(copied, compare, command):
    Path("results.json").write_text('[{"model": "a", "question": "q", "correct": 1}]')
    assert scores(compare("results.json")["rankings"][0]) == {"a": 1}
    path = file_of("opt", "results")
    assert "was renamed" in command("compare", path.rename(path.with_name("opt.json")), status=2)


def test_samples_whose_results_file_is_gone_are_named(copied):
    file_of("opt", "results").unlink()
    with pytest.warns(HardBenchWarning, match="Left out .*samples_"):
        read_answers([Path(OUT)])


def test_a_log_without_samples_is_an_error_until_it_is_run_again(root, command, compare):
    ask(root, root / "opt", "small", limit=2, log_samples=False)
    error = command("compare", OUT, status=2)
    assert file_of("opt", "results").name in error and "--log_samples" in error
    ask(root, root / "opt", "small", limit=2)
    assert list(scores(compare()["rankings"][0])) == ["opt"]


def test_after_review_models_are_marked_by_the_new_keys(root):
    answers = read_answers([root / "logs"])
    small = answers.questions[answers.questions.task == "small"]
    keys = {("small", row.question): row.choices[0] for row in small.itertuples()}
    keys |= {("small", question): None for question in small.question[:10]}
    found = {each["task"]: each for each in as_json(Rankings(answers, None, keys).found)}
    for model in MODELS:
        lines = lines_of(file_of(model, "samples_small", root / "logs"))[10:]
        chances = ([float(r[0]) for r in line["filtered_resps"]] for line in lines)
        expected = np.mean([np.argmax(each[: len(each) // 2]) == 0 for each in chances])
        assert scores(found["small"]["after_review"])[model] == pytest.approx(expected)
    assert found["middle"]["after_review"] is None
    assert found["exam"]["after_review"]["models"][0]["questions"] == 190


def test_a_corrected_question_is_dropped_if_its_marks_came_from_more_than_its_key():
    said = {"plain": ["2", "3"], "equivalent": ["2", "4/2"]}
    rows = [
        {"model": model, "question": name, "answer": answer, "key": "2", "correct": answer != "3"}
        for name, own in said.items()
        for model, answer in zip("ab", own, strict=True)
    ]
    pd.DataFrame(rows).to_csv("answers.csv")
    after = read_answers([Path("answers.csv")]).with_keys({("", name): "3" for name in said})
    assert after.frame[["question", "correct"]].to_numpy().tolist() == [["plain", 0], ["plain", 1]]
    assert "Dropped 1 corrected question" in after.notes[0]


def test_a_plain_table_is_ranked_on_each_task_and_on_all(compare):
    rng = np.random.default_rng(0)
    places = [(m, task, n) for m in "abc" for task, size in SIZES.items() for n in range(size)]
    table = pd.DataFrame(places, columns=["model", "task", "question"])
    table["correct"] = rng.random(len(table)) < table.model.map({"a": 0.9, "b": 0.88, "c": 0.3})
    table.sample(frac=1, random_state=0).to_csv("answers.csv")
    (ranking,) = of_task(compare("answers.csv"), "all tasks")
    assert scores(ranking) == pytest.approx(table.groupby("model").correct.mean().to_dict())
    assert sorted(ranking["could_be_first"]) == ["a", "b"]
    pairs = [sorted((each["model"], each["minus"])) for each in ranking["differences"]]
    assert sorted(pairs) == list(map(list, combinations("abc", 2)))
