import shlex
import warnings
from dataclasses import replace
from pathlib import Path

import datasets
import numpy as np
import pytest
import yaml
from own_datasets import write_csv
from reviewing import give, store_of, text_task
from standins import LABEL_WORDS, WORDS
from tiny_models import text_model

import hard_bench
from hard_bench import HardBenchError, HardBenchWarning
from hard_bench.catalog import TASKS
from hard_bench.harness.registration import register
from hard_bench.labels import learnable
from hard_bench.labels.learnable import ensure_judgements, stored_judgements, warn_of_related_model
from hard_bench.models.names import model_label
from hard_bench.records.scores import Scores
from hard_bench.records.splits import LearnableRecipe, LearnableTrial, RatedModel
from hard_bench.review.store import ReviewStore
from hard_bench.selection import Selection
from hard_bench.sources import open_source
from hard_bench.splits.plan import SplitOptions, gather_evidence
from hard_bench.splits.store import refresh_reviewed, reload_reviewed, write_splits

ROWS, K = 400, 10
# In these rows the words mislead. The first 12 are mislabelled too, and a judge knows better.
MISLEADING, MISLABELLED = np.arange(60), np.arange(12)
# The second judge refuses these as well.
DOUBTED = np.arange(12, 16)
JUDGES = ("--judge", "first.npy,second.npy")


@pytest.fixture
def source(standin, monkeypatch, workspace):
    labels = np.arange(ROWS) % 2
    word = labels ^ np.isin(np.arange(ROWS), MISLEADING)
    texts = [f"{['dull', 'fine'][word[row]]} film {row}" for row in range(ROWS)]
    for name, refused in (("first", MISLABELLED), ("second", DOUBTED)):
        np.save(name, 0.1 + 0.8 * np.eye(2)[labels ^ np.isin(np.arange(ROWS), refused)])
    source = text_task(standin, monkeypatch, texts, labels)
    store_of(workspace, source, K)
    return source


def rows_of(workspace, split="learnable"):
    return list(workspace.record("sst2").splits[split].rows)


def test_it_holds_the_rows_that_mislead_the_predictor_and_that_every_judge_gets_right(
    cli, workspace, source
):
    before = workspace.record("sst2").splits
    cli("build", "sst2", "--learnable", *JUDGES)
    rows = rows_of(workspace)
    assert set(rows) <= set(MISLEADING) - {*MISLABELLED, *DOUBTED}
    assert source.labels[rows].tolist() == [0, 1] * K
    assert {name: workspace.record("sst2").splits[name] for name in before} == before
    assert np.isnan(stored_judgements(workspace, source).support).mean() > 0.75


def test_it_is_a_config_like_any_other(cli, workspace, source, tmp_path, hub):
    with pytest.raises(HardBenchError, match="build sst2 --learnable"):
        hard_bench.load("sst2_learnable")
    cli("build", "sst2", "--learnable", *JUDGES)
    rows = rows_of(workspace)
    assert datasets.load_dataset(str(workspace.root), "sst2_learnable")["train"]["row"][:] == rows
    assert hard_bench.load("sst2_learnable", shots=2)["train"]["row"][:] == rows[:4]
    cli("verify", "sst2")
    register(workspace, tmp_path / "tasks")
    task = yaml.safe_load((tmp_path / "tasks/hardbench_sst2_learnable.yaml").read_text())
    assert task["dataset_name"] == "sst2_learnable"

    card = workspace.card_path.read_text()
    assert all(
        fact in card for fact in ("TF-IDF", "first.npy@", "second.npy@", "no person checked")
    )
    assert str(Path.cwd()) not in card + workspace.record_path("sst2").read_text()
    cli("publish", "someone/hard")
    assert hard_bench.load("sst2_learnable", repo="someone/hard")["train"]["row"][:] == rows


