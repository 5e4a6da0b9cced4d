"""Each command that a message suggests is run as printed, and does what the message says.

The workspace is named with --home and needs quoting, so a command that forgets either one fails.
"""

import html
import json
import os
import re
import shlex
import shutil
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
from hard_bench.dataset_scripts.glue import HardBenchGlue
from huggingface_hub import constants
from language_tasks import harness_task, language_model, questions
from launching import ROOT
from lm_eval.__main__ import cli_evaluate
from lm_eval.tasks import TaskManager
from own_datasets import text_rows, write_csv
from reviewing import a_check, a_try, give, own_task, write_logs
from safetensors.torch import load_file, save_file
from standins import with_score_files
from tiny_models import cached_on_hub, text_model

import hard_bench
from hard_bench import HardBenchError
from hard_bench.catalog import TASKS
from hard_bench.cli import main
from hard_bench.harness.source_task import SourceTask
from hard_bench.kinds.answers import SMALL_LANGUAGE_MODEL
from hard_bench.labels.learnable import SENTENCE_JUDGES, ensure_judgements, stored_judgements
from hard_bench.models.names import model_label
from hard_bench.records.workspace import Workspace
from hard_bench.review import server
from hard_bench.review.store import ReviewStore
from hard_bench.review.writing import TargetModel, WritingSummary, model_to_fool

HOME = "Ann's work"
NOTES = "my notes.csv"
PLACEHOLDERS = {
    "PATH": NOTES,
    "TASK": "sst2",
    "NAME": "el2n",
    "JUDGE": "tfidf",
    "lm_eval:TASK": "lm_eval:quiz",
    "FOLDER": "my tasks",
}
DEFAULT_MODELS = "bert-base-uncased", "unitary/toxic-bert", *SENTENCE_JUDGES
EXPORT = "export notes out.csv --replace"
ROUNDS = "rounds/notes/v1/rounds.json"
QUIZ_FLAGS = "--include-path 'my tasks'"
QUICK = "--rounds 1 --seeds 1 --epochs 1"

# A step is the arguments of a command, or a function that may return what a user would read.
Step = str | Callable


def home():
    return Workspace.for_command(HOME)


def open_the_write_tab():
    return WritingSummary.of(ReviewStore.open(home(), "notes_loss")).obstacle or ""


def load(config, **options):
    return lambda: hard_bench.load(config, home=HOME, **options)


def lose(pattern):
    def step():
        paths = list(Path(HOME).glob(pattern))
        assert paths
        for path in paths:
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    return step


def spoil(pattern):
    return lambda: min(Path(HOME).glob(pattern)).write_text("spoiled")


def edit(path, change):
    def step():
        fields = json.loads(Path(HOME, path).read_text())
        change(fields)
        Path(HOME, path).write_text(json.dumps(fields))

    return step


def reject_a_row(config="notes_loss"):
    store = ReviewStore.open(home(), config, None)
    give(store, "ann", store.snapshot().state.rows[0], "ambiguous")
    store.refresh()


def write_notes(seed=0):
    write_csv(NOTES, text_rows(120, seed))


def import_other_notes():
    write_notes(seed=1)
    own_task(home(), NOTES, name="notes", replace=True)


def reorder_the_source():
    path = Path(os.environ["HARD_BENCH_DATA"], "glue/sst2/train.parquet")
    table = pq.read_table(path)
    pq.write_table(table.take(np.roll(np.arange(len(table)), 1)), path)


def write_probabilities(sureness=0.9):
    labels = ReviewStore.open(home(), "notes_loss", None).source.labels
    np.save("my judge.npy", np.where(np.eye(2)[labels], sureness, 1 - sureness))


def stop_with_another_judge():
    """As a build does that is killed between its judgements and its splits."""
    np.save("other.npy", 0.05 + 0.9 * np.load("my judge.npy"))
    store = ReviewStore.open(home(), "notes_learnable", None)
    ensure_judgements(store.workspace, store.source, 3, ["other.npy"])


def reject_approved_rows():
    store = ReviewStore.open(home(), "notes_learnable", None)
    approved = stored_judgements(home(), store.source).approved & (store.source.labels == 0)
    for row in np.flatnonzero(approved)[1:].tolist():
        give(store, "ann", row, "ambiguous")


