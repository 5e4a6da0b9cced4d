"""The tasks that were made from the harness's own, against those originals."""

import json
import re
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from language_tasks import (
    for_each_real_task,
    harness_task,
    language_model,
    questions,
    shortened_mirror,
    write_rows,
)
from lm_eval.api.samplers import FirstNSampler
from lm_eval.tasks import TaskManager

import hard_bench
from hard_bench import HardBenchError, HardBenchWarning
from hard_bench.records.runs import Run

FORMS = {"": "loss", "_gradnorm": "gradnorm", "_random": "random"}
FORMS |= {"_length-matched": "length-matched", "_easiest": "easiest"}
GENERATIVE = {
    "output_type": "generate_until",
    "doc_to_choice": None,
    "doc_to_target": "{{options[label]}}",
    "generation_kwargs": {"until": ["\n"], "max_gen_toks": 2},
    "metric_list": [{"metric": "exact_match"}],
    # Whatever the model writes, these turn it into one word.
    "filter_list": [
        {
            "name": word,
            "filter": [
                {"function": "regex", "regex_pattern": "(never)", "fallback": word},
                {"function": "take_first"},
            ],
        }
        for word in ("cat", "dog")
    ],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return language_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture
def made(model, command, monkeypatch):
    """Scores a task of the harness and registers it, all in the current folder."""

    def make(name, *flags, folder="tasks"):
        monkeypatch.delenv("HARD_BENCH_HOME", raising=False)
        predictor = ("--predictor", model, "--epochs", 0)
        own = ("--include-path", folder) if Path(folder, f"{name}.yaml").exists() else ()
        command("regenerate", f"lm_eval:{name}", *predictor, *own, *flags)
        command("register", "--to", folder)
        monkeypatch.setenv("HARD_BENCH_HOME", "hard-bench")

    return make


@pytest.fixture
def ask(evaluate, model):
    def run(*tasks, folder="tasks", model_args=None, **flags):
        given = {"pretrained": model, **(model_args or {})}
        return evaluate(*tasks, folder=folder, model_args=given, bootstrap_iters=0, **flags)

    return run


def require_equal(results, original, ours):
    def figures(name):
        return {key: value for key, value in results["results"][name].items() if "," in key}

    def asked(name):
        return [
            (s["arguments"], s["filtered_resps"], s["target"]) for s in results["samples"][name]
        ]

    assert figures(ours) == figures(original) != {}
    assert asked(ours) == asked(original)


def logged(task):
    (path,) = Path("out").rglob(f"samples_{task}_2*")
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def shown(prompt):
    return re.findall(r"Question: (.*)\nAnswer: (.*)\n\n", prompt)


@for_each_real_task
def test_without_demonstrations_a_real_task_gives_the_originals_result(
    name, folder, repo, subset, mirror_path, made, ask, command, monkeypatch
):
    copy = shortened_mirror(mirror_path, repo, monkeypatch, 12, 4)
    made(name, "--k", 2, *(["--subset", subset] if subset else []))
    manager = TaskManager(
        include_path=str(files("lm_eval") / "tasks" / folder), include_defaults=False
    )
    original = {"include": str(manager.task_index[name].yaml_path), "dataset_path": str(copy)}
    original |= {"task": "original", **({"dataset_name": subset} if subset else {})}
    Path("tasks/original.yaml").write_text(yaml.safe_dump(original))

    ours, short = f"hardbench_{name}", {"gen_kwargs": {"max_gen_toks": 4}}
    results = ask("original", ours, num_fewshot=0, out="out", **short)
    results["samples"] = {task: logged(task) for task in ("original", ours)}
    require_equal(results, "original", ours)
    (task,) = json.loads(command("compare", "out", "--json"))["models"][0]["tasks"]
    metric = "exact_match,strict-match" if name == "gsm8k" else "acc,none"
    assert task["selections"]["loss"]["accuracy"] == results["results"]["original"][metric]
    # A demonstration is worded as the original words that row.
    theirs = TaskManager(include_path="tasks", include_defaults=False).load(["original", ours])
    first, second = theirs["tasks"].values()
    rows = hard_bench.load(f"{name}_loss")["train"]["row"]
    prompts = set()
    for row in rows:
        first.sampler = FirstNSampler([first.fewshot_docs()[row]])
        prompts.add(str(first.fewshot_context(first.eval_docs[0], 1)))
    assert str(second.fewshot_context(second.eval_docs[0], 1)) in prompts


def test_each_form_shows_its_own_rows_and_compare_and_the_report_read_them(
    made, ask, command, workspace
):
    test = questions(12, seed=1)
    test[2]["label"] = -1
    extra = {"tag": "quizzes", "task_alias": "Quiz", "num_fewshot": 0}
    metrics = [{"metric": "acc"}, {"metric": "acc_norm"}, {"metric": "acc_mutual_info"}]
    harness_task("tasks", test=test, metric_list=metrics, **extra)
    made("quiz")
    assert TaskManager(include_path="tasks", include_defaults=False).task_index["quizzes"].tags == {
        "quiz"
    }
    require_equal(ask("quiz", "hardbench_quiz", num_fewshot=0), "quiz", "hardbench_quiz")

    results = ask(*(f"hardbench_quiz{form}" for form in FORMS), out="out")
    train, losses = questions(40), hard_bench.load("quiz_scores")["train"]["loss"][:]
    (task,) = json.loads(command("compare", "out", "--json"))["models"][0]["tasks"]
    for form, by in FORMS.items():
        easiest = sorted(range(40), key=losses.__getitem__)[:10]
        rows = easiest if by == "easiest" else hard_bench.load(f"quiz_{by}")["train"]["row"]
        pool = {(train[r]["prompt"], train[r]["options"][train[r]["label"]]) for r in rows}
        samples = logged(f"hardbench_quiz{form}")
        draws = [shown(sample["arguments"]["gen_args_0"]["arg_0"]) for sample in samples]
        assert {len(set(draw)) for draw in draws} == {5} and set().union(*draws) == pool
        assert results["results"][f"hardbench_quiz{form}"]["alias"] == f"hardbench_quiz{form}"
        # The question that has no answer is in no test set.
        right = [bool(s["acc"]) for s in samples if s["doc_id"] != 2]
        (run,) = map(Run.read, workspace.runs_dir.glob(f"quiz_{by}-*"))
        part = run.predictions["test", "original"]
        assert (part.rows.tolist(), part.correct.tolist()) == (list(range(11)), right)
        assert task["selections"][by]["accuracy"] == pytest.approx(sum(right) / 11)

    report = json.loads(command("report", "--json"))
    (result,) = report["tasks"][0]["results"]
    assert set(result["curve"][0]["selections"]) == set(FORMS.values()) and not report["left_out"]
    assert result["chance"] == workspace.record("quiz").task.choice_chance
    assert "wording" not in json.dumps(result["parts"]["prompts"]["rest"])


def test_a_generative_task_keeps_its_filters_and_is_read_by_the_first(made, ask, command):
    pets = [{"options": ["cat", "dog"], "label": min(n % 4, 1)} for n in range(8)]
    test = [row | pet for row, pet in zip(questions(8, seed=1), pets, strict=True)]
    harness_task("tasks", test=test, **GENERATIVE)
    made("quiz")
    require_equal(ask("quiz", "hardbench_quiz", num_fewshot=0), "quiz", "hardbench_quiz")
    with pytest.raises(HardBenchError, match="--num_fewshot"):
        ask("hardbench_quiz", model_args={"max_length": 40})
    results = ask("hardbench_quiz", "hardbench_quiz_random", out="out")
    assert results["results"]["hardbench_quiz"]["exact_match,dog"] == 0.75
    (task,) = json.loads(command("compare", "out", "--json"))["models"][0]["tasks"]
    assert (task["scored_by"], task["selections"]["loss"]["accuracy"]) == ("exact_match,cat", 0.25)
    assert "calibration_error" not in task["selections"]["loss"]
    (result,) = json.loads(command("report", "--json"))["tasks"][0]["results"]
    assert (result["chance"], result["parts"]["calibration"]["status"]) == (0, "does not apply")

    for path in Path("out").rglob("samples_*"):
        path.write_text(path.read_text().replace('"exact_match": 1.0', '"exact_match": 0.5'))
    assert "right (1) or wrong (0)" in command("compare", "out", status=2)


def test_a_metric_in_which_lower_is_better_is_not_taken_for_accuracy(made, ask, command):
    mean = {"aggregation": "mean"}
    metrics = [mean | {"metric": m, "higher_is_better": m == "right"} for m in ("wrong", "right")]
    config = Path(harness_task("tasks", **GENERATIVE | {"metric_list": metrics}), "quiz.yaml")
    config.write_text(config.read_text() + "process_results: !function marks.marks\n")
    Path("tasks/marks.py").write_text("def marks(doc, texts): return {'wrong': 1, 'right': 0}\n")
    made("quiz")
    ask("hardbench_quiz", out="out", limit=2)
    (task,) = json.loads(command("compare", "out", "--json"))["models"][0]["tasks"]
    assert (task["scored_by"], task["selections"]["loss"]["accuracy"]) == ("right,cat", 0)


def test_a_shared_draw_gives_all_questions_one_prefix_and_needs_seeds(made, ask, command):
    harness_task("tasks")
    made("quiz")
    both, shared = ("hardbench_quiz", "hardbench_quiz_random"), {"shared_draw": True}
    draws = [
        {tuple(shown(s["arguments"][0][0])) for s in results["samples"]["hardbench_quiz"]}
        for seed in (1, 2)
        for results in [ask("hardbench_quiz", metadata=shared, fewshot_random_seed=seed, limit=5)]
    ]
    assert [len(each) for each in draws] == [1, 1] and draws[0] != draws[1]

    ask(*both, out="out", limit=3)
    ask(*both, out="out", limit=3, metadata=shared)
    tasks = json.loads(command("compare", "out", "--json"))["models"][0]["tasks"]
    covered = {"shared_draw" in t: t["selections"]["loss"]["gap"]["covers_seeds"] for t in tasks}
    assert covered == {False: True, True: False}
    assert "tiny (shared draw True)" in command("compare", "out")
    results = json.loads(command("report", "--json"))["tasks"][0]["results"]
    (rest,) = filter(None, (result["parts"]["gap"].get("rest") for result in results))
    assert rest["command"].count("--metadata shared_draw=true") == 2


def own_file(**changes):
    config = {"include": "hardbench_quiz.yaml", "task": "mine"} | changes
    Path("tasks/mine.yaml").write_text(yaml.safe_dump(config))


def test_an_own_file_can_ask_for_no_demonstrations_but_not_for_other_answers(made, ask):
    train, test = ([r | {"label": r["label"] % 2} for r in questions(n, n)] for n in (40, 6))
    harness_task("tasks", train=train, test=test, doc_to_choice=["no", "yes"])
    made("quiz")
    own_file(num_fewshot=0, doc_to_choice=["false", "true"])
    (sample,) = ask("mine", limit=1)["samples"]["mine"]
    assert sample["arguments"][1] == (f"Question: {test[0]['prompt']}\nAnswer:", " true")
    for changes in (
        {"doc_to_choice": ["yes", "no"], "doc_to_target": "{{1 - label}}"},
        {"doc_to_choice": ["no", "yes", "maybe"]},
        GENERATIVE,
    ):
        own_file(**changes)
        with pytest.raises(HardBenchError, match="number or order of its choices"):
            ask("mine")


@pytest.mark.filterwarnings("error::hard_bench.errors.HardBenchWarning")
def test_a_task_that_shuffles_its_choices_at_every_reading_keeps_its_questions(made, ask):
    config = Path(harness_task("tasks"), "quiz.yaml")
    config.write_text(config.read_text() + "process_docs: !function shuffling.shuffled\n")
    Path("tasks/shuffling.py").write_text(
        "import random, datasets\n"
        "def shuffled(docs):\n"
        "    rows = docs.to_list()\n"
        "    for row in rows:\n"
        "        random.shuffle(row['options'])\n"
        "    return datasets.Dataset.from_list(rows)\n"
    )
    made("quiz")
    asked = ask("hardbench_quiz", num_fewshot=0)["samples"]["hardbench_quiz"]
    stored = hard_bench.load("quiz_loss")["test"]["options"][:]
    assert [sample["doc"]["options"] for sample in asked] == stored


def test_an_answer_that_is_a_number_is_shown(made, ask):
    harness_task("tasks", **GENERATIVE | {"doc_to_target": "label"})
    made("quiz")
    sample = ask("hardbench_quiz", limit=1)["samples"]["hardbench_quiz"][0]
    pairs = shown(sample["arguments"][0][0])
    assert len(pairs) == 5 and set(pairs) <= {(r["prompt"], str(r["label"])) for r in questions(40)}


def test_a_python_task_an_own_prompt_and_changed_data(made, ask):
    harness_task("tasks")
    config = Path("tasks/quiz.yaml")
    config.write_text(config.read_text() + "class: !function loud.Loud\n")
    Path("tasks/loud.py").write_text(
        "from lm_eval.api.task import ConfigurableTask\n"
        "class Loud(ConfigurableTask):\n"
        "    def __init__(self, config):\n"
        "        super().__init__(config={k: v for k, v in config.items() if k != 'class'})\n"
        "    def doc_to_text(self, doc, doc_to_text=None):\n"
        "        return super().doc_to_text(doc, doc_to_text).upper()\n"
    )
    made("quiz")
    own_file(doc_to_text="Say: {{prompt}}", num_fewshot=2)
    (sample,) = ask("mine", limit=1)["samples"]["mine"]
    assert sample["arguments"][0][0].count("SAY: ") == 3

    with pytest.raises(HardBenchError, match="no `wording` option"):
        ask("mine", metadata={"wording": 2})
    write_rows("tasks/quiz-test.jsonl", questions(12, seed=2))
    with pytest.warns(HardBenchWarning, match="regenerate lm_eval:quiz"):
        (sample,) = ask("mine", limit=1)["samples"]["mine"]
    assert sample["doc"]["prompt"] == questions(12, seed=1)[0]["prompt"]


def test_a_group_gets_hard_demonstrations_and_its_own_score(made, ask, command):
    """As in MMLU, each subject has five rows to show, and unused validation rows."""
    for seed, (name, size) in enumerate({"art": 4, "law": 9}.items()):
        splits = {"dev": 5, "validation": 8, "test": size}
        files = {
            split: write_rows(
                Path(f"{name}-{split}.jsonl").absolute(), questions(rows, f"{seed}{split}")
            )
            for split, rows in splits.items()
        }
        own = {"training_split": None, "fewshot_split": "dev", "tag": "subjects"}
        harness_task("tasks", name, dataset_kwargs={"data_files": files}, **own)
    mean = {"aggregate_metric_list": [{"metric": "acc", "weight_by_size": True}]}
    for group, member in {"exam": "arts", "arts": "subjects"}.items():
        config = {"group": group, "task": [member], **mean}
        Path(f"tasks/{group}.yaml").write_text(yaml.safe_dump(config))
    made("exam")
    hard, random = (hard_bench.load(f"law_{by}")["train"]["row"][:] for by in ("loss", "random"))
    assert len(hard) == 5 and set(hard) != set(random)

    results = ask("hardbench_exam", "hardbench_exam_random", num_fewshot=5, out="out")["results"]
    hard, random = (results[f"hardbench_exam{form}"]["acc,none"] for form in ("", "_random"))
    (model,) = json.loads(command("compare", "out", "--json"))["models"]
    (sides,) = (each["selections"] for each in model["averages"] if each["group"] == "exam")
    assert sides["loss"]["accuracy"] == pytest.approx(hard)
    assert sides["loss"]["gap"]["value"] == pytest.approx(random - hard)
    assert "exam, prompted, 5 shots" in command("compare", "out")
    # The harness catches nothing, and Python prints no traceback for this kind.
    with pytest.raises(SystemExit, match="--num_fewshot 5 or fewer"):
        ask("hardbench_exam", num_fewshot=6)


def test_the_answer_that_a_demonstration_shows_is_the_one_that_is_scored(made):
    train = [*questions(11), questions(12, seed=1)[0]]
    worked = {"doc_to_text": "Think: {{prompt}}", "doc_to_target": "So {{options[label]}}"}
    harness_task("tasks", train=train, fewshot_config=worked, **GENERATIVE)
    made("quiz", "--k", 11)
    rows = hard_bench.load("quiz_random")["train"]
    found = set(zip(rows["hard_bench_prompt"], rows["hard_bench_completion"], strict=True))
    # The copy of a test question is left out, though it is worded otherwise.
    assert found == {
        (f"Think: {r['prompt']}", f" So {r['options'][r['label']]}") for r in train[:11]
    }