def test_verify_notices_rows_that_the_judgements_do_not_select(cli, workspace, source):
    cli("build", "sst2", "--learnable", *JUDGES)
    ensure_judgements(workspace, source, K, ["second.npy"])
    assert "sst2_learnable" in "".join(cli("verify", "sst2", status=1))


def test_after_a_build_that_failed_no_run_gets_other_rows_than_the_config(cli, workspace, source):
    def trained_on():
        return gather_evidence(workspace, source, [Selection("learnable")], compute=True).judgements

    cli("build", "sst2", "--learnable", *JUDGES)
    cli("build", "sst2", "--learnable", "--judge", "second.npy", "--score", "typo", status=2)
    assert trained_on().header.recipe == workspace.record("sst2").learnable
    cli("verify", "sst2")
    store = ReviewStore(workspace, source, "learnable")
    give(store, "Ann", rows_of(workspace)[0], "ambiguous")
    # A build that is killed cannot put the earlier judgements back.
    ensure_judgements(workspace, source, K, ["second.npy"])
    for use in (
        trained_on,
        lambda: give(ReviewStore(workspace, source, "learnable"), "Bo", 20, "correct"),
        lambda: (
            give(store, "Ann", rows_of(workspace)[1], "correct")
            or refresh_reviewed(workspace, source)
        ),
    ):
        with pytest.raises(HardBenchError, match=r"other judges.*hard-bench build sst2"):
            use()
    cli("build", "sst2")
    assert trained_on().header.recipe == workspace.record("sst2").learnable


def test_it_stays_with_its_judges_until_it_is_turned_off(cli, workspace, source):
    cli("build", "sst2", "--learnable", *JUDGES)
    rows, recipe = rows_of(workspace), workspace.record("sst2").learnable
    cli("build", "sst2", "--k", 80, "--score", "loss", "--drop-suspects", "--judge", "tfidf")
    assert len(rows_of(workspace)) == 160 and rows_of(workspace)[: 2 * K] == rows
    assert workspace.record("sst2").learnable == recipe
    assert "learnable_autofiltered" not in workspace.record("sst2").splits
    cli("verify", "sst2")
    np.save("first", np.load("second.npy"))
    message = cli("build", "sst2", "--k", 150, status=2).err
    assert "first.npy" in message and "has changed" in message
    cli(*shlex.split(message.rpartition("hard-bench ")[2]))
    assert workspace.record("sst2").learnable != recipe
    cli("build", "sst2", "--no-learnable")
    assert "learnable" not in workspace.record("sst2").splits
    assert "learnable" not in workspace.record_path("sst2").read_text()


def test_choosing_its_judges_leaves_the_suspects_alone(cli, workspace, source):
    cli("build", "sst2", "--drop-suspects")
    before = workspace.suspects_path("sst2").read_bytes(), rows_of(workspace, "loss_autofiltered")
    cli("build", "sst2", "--learnable", *JUDGES)
    after = workspace.suspects_path("sst2").read_bytes(), rows_of(workspace, "loss_autofiltered")
    assert after == before
    assert "--learnable" in cli("build", "sst2", *JUDGES, status=2).err


def test_a_row_that_a_reviewer_rejects_gives_way_to_an_approved_one(cli, workspace, source):
    cli("build", "sst2", "--learnable", *JUDGES)
    first = rows_of(workspace)[0]
    give(ReviewStore(workspace, source, "learnable"), "Ann", first, "ambiguous")
    rows = hard_bench.load("sst2_learnable_reviewed")["train"]["row"][:]
    assert len(rows) == 2 * K and first not in rows
    assert stored_judgements(workspace, source).approved[rows].all()
    cli("verify", "sst2")


def test_rejections_that_outrun_the_judges_are_told_of_and_made_up_for(cli, workspace, source):
    cli("build", "sst2", "--learnable", *JUDGES)
    approved = np.flatnonzero(stored_judgements(workspace, source).approved & (source.labels == 0))
    store = ReviewStore(workspace, source, "learnable")
    for row in approved[K - 3 :].tolist():
        give(store, "Ann", row, "ambiguous")
    with pytest.warns(HardBenchWarning, match="3 rows short.*hard-bench build sst2"):
        reload_reviewed(workspace, refresh_reviewed(workspace, source))
    cli("build", "sst2")
    assert workspace.record("sst2").splits["learnable_reviewed"].label_counts == (K, K)