def diverge():
    """Leaves the last round with a model that gives NaN."""
    folder = Path(HOME, "rounds/notes/v1/round1/model")
    weights = load_file(folder / "model.safetensors")
    save_file({n: each * np.nan for n, each in weights.items()}, folder / "model.safetensors")
    name = model_label(str(folder))
    edit(ROUNDS, lambda record: record["rounds"][1].update(model=name))()


def write_an_example():
    tried = a_try("ten green boats", "ann", label="yes", round=1, column="text")
    tried = tried.model_copy(update={"probabilities": {"no": 0.75, "yes": 0.25}})
    write_logs(home(), "notes", [tried], [a_check(tried, "bob", "yes")])


def try_a_text():
    store = ReviewStore.open(home(), "notes_loss", None)
    TargetModel(store).probabilities(model_to_fool(store), ["ten green boats"])


def use_the_builder():
    HardBenchGlue("sst2_loss", home=HOME)


def run_quietly(*words):
    sys.argv[1:] = [*words, "--home", HOME]
    with suppress(SystemExit):
        main()


def read_the_report():
    run_quietly("report")
    page = Path(HOME, "report.html").read_text("utf-8")
    return html.unescape(page.replace('<code class="command">', ": ").replace("</code>", "\n"))


def write_quiz(seed=1, **config):
    harness_task("my tasks", test=questions(12, seed), **config)


def ask_the_quiz():
    config = {"task": "mine", "dataset_name": "quiz_loss", "dataset_kwargs": {"home": HOME}}
    SourceTask(config)


# The workspaces that situations start from. Each is made once, and then copied.
STARTS = {
    "nothing": [],
    "sst2": ["build sst2"],
    "local": ["build sst2", "regenerate sst2"],
    "notes": [f"regenerate '{NOTES}' --name notes --k 3"],
    "rounds": [f"regenerate '{NOTES}' --name notes --k 3", f"rounds notes {QUICK}"],
    "quiz": [f"regenerate lm_eval:quiz {QUIZ_FLAGS}"],
}


@dataclass
class Situation:
    # The step that prints the message, and words of the message that come before its command.
    step: Step
    message: str
    start: str = "notes"
    before: Sequence[Step] = ()
    # What must work afterwards, where the message is not one that the command puts an end to.
    then: Step | None = None
    # Flags that the message asks for, or that keep a training short.
    adding: str = ""


