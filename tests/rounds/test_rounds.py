"""`hard-bench rounds` on a user's own texts, from the command to the configs and the page."""

import json
import shutil
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from datasets import load_dataset
from killing import killed_at
from own_datasets import text_rows, write_csv
from reviewing import a_check, a_try, at, own_task, served, store_of, write_logs
from simulated_runs import stored_runs
from tiny_models import cached_on_hub, text_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import hard_bench
from hard_bench import HardBenchError
from hard_bench.experiments import learners
from hard_bench.labels.verdicts import content_of
from hard_bench.records.rounds import from_marks, stored_rounds
from hard_bench.records.verdicts import Verdict
from hard_bench.records.versioned import append_records
from hard_bench.records.workspace import Workspace
from hard_bench.review.store import ReviewStore
from hard_bench.rounds import one_round
from hard_bench.rounds.run import RoundOptions, run_rounds
from hard_bench.sources import open_source
from hard_bench.splits.rounds import current_model
from hard_bench.splits.tasks import find_task

LABELS = ("<u>no</u>", "yes")
# The last words give the label away, but in every eleventh row they mislead.
ROWS = [
    [text + (" bad", " good")[(n + (n % 11 == 0)) % 2] * 4, label, f"shop {n}"]
    for n, (text, label) in enumerate(text_rows(100, labels=LABELS))
]
SETTINGS = {"k": 6, "seeds": 2, "epochs": 12, "learning_rate": 0.01}
FLAGS = [word for name, v in SETTINGS.items() for word in (f"--{name.replace('_', '-')}", v)]


def imported(workspace, path, rows):
    write_csv(path, rows, ("text", "label", "shop"))
    source = own_task(workspace, path, text=["text"], label="label", keep=["shop"])
    store_of(workspace, source, 8)
    return source


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rounds")
    workspace, model = Workspace(folder / "hard-bench"), text_model(folder / "model")
    task = imported(workspace, folder / "mine.csv", ROWS).task
    run_rounds(workspace, task, RoundOptions(model=model, **SETTINGS), 2)
    return SimpleNamespace(root=workspace.root, model=model)


@pytest.fixture
def rounds(made, workspace, cli):
    """The command, in a workspace that has two rounds."""
    shutil.copytree(made.root, workspace.root)
    return lambda *flags, **options: cli("rounds", "mine", "--model", made.model, *flags, **options)


def train_rows(number, **options):
    return hard_bench.load(f"mine_round{number}", **options)["train"]


def outcome(workspace):
    rounds = stored_rounds(workspace, "mine").rounds
    return [each.model_dump(exclude={"date"}) for each in rounds]


def test_each_round_is_what_the_kept_models_find_hardest(rounds, workspace):
    record, source = stored_rounds(workspace, "mine"), open_source(find_task(workspace, "mine"))

    def probabilities(number, rows):
        folder = record.model_dir(workspace, number)
        inputs = AutoTokenizer.from_pretrained(folder)(rows["text"][:], return_tensors="pt")
        with torch.no_grad():
            logits = AutoModelForSequenceClassification.from_pretrained(folder)(**inputs).logits
        return logits.softmax(1).numpy()

    labels, test = source.labels, source.tests["test"]
    of_label = [probabilities(n, source.train)[np.arange(len(labels)), labels] for n in (0, 1)]
    taken = train_rows(0)["row"][:]
    for number in (1, 2):
        rows = load_dataset("hard-bench", f"mine_round{number}")["train"]["row"][:]
        assert len(rows) == 12 and not set(rows) & set(taken)
        taken += rows
        mean = np.mean([of_label[n] for n in record.rounds[number].picked_by], axis=0)
        for label in (0, 1):
            own = mean[[row for row in rows if labels[row] == label]]
            rest = np.delete(mean, [*taken, *np.flatnonzero(labels != label)])
            assert (np.diff([*own, rest.min()]) > -1e-6).all()
    tested = [probabilities(number, test) for number in range(3)]
    last = record.rounds[2]
    assert record.rounds[0].remaining_accuracy > 0.7
    assert (from_marks(last.tested.hard)[0] == (tested[2].argmax(1) == test["label"][:])).all()
    assert (from_marks(last.ensemble)[0] == (sum(tested).argmax(1) == test["label"][:])).all()
    assert train_rows(1, shots=2).to_list() == train_rows(1).to_list()[:4]