def test_another_copy_of_the_data_is_refused_before_it_is_judged(
    cli, workspace, source, standin, monkeypatch
):
    cli("build", "sst2", "--learnable", *JUDGES)
    before = workspace.judgements_path("sst2").read_bytes()
    other = text_task(standin, monkeypatch, [f"film {row}" for row in range(ROWS)], source.labels)
    assert "This copy" in cli("build", "sst2", "--learnable", *JUDGES, status=2).err
    assert workspace.judgements_path("sst2").read_bytes() == before
    with pytest.raises(HardBenchError, match=r"first\.npy was given for other rows"):
        ensure_judgements(workspace, other, K)


@pytest.mark.parametrize(
    ("flag", "shape", "cause"),
    [
        ("--learnable", (1297, 10), "near chance"),
        ("--learnable", (1797, 10), "1,297 training rows"),
        ("--drop-suspects", (1797, 10), "1,297 training rows"),
    ],
)
def test_regenerate_refuses_a_faulty_judge_before_it_trains(cli, monkeypatch, flag, shape, cause):
    monkeypatch.setattr("hard_bench.regenerate.run.Predictors.scores", lambda *_: pytest.fail())
    np.save("judge", np.full(shape, 0.1))
    assert cause in cli("regenerate", "digits", flag, "--judge", "judge.npy", status=2).err


def test_regenerate_names_every_task_with_a_weak_judge_before_it_trains_for_any(
    cli, workspace, standin, tmp_path
):
    for name in ("sst2", "cola", "rte"):
        standin(name, train_rows=ROWS)
    np.save("judge", 0.1 + 0.8 * np.eye(2)[open_source(TASKS["cola"]).labels])
    flags = ("--predictor", text_model(tmp_path / "model"), "--learnable", "--judge", "judge.npy")
    message = cli("regenerate", "cola", "sst2", "rte", *flags, status=2).err
    assert message.count("near chance") == 2 and "fail on sst2, rte" in message
    assert not workspace.scores_path("cola", "local").exists()
    cli("regenerate", *message.rpartition("name only:")[2].split(), *flags)
    assert workspace.record("cola").splits["learnable"].label_counts == (16, 16)


def test_a_judge_near_chance_is_refused_and_nothing_changes(cli, workspace, source):
    before = workspace.record("sst2")
    np.save("second", np.random.default_rng(0).dirichlet([1, 1], ROWS))
    message = cli("build", "sst2", "--learnable", *JUDGES, status=2).err
    assert "second.npy, which is near chance" in message and "--judge" in message
    assert workspace.record("sst2") == before and stored_judgements(workspace, source) is None


def test_the_flag_is_suggested_only_where_it_can_work(cli, workspace, source, standin, monkeypatch):
    def is_suggested(task):
        with pytest.raises(HardBenchError) as caught:
            hard_bench.load(f"{task}_learnable")
        assert learnable.should_suggest_learnable(workspace, task) == (
            "--learn" in str(caught.value)
        )
        return "--learnable" in str(caught.value)

    flags = ("--learnable", "--predictor", text_model(Path("model")))
    for name, cause in {"mnli": "trained on its rows", "wnli": "near chance"}.items():
        standin(name)
        assert not is_suggested(name)
        assert cause in cli("regenerate", name, *flags, status=2).err
    np.save("weak", np.random.default_rng(0).dirichlet([1, 1], ROWS))
    cli("build", "sst2", "--learnable", "--judge", "weak.npy", status=2)
    assert is_suggested("sst2")
    monkeypatch.setattr(learnable, "SENTENCE_JUDGES", ["weak.npy"])
    monkeypatch.setattr(learnable, "CLOSE_READER", "weak.npy")
    assert "near chance" in cli("build", "sst2", "--learnable", status=2).err
    assert not is_suggested("sst2")
    monkeypatch.setattr(learnable, "CLOSE_READER", "first.npy")
    assert "not measured" in cli("build", "sst2", "--learnable").err
    assert workspace.record("sst2").learnable.judge_names[0].startswith("file:first.npy")
    assert not learnable.should_suggest_learnable(workspace, "sst2")