SPOIL_A_SPLIT = spoil("data/*/loss*")
OTHER_NOTES = [import_other_notes, "regenerate notes"]
JUDGED = [write_probabilities, "build notes --learnable --judge 'my judge.npy'"]
SITUATIONS = [
    # Something is yet to be made.
    Situation("verify", "holds no task", "nothing"),
    Situation("verify sst2", "does not hold sst2"),
    Situation("build --edition local", "has no local scores", "sst2"),
    Situation("build sst2 --edition local", "has no local scores", "sst2"),
    Situation("build sst2 --score aum", "has no score", "sst2"),
    Situation("build sst2 --score typo", "has no score", "sst2", then=load("sst2_el2n")),
    Situation("build notes", "has no splits yet", "nothing", [import_other_notes]),
    Situation(EXPORT, "imported again", before=[import_other_notes]),
    Situation("review notes_el2n --status", "is not built"),
    Situation("train notes --method majority --splits loss_reviewed", "has no verdicts"),
    Situation(
        "train notes --method majority --splits round2", "There is no notes_round2", "rounds"
    ),
    Situation(open_the_write_tab, "no model to write against", adding=QUICK),
    Situation(read_the_report, "to get a gap", adding="--seeds 1 --epochs 1"),
    Situation(read_the_report, "Name a classifier"),
    Situation(load("notes_loss", shots=5), "holds 3 rows"),
    Situation(load("notes_verdicts"), "is no config"),
    Situation(load("notes_loss_reviewed"), "is no config"),
    Situation(load("notes_round2"), "is no config", "rounds"),
    Situation(load("notes_learnable"), "is no config"),
    Situation(load("notes_loss_autofiltered"), "is no config"),
    # A file is lost or damaged.
    Situation("verify", "Rebuild it", before=[SPOIL_A_SPLIT]),
    Situation(load("notes_loss"), "has changed", before=[SPOIL_A_SPLIT]),
    Situation(use_the_builder, "has changed", "sst2", [SPOIL_A_SPLIT]),
    Situation("publish lab/mine --dry-run", "has changed", "sst2", [SPOIL_A_SPLIT]),
    Situation("register --to tasks", "cannot be read", before=[SPOIL_A_SPLIT]),
    Situation(
        "leaderboard submit answers.csv --holdout sst2 --team a",
        "has changed",
        "sst2",
        [
            spoil("data/sst2/test*"),
            lambda: write_csv("answers.csv", [[row, 1] for row in range(12)], ["id", "prediction"]),
        ],
    ),
    Situation(read_the_report, "texts are not here", before=[lose("data/notes/loss*")]),
    Situation(read_the_report, "splits are not here", before=[lose("data")]),
    Situation("verify", "over it, or run", "local", [spoil("scores/sst2/local*")]),
    Situation("verify", "from a backup", before=[reject_a_row, lose("verdicts/*")]),
    Situation(EXPORT, "is missing", before=[reject_a_row, lose("verdicts/*")]),
    Situation("build notes", "has no copy", before=[lose("sources")]),
    Situation("build notes", "has changed", before=[spoil("sources/*/*/train.arrow")]),
    Situation(EXPORT, "original rows", before=[lose("sources/*/*/original*")]),
    Situation(EXPORT, "is damaged", before=[spoil("sources/*/*/original*")]),
    Situation("build sst2", "This copy", "sst2", [reorder_the_source]),
    Situation(
        "regenerate notes",
        "stored scores",
        before=[
            lambda: text_model("mine"),
            "regenerate notes --predictor ./mine",
            lambda: shutil.rmtree("mine"),
        ],
        then=load("notes_loss"),
    ),
    # The judges have changed, or have more to judge.
    Situation(
        "train notes --method majority --splits learnable",
        "ended halfway",
        before=[*JUDGED, stop_with_another_judge],
    ),
    Situation("review notes_learnable --status", "short", before=[*JUDGED, reject_approved_rows]),
    Situation("build notes --k 40", "anew", before=[*JUDGED, lambda: write_probabilities(0.8)]),
    Situation(
        "review notes --status",
        "Choose a model",
        before=[write_probabilities, "build notes --drop-suspects --judge 'my judge.npy'"],
    ),
    # Rounds.
    Situation("build notes --score round1", "is a round", "rounds", then=load("notes_verdicts")),
    Situation(
        "verify", "start over", "rounds", [spoil("rounds/notes/**/*predictions*")], adding=QUICK
    ),
    Situation(
        "verify",
        "not what its models pick",
        "rounds",
        [edit(ROUNDS, lambda record: record["rounds"][1]["rows"].reverse())],
        adding=QUICK,
    ),
    Situation(
        "regenerate notes",
        "round configs are gone",
        "rounds",
        [import_other_notes],
        load("notes_round1"),
        QUICK,
    ),
    Situation(open_the_write_tab, "since changed", "rounds", OTHER_NOTES, adding=QUICK),
    Situation(read_the_report, "made on other data", "rounds", OTHER_NOTES, adding=QUICK),
    Situation(
        try_a_text,
        "not the model of round 1",
        "rounds",
        [lose("rounds/notes/**/model.safetensors")],
    ),
    Situation(
        "review notes_loss --status", "will join the next round", "rounds", [write_an_example]
    ),
    Situation(try_a_text, "diverged", "rounds", [diverge], adding=f"{QUICK} --learning-rate 1e-5"),
    # Tasks of the harness.
    Situation(ask_the_quiz, "not have the source", "quiz", [lose("sources")], adding=QUIZ_FLAGS),
    Situation(ask_the_quiz, "no longer has the questions", "quiz", [lambda: write_quiz(seed=2)]),
    Situation(
        ask_the_quiz,
        "differs from",
        "quiz",
        [lambda: write_quiz(doc_to_choice="{{options + ['no']}}")],
    ),
    # A step that went well names the next one.
    Situation("regenerate sst2", "To go back", "sst2", then="verify"),
    Situation("regenerate sst2", "For the paper's", "sst2", then="verify"),
    Situation(
        "review notes --status",
        "cleaned data",
        before=[reject_a_row],
        then=lambda: Path("clean.csv").read_text(),
    ),
]