def test_nothing_but_a_larger_total_changes_anything(rounds, workspace, cli):
    def files():
        paths = [*workspace.root.glob("rounds/**/*.*"), *workspace.root.glob("data/*/round*")]
        return {path: path.read_bytes() for path in paths}

    before = files()
    assert "keeps them all" in rounds("--rounds", 1).err
    assert "Plan" not in rounds("--rounds", 2, *FLAGS).err
    assert "epochs 12, not 3; k 6, not 5" in rounds("--k", 5, "--epochs", 3, status=2).err
    assert "max length unset, not 64" in rounds("--max-length", 64, status=2).err
    assert "mine_round2" in cli("build", "mine", "--k", 3).err
    assert files() == before
    assert "round0 to round2 (version 1)" in cli("list").out
    assert "version 1, up to round 2" in cli("verify").out
    with pytest.raises(HardBenchError, match="rounds mine --rounds 3"):
        train_rows(3)
    assert "no verdict changes it" in cli("review", "mine_round1", status=2).err


def test_an_interrupted_restart_resumes_to_the_same_rounds(rounds, workspace, cli):
    before, command = outcome(workspace), ("--restart", "--rounds", 2, *FLAGS)
    for owner, name, call in [(learners, "fit", 7), (one_round, "refresh_rounds", 1)]:
        with killed_at(owner, name, call):
            rounds(*command)
    assert "round configs are not" in cli("verify", status=1).out
    assert "Plan: 4 trainings" in rounds(*command).err
    assert stored_rounds(workspace, "mine").version == 2 and outcome(workspace) == before
    assert "version 2" in train_rows(2).info.description
    assert (workspace.rounds_dir("mine") / "v1/round2/model/model.safetensors").is_file()
    assert not any(workspace.root.glob("unfinished/*"))


def test_a_look_at_the_table_keeps_interrupted_work(rounds):
    with killed_at(one_round, "_predictions"):
        rounds("--rounds", 3)
    assert "mine_round3" not in rounds("--rounds", 2).out
    assert rounds("--rounds", 3).err.count("finished before") == 4


def test_rounds_go_on_only_from_the_same_weights(rounds, made, cli, workspace, tmp_path):
    cached_on_hub("lab/m", "a" * 40, made.model)
    quick = ("--seeds", 1, "--epochs", 1, "--k", 2, "--max-length", 8)
    begun = cli("rounds", "mine", "--model", "lab/m", "--restart", "--rounds", 1, *quick)
    assert "8 tokens cuts off 4 of 4 training rows" in begun.err
    cached_on_hub("lab/m", "b" * 40, text_model(tmp_path / "other", "gpt2"))
    assert "--restart" in cli("rounds", "mine", "--model", "lab/m", status=2).err
    cli("rounds", "mine", "--rounds", 2)
    saved = stored_rounds(workspace, "mine").model_dir(workspace, 2) / "config.json"
    assert json.loads(saved.read_text())["model_type"] == "bert"


def test_rounds_that_recorded_only_a_hub_name_show_but_do_not_go_on(rounds, made, cli, workspace):
    cached_on_hub("lab/old", "a" * 40, made.model)
    record = stored_rounds(workspace, "mine")
    settings = record.settings.model_copy(update={"model": "lab/old", "model_identity": None})
    record.model_copy(update={"settings": settings}).write(record.path(workspace))
    command = ("rounds", "mine", "--model", "lab/old", "--rounds")
    assert "mine_round2" in cli(*command, 2).out
    assert "--restart" in cli(*command, 3, status=2).err
    assert "--restart" in rounds("--rounds", 2, status=2).err


def test_a_folder_needs_naming_again_only_once_it_has_moved(rounds, made, cli, tmp_path):
    folder = shutil.copytree(made.model, tmp_path / "base")
    quick = ("--seeds", 1, "--epochs", 1, "--k", 2)
    cli("rounds", "mine", "--model", folder, "--restart", "--rounds", 1, *quick)
    assert "mine_round2" in cli("rounds", "mine", "--rounds", 2).out
    folder.rename(tmp_path / "moved")
    assert "give its path again" in cli("rounds", "mine", status=2).err