def test_a_build_gives_way_to_one_that_ends_while_it_judges(cli, workspace, source, monkeypatch):
    def judge(*arguments):
        store_of(workspace, source, 3)
        return real(*arguments)

    real = learnable._chosen
    monkeypatch.setattr(learnable, "_chosen", judge)
    cli("build", "sst2", "--learnable", *JUDGES)
    assert len(rows_of(workspace)) == len(rows_of(workspace, "loss")) == 6


def test_a_label_with_too_few_approved_rows_gives_what_it_has_and_says_so(cli, workspace, source):
    assert "'negative' has 192" in cli("build", "sst2", "--learnable", *JUDGES, "--k", 200).err
    assert workspace.record("sst2").splits["learnable"].label_counts == (192, 192)


def test_a_users_score_called_learnable_keeps_its_split(cli, workspace, source):
    scores = Scores.read(workspace.scores_path("sst2", "local"))
    columns = dict.fromkeys(["loss", "gradnorm", "learnable"], np.arange(ROWS))
    scores = Scores.of(scores.origin, source.labels, columns)
    write_splits(workspace, source, scores, SplitOptions(extra_splits=["learnable"]))
    cli("build", "sst2")
    assert rows_of(workspace)[:2] == [ROWS - 2, ROWS - 1]
    cli("verify", "sst2")
    assert "score of yours" in cli("build", "sst2", "--learnable", *JUDGES, status=2).err