class User:
    """Takes steps in `HOME`, and pastes the commands that they print."""

    def __init__(self, monkeypatch, capsys):
        self.monkeypatch, self.capsys = monkeypatch, capsys

    def attempt(self, step):
        """Whether the step worked, and all that it said."""
        self.capsys.readouterr()
        if isinstance(step, str):
            return self._command([*shlex.split(step), "--home", HOME])
        self.monkeypatch.setattr(sys, "argv", ["hard-bench"])
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            try:
                shown = step()
            except HardBenchError as error:
                return False, str(error)
        return True, "\n".join([*(str(each.message) for each in warned), str(shown)])

    def do(self, step):
        worked, said = self.attempt(step)
        assert worked, said
        return said

    def follow(self, said, message, adding=""):
        """Runs the first command that comes after `message`."""
        assert message in said, said
        found = re.search(r"(?:: |`)hard-bench ([^`\n]*)", said.partition(message)[2])
        assert found, said
        for command in found[1].split(" && hard-bench "):
            words = [PLACEHOLDERS.get(word, word) for word in shlex.split(command)]
            worked, said = self._command([*words, *shlex.split(adding)])
            assert worked, f"{command}\n{said}"
        assert not Path("hard-bench").exists()
        return said

    def _command(self, words):
        self.monkeypatch.setattr(sys, "argv", ["hard-bench", *words])
        with pytest.raises(SystemExit) as ending:
            main()
        return not ending.value.code, "".join(self.capsys.readouterr())


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A folder for the starts, with a Hub cache in which tiny models stand for the default ones."""
    folder = tmp_path_factory.mktemp("suggestions")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "HF_HUB_CACHE", str(folder / "hub"))
        bert = text_model(folder / "bert", positions=512, id2label={0: "toxic", 1: "fine"})
        for name in DEFAULT_MODELS:
            cached_on_hub(name, "a" * 40, bert)
        cached_on_hub(SMALL_LANGUAGE_MODEL, "b" * 40, language_model(folder / "llama"))
        yield folder


@pytest.fixture
def user(shared, standin, monkeypatch, capsys):
    # Always the same path, because a workspace records where a task of the harness lies.
    here = shared / "here"
    shutil.rmtree(here, ignore_errors=True)
    here.mkdir()
    monkeypatch.chdir(here)
    standin("sst2", train_rows=40, k=3)
    write_notes()
    write_quiz()
    # Whoever opens the review page gives one verdict, and stops it.
    monkeypatch.setattr(server, "DEFAULT_PORT", 0)
    monkeypatch.setattr(server, "_has_desktop", lambda: False)
    monkeypatch.setattr(server, "wait_for_stop", lambda url: reject_a_row())
    return User(monkeypatch, capsys)


def begin(user, shared, start):
    made = shared / start
    if made.exists():
        shutil.copytree(made, HOME)
    elif STARTS[start]:
        for step in STARTS[start]:
            user.do(step)
        shutil.copytree(HOME, made)


@pytest.mark.parametrize("situation", SITUATIONS, ids=lambda situation: situation.message)
def test_a_suggested_command_works_as_printed(user, shared, situation):
    begin(user, shared, situation.start)
    for step in situation.before:
        user.do(step)
    user.follow(user.attempt(situation.step)[1], situation.message, situation.adding)
    assert situation.message not in user.do(situation.then or situation.step)


def test_a_published_split_that_is_too_small_can_be_built_larger(user, hub):
    user.do("build sst2")
    user.do("publish lab/mine")
    user.monkeypatch.setenv("HARD_BENCH_HOME", "other work")
    said = user.attempt(lambda: hard_bench.load("sst2_loss", shots=5, repo="lab/mine"))[1]
    user.follow(said, "build your own")
    assert Workspace.for_command("other work").record("sst2").k == 5


def test_an_assumed_order_is_tested_and_replaced_as_suggested(user, standin):
    task = standin("sst2", train_rows=40, k=3)
    task = task.model_copy(update={"paper": task.paper.model_copy(update={"order_assumed": True})})
    user.monkeypatch.setitem(TASKS, "sst2", task)
    assert "the class explains" in user.follow(user.do("build sst2"), "Assumed order")
    lines = [f"{row} {score}" for row, score in enumerate(np.random.default_rng(0).random(40))]
    user.monkeypatch.setitem(TASKS, "sst2", with_score_files(task, standin.mirror, loss=lines))
    user.do("build sst2")
    user.follow(user.attempt("verify")[1], "looks wrong")
    user.do("verify")


def test_the_example_of_a_profile_runs_and_is_drawn(user):
    user.do("build sst2")
    quick = "--shots 1 --limit 2 --items 2 --held-out 0 --random-masks 1"
    user.follow(user.follow(user.attempt("profile")[1], "for example", quick), "To draw")
    assert SMALL_LANGUAGE_MODEL in Path(HOME, "report.html").read_text("utf-8")


def test_an_inverted_board_leads_to_the_learnable_split(user, shared):
    begin(user, shared, "notes")
    labels = load("notes_loss")()["test"]["label"][:]

    def erring(count):
        return lambda train: lambda test: [y ^ (row < count) for row, y in enumerate(labels)]

    for name, mistakes in {"a": (8, 12), "b": (4, 18), "c": (0, 24)}.items():
        for split, count in zip(("random", "loss"), mistakes, strict=True):
            options = {"name": name, "splits": [split], "reuse": True, "home": HOME}
            hard_bench.experiment("notes", erring(count), **options)
    user.follow(user.do("leaderboard"), "learnable split")
    user.do(load("notes_learnable"))


def test_the_next_steps_of_a_report_lead_to_a_baseline_on_the_same_edition(user, shared):
    begin(user, shared, "sst2")
    user.do("train sst2 --model bert --splits loss --seeds 1 --epochs 1")
    user.do("regenerate sst2")
    steps = []
    while "--method probe" not in " ".join(steps):
        said = user.do(read_the_report).partition("What to do next")[2]
        steps.append(said.partition("\n")[0])
        assert len(steps) == len(set(steps))
        user.follow(said, "</b>")
    assert "--edition paper" in steps[0]


@pytest.fixture
def small_harness(monkeypatch):
    """The harness takes long to index its own tasks, so it gets none but `small_harness.own`."""
    real, harness = TaskManager.__init__, SimpleNamespace(own=None)

    def of_few(self, *_, include_path=None, **options):
        options["include_defaults"] = False
        real(self, include_path=include_path or harness.own, **options)

    monkeypatch.setattr(TaskManager, "__init__", of_few)
    return harness


def test_a_task_that_the_harness_lacks_is_registered_as_suggested(user, shared, small_harness):
    begin(user, shared, "notes")
    said = user.attempt(f"profile --model {SMALL_LANGUAGE_MODEL} --tasks hardbench_notes")[1]
    # Without --to, it would write into the installed harness.
    user.follow(said, "has no task", "--to registered")
    assert "hardbench_notes" in TaskManager(include_path="registered").all_tasks


@pytest.mark.parametrize(
    "step",
    [
        f"regenerate lm_eval:quiz {QUIZ_FLAGS}",
        f"profile --model {SMALL_LANGUAGE_MODEL} --tasks quiz {QUIZ_FLAGS}",
        "regenerate lm_eval:typo",
    ],
)
def test_a_suggested_call_of_the_harness_shows_the_task(user, small_harness, capsys, step):
    if "typo" in step:
        small_harness.own = "my tasks"
    rows = Path("my tasks/quiz-train.jsonl").rename("elsewhere")
    command = re.search(r"lm_eval (ls|--)[^`\n]*", user.attempt(step)[1])[0]
    rows.rename("my tasks/quiz-train.jsonl")
    user.monkeypatch.setattr(sys, "argv", shlex.split(command))
    cli_evaluate()
    assert "|quiz" in capsys.readouterr().out


def test_no_message_writes_a_command_by_hand():
    """Only `Workspace.command` knows when a command needs --home."""
    sources = (path.read_text("utf-8") for path in (ROOT / "hard_bench").rglob("*.py"))
    by_hand = re.compile(r'.*(?:: |")hard-bench [a-z].*')
    assert [line for source in sources for line in by_hand.findall(source)] == []