def test_a_deleted_versions_number_is_not_given_to_other_rounds(rounds, workspace, cli):
    shutil.rmtree(workspace.rounds_dir("mine"))
    rounds("--rounds", 1, "--k", 2, "--seeds", 1, "--epochs", 1)
    assert "version 2" in train_rows(1).info.description and len(train_rows(1)) == 4
    assert "version 2, up to round 1" in cli("verify").out


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("glue", "Choose from: sst2, cola"),
        ("sst2,cola", "Choose from: sst2, cola"),
        ("sst2_round1", "its task alone"),
        (".", "needs `regenerate` first"),
    ],
)
def test_what_is_not_one_task_is_refused(cli, workspace, task, message):
    assert message in cli("rounds", task, status=2).err
    assert not workspace.root.exists()


def test_rounds_lapse_with_their_data_and_come_back_with_it(rounds, workspace, tmp_path, cli):
    before = train_rows(2).to_list()
    with pytest.warns(hard_bench.HardBenchWarning, match="round configs are gone"):
        task = imported(workspace, tmp_path / "mine.csv", ROWS[3:]).task
    assert "round" not in workspace.card_path.read_text().split("---")[1]
    assert current_model(workspace, task) is None
    assert "made on other data" in rounds(status=2).err
    assert "--restart" in json.loads(cli("report", "--json").out)["tasks"][0]["rounds"]["command"]
    imported(workspace, tmp_path / "mine.csv", ROWS)
    assert train_rows(2).to_list() == before


def test_after_a_corrected_label_the_write_tab_names_a_command_that_works(
    rounds, made, workspace, tmp_path, cli, browser
):
    corrected = [[ROWS[0][0], LABELS[1], ROWS[0][2]], *ROWS[1:]]
    with pytest.warns(hard_bench.HardBenchWarning, match="round configs are gone"):
        source = imported(workspace, tmp_path / "mine.csv", corrected)
    with served(ReviewStore(workspace, source, "loss"), "a", "random") as url:
        page = browser.new_page()
        page.goto(at(url, "write"))
        advice = page.wait_for_selector("#obstacle:has-text('hard-bench')").inner_text()
        quick = ("--model", made.model, "--rounds", 1, "--seeds", 1, "--epochs", 1)
        cli(*advice.partition("hard-bench")[2].split(), *quick)
        page.reload()
        page.wait_for_selector("textarea")
        page.close()


def test_rejected_rows_are_passed_over_and_an_empty_pool_ends_the_rounds(rounds, workspace):
    source = open_source(find_task(workspace, "mine"))
    doubted = np.flatnonzero(source.labels == 0)[3:].tolist()
    facts = {"reviewer": "a", "kind": "person", "verdict": "wrong", "time": datetime.now(UTC)}
    verdicts = [Verdict(row=row, content=content_of(source, row), **facts) for row in doubted]
    append_records(workspace.verdicts_path("mine"), verdicts)
    assert "leave none for a round" in rounds("--restart", "--k", 99, status=2).err
    assert stored_rounds(workspace, "mine").version == 1

    done = rounds("--restart", "--k", 25, "--seeds", 1, "--epochs", 1)
    assert "round 1: a label with fewer than 25 rows" in done.err
    assert "no rows left for round 2" in done.err and "now those of version 2" in done.err
    assert "Round 1 took all that was left of" in done.out
    assert "Plan: 4 trainings" in done.err
    again = rounds()
    assert again.err.count("no rows left for round 2") == 1 and "Plan" not in again.err
    taken = [row for number in (0, 1) for row in train_rows(number)["row"]]
    assert sorted(taken + doubted) == list(range(len(source.train)))