@pytest.mark.parametrize(
    ("model", "role"),
    [
        *[(model, "judge") for model in ("bert", "timm/resnet18", "owner/e5", "copy")],
        ("TF-IDF", "predictor"),
        *[(model, None) for model in ("roberta", "resnet18", "transformer", "other/e5")],
    ],
)
def test_a_model_that_helped_to_choose_the_rows_is_named(model, role):
    for folder, content in {"e5": "1", "copy": "1", "other/e5": "2"}.items():
        Path(folder).mkdir(parents=True)
        Path(folder, "config.json").write_text(content)
    names = ["tfidf", "google-bert/bert-base-uncased", "timm/resnet18.a1_in1k", model_label("e5")]
    predictor, *judges = (RatedModel(name=name, accuracy=0.9) for name in names)
    recipe = LearnableRecipe(
        predictor=predictor, judges=judges, chance=0.5, sample_rows=ROWS, least_support=0.5
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", HardBenchWarning)
        warn_of_related_model(model, "sst2", recipe)
    assert [role in str(each.message) for each in caught] == ([True] if role else [])


def test_regenerate_makes_it_for_a_users_file_with_a_pretrained_judge(cli, workspace, tmp_path):
    rng, model = np.random.default_rng(0), text_model(tmp_path / "model")
    rows = [
        (" ".join([LABEL_WORDS[row % 2]] * 3 + list(rng.choice(WORDS, 4))), "ab"[row % 2])
        for row in range(120)
    ]
    write_csv("notes.csv", rows)
    options = ("--predictor", model, "--epochs", 0, "--learnable", "--judge", model)
    refused = cli("regenerate", "notes.csv", *options, "--judge", "lost.npy", status=2).err
    assert "no file or folder lost.npy" in refused
    assert not workspace.scores_path("notes", "local").exists()
    cli("regenerate", "notes.csv", *options)
    record = workspace.record("notes")
    assert record.splits["learnable"].label_counts == (record.k, record.k)
    assert record.learnable.judges[0].name.startswith("model@")
    cli("verify", "notes")

    from lm_eval.tasks import TaskManager

    register(workspace, tmp_path / "tasks")
    manager = TaskManager(
        include_path=tmp_path / "tasks", include_defaults=False, metadata={"pretrained": model}
    )
    with pytest.warns(HardBenchWarning, match="is a judge of notes_learnable"):
        manager.load(["hardbench_notes_learnable"])


@pytest.fixture
def with_network(cli, workspace, standin, monkeypatch, tmp_path):
    """Builds a task whose label's word is sometimes outnumbered, with a network as its judge."""
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    words = [[LABEL_WORDS[label ^ (rng.random() < 0.15)] for _ in range(3)] for label in labels]
    texts = [" ".join([*each, *rng.choice(WORDS, 4)]) for each in words]
    source = text_task(standin, monkeypatch, texts, labels)
    store_of(workspace, source, K)
    judge = text_model(tmp_path / "model")
    return source, cli("build", "sst2", "--learnable", "--judge", judge).err


def test_build_and_the_card_say_how_good_it_is_and_only_a_new_k_tries_settings_again(
    cli, workspace, with_network, monkeypatch
):
    source, told = with_network
    recipe, rows = workspace.record("sst2").learnable, rows_of(workspace)
    assert recipe.k == K
    assert f"is {recipe.trial.gap:.1f} points" in recipe.quality
    assert recipe.quality in told and recipe.quality in workspace.card_path.read_text()
    with monkeypatch.context() as patch:
        patch.setattr(learnable, "choose_setting", lambda *_: pytest.fail())
        gather_evidence(workspace, source, [Selection("learnable")], compute=True, k=20 * K)
        cli("build", "sst2")
        cli("verify", "sst2")
    assert rows_of(workspace) == rows
    cli("build", "sst2", "--k", 3 * K)
    assert workspace.record("sst2").learnable.k == 3 * K
    cli("verify", "sst2")


def test_judgements_from_before_trials_keep_their_rows_at_any_k(cli, workspace, with_network):
    stored = stored_judgements(workspace, with_network[0])
    recipe = stored.header.recipe.model_copy(update={"k": None, "trial": None})
    header = stored.header.model_copy(update={"recipe": recipe})
    replace(stored, header=header).write(workspace.judgements_path("sst2"))
    cli("build", "sst2")
    rows = rows_of(workspace)
    assert "trial" not in workspace.record_path("sst2").read_text()
    cli("build", "sst2", "--learnable", "--k", 10 * K)
    assert rows_of(workspace)[: 2 * K] == rows and workspace.record("sst2").learnable == recipe


@pytest.mark.parametrize(
    ("gap", "ranks_rightly", "flaws"),
    [(10, True, []), (9.9, True, ["not hard"]), (30, False, ["misrank"])],
)
def test_a_split_that_is_not_hard_or_may_misrank_says_so(gap, ranks_rightly, flaws):
    setting = {"breadth": 1, "temperature": 0, "held_out_rows": 800, "probes": 7}
    trial = LearnableTrial(**setting, gap=gap, tau=None, ranks_rightly=ranks_rightly)
    quality = LearnableRecipe.model_construct(trial=trial, chance=0.25).quality
    assert [flaw for flaw in ("not hard", "misrank") if flaw in quality] == flaws


def test_with_ten_labels_a_judge_refuses_only_a_label_with_under_a_tenth_of_the_support(workspace):
    source = open_source(TASKS["digits"])
    own, rival = np.eye(10)[source.labels], np.eye(10)[(source.labels + 1) % 10]
    support = np.resize([0.9, 0.9, 0.9, 0.11, 0.09], len(own))[:, None]
    np.save("judge", support * own + (1 - support) * rival)
    judged = ensure_judgements(workspace, source, len(own), ["judge.npy"])
    assert np.array_equal(judged.approved, support[:, 0] != 0.09)