def test_written_examples_join_the_next_round_everywhere(
    rounds, made, workspace, cli, hub, browser
):
    model = current_model(workspace, find_task(workspace, "mine"))
    tries = [
        a_try(text, writer, label="yes", round=2, kind=kind, column="text").model_copy(
            update={"model": model.name}
        )
        for text, writer, kind in [
            ("ten", "writer-a", "person"),
            ("lamp", "writer-m", "model"),
            ("never validated", "writer-a", "person"),
        ]
    ]
    write_logs(workspace, "mine", tries, [a_check(each, "b", "yes") for each in tries[:2]])
    figures = json.loads(rounds("--json").out)
    assert figures["rounds"][3]["written"] == {"person": 1, "model": 1}
    assert [row["tries_per_success"] for row in figures["rounds"][2]["writing"]] == [2, 1]
    assert current_model(workspace, model.task).round == 3

    rows = load_dataset("hard-bench", "mine_round3")["train"].to_list()
    assert rows[12:] == [
        {"text": t, "label": 1, "shop": None, "row": None} for t in ("ten", "lamp")
    ]
    assert train_rows(3, shots=6).to_list() == rows[:12]
    cli("verify")
    (workspace.root / "profiles").mkdir()
    (workspace.root / "profiles/mine.json").write_text("{}")
    cli("publish", "lab/rounds", "mine")
    assert train_rows(3, repo="lab/rounds").to_list() == rows
    card = hub.repos["lab/rounds"].files["README.md"].decode()
    assert "- 1 written by people, and validated by people." in card
    assert "- 1 written by models, and validated by people." in card
    published = hub.repos["lab/rounds"].files
    assert {path.partition("/")[0] for path in published if "/" in path} == {"data", "splits"}
    for private in ("writer-", "never validated", str(workspace.root), str(made.model)):
        assert not any(private.encode() in content for content in published.values())

    report = json.loads(cli("report", "--json").out)
    assert report["tasks"][0]["rounds"] == {"status": "measured", **figures}
    page = browser.new_page(viewport={"width": 360, "height": 800})
    page.goto((workspace.root / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    text = page.inner_text("#rounds")
    assert figures["findings"][0]["evidence"] in text and "models" in text
    errors = [f"{100 * each['error']['hard']['value']:.1f}" for each in figures["rounds"]]
    assert all(error in page.inner_text("[data-table=rounds]") for error in errors)

    rounds("--rounds", 4)
    assert None not in train_rows(4)["row"][:]


def test_train_takes_a_round_beside_a_control_of_its_size(rounds, workspace, cli, made):
    def train(*flags, **options):
        quick = ("--model", made.model, "--epochs", 1, "--seeds", 1)
        return cli("train", "mine", *quick, "--splits", *flags, **options)

    for flags, message in [
        (["round0"], "drawn at random"),
        (["round3"], "--rounds 3"),
        (["round1_reviewed"], "no filter"),
        (["round_1"], "and round1, round2, easiest"),
        (["round1", "--shots", 7], "has 6 rows per label"),
    ]:
        assert message in train(*flags, status=2).err
    train("round2,random")
    specs = {run.record.spec.selection: run.record.spec for run in stored_runs(workspace.runs_dir)}
    assert specs["random"].k == 6
    assert specs["round2"].split_fingerprint in train_rows(2).info.description
    report = json.loads(cli("report", "--json").out)
    assert (report["answer"]["comparisons"], report["left_out"]) == (1, [])


def test_damage_is_named_and_never_built_upon(rounds, workspace, cli):
    record = stored_rounds(workspace, "mine")
    path, whole = record.path(workspace), record.path(workspace).read_text()
    fields = json.loads(whole)
    fields["rounds"][1]["rows"].reverse()
    path.write_text(json.dumps(fields))
    assert "is not what its models pick" in cli("verify", status=1).out
    assert "is not what its models pick" in rounds(status=2).err
    assert "has changed" in cli("build", "mine", status=2).err
    path.write_text(whole[:50])
    assert "is damaged" in rounds(status=2).err
    path.write_text(whole.replace('"format_version":1', '"format_version":2'))
    assert "Upgrade" in rounds("--restart", status=2).err

    path.write_text(whole)
    record.predictions_path(workspace, 1).write_bytes(b"")
    assert "has changed since round 1" in rounds(status=2).err
    (record.model_dir(workspace, 2) / "model.safetensors").unlink()
    with pytest.raises(HardBenchError, match="--rounds 3"):
        current_model(workspace, find_task(workspace, "mine")).load()


def test_digits_need_nothing_but_the_command(cli, workspace):
    done = cli("rounds", "digits", "--rounds", 1, "--seeds", 1, "--epochs", 1, "--k", 2)
    assert "digits_round1" in done.out and "One seed" in done.out
    data = load_dataset("hard-bench", "digits_round1")
    assert data.num_rows == {"train": 20, "test": 500} and data["train"][0]["image"].size
