import json
from datetime import UTC, datetime
from itertools import permutations, zip_longest

import datasets
import numpy as np
import pytest
from own_datasets import text_rows, write_csv
from tiny_models import text_model

import hard_bench
from hard_bench import HardBenchError
from hard_bench.experiments.grid import active_scores
from hard_bench.labels.verdicts import Ruling, content_of, review_state, ruling, verdicts_by_row
from hard_bench.records.scores import Scores
from hard_bench.records.verdicts import Verdict
from hard_bench.records.versioned import append_records, read_records
from hard_bench.selection import Evidence, Selection, select_rows
from hard_bench.splits import load
from hard_bench.splits.store import refresh_reviewed, write_splits
from hard_bench.splits.tasks import find_task

K = 16


class Reviewing:
    def __init__(self, workspace, task):
        self.workspace, self.log = workspace, workspace.verdicts_path(task.name)
        self.source, self.scores = active_scores(workspace, task)

    def ranked(self, label):
        loss, labels = self.scores.values("loss"), self.scores.labels
        return sorted(np.flatnonzero(labels == label).tolist(), key=lambda row: -loss[row])

    def verdict(self, row, verdict, reviewer="first", kind="person", label=None):
        about = {"row": row, "content": content_of(self.source, row), "time": datetime.now(UTC)}
        return Verdict(**about, reviewer=reviewer, kind=kind, verdict=verdict, label=label)

    def say(self, *given, **more):
        append_records(self.log, [self.verdict(*given, **more)])

    def state(self, verdicts=None):
        by_row = verdicts_by_row(self.source, verdicts or read_records(self.log, Verdict))
        whole = select_rows(Selection("loss"), self.scores, len(self.scores.labels))
        return review_state(whole.ranking, K, by_row)


@pytest.fixture
def task(standin, workspace, monkeypatch):
    monkeypatch.setenv("HARD_BENCH_HOME", str(workspace.root))
    return Reviewing(workspace, standin("sst2"))


def rows_of(config):
    return list(hard_bench.load(config)["train"]["row"])


def test_rejected_rows_give_way_to_the_next_hardest_of_their_label(task, workspace, cli):
    plain, ranked = hard_bench.load("sst2_loss"), task.ranked(0)
    with pytest.raises(HardBenchError, match="hard-bench review sst2_loss"):
        hard_bench.load("sst2_loss_reviewed")
    task.say(ranked[0], "wrong", label="positive")
    task.say(ranked[3], "ambiguous")
    task.say(ranked[1], "correct")
    # The first refill is wrong too.
    task.say(ranked[K], "wrong")
    reviewed = hard_bench.load("sst2_loss_reviewed")
    kept = [row for row in ranked if row not in (ranked[0], ranked[3], ranked[K])][:K]
    assert list(reviewed["train"]["row"])[::2] == kept
    assert list(reviewed["train"]["row"])[1::2] == task.ranked(1)[:K]
    assert list(reviewed["train"]["label"]) == [0, 1] * K
    assert reviewed["test"].to_list() == plain["test"].to_list()
    assert hard_bench.load("sst2_loss")["train"].to_list() == plain["train"].to_list()
    assert set(task.state().queue) == set(reviewed["train"]["row"]) - {ranked[1]}
    opened = datasets.load_dataset("hard-bench", "sst2_loss_reviewed")
    assert opened["train"].to_list() == reviewed["train"].to_list()
    card = workspace.card_path.read_text()
    assert "people confirmed 1. Tied: 0. Unchecked: 31." in card
    assert "Dropped: 2 as wrong and 1 as ambiguous." in card and "first (person, 4 rows)" in card
    assert "at least 3.1% and at most 93.8%" in card
    cli("verify")


@pytest.mark.parametrize(
    ("people", "model", "kept", "queued"),
    [
        (["wrong", "correct"], None, True, True),
        (["wrong", "correct", "correct"], None, True, False),
        (["wrong", "ambiguous", "correct"], None, False, False),
        (["wrong", "ambiguous"], None, False, False),
        ([], "wrong", False, True),
        ([], "correct", True, True),
        (["correct"], "wrong", True, False),
        (["correct", "wrong"], "wrong", True, True),
    ],
)
def test_a_majority_of_people_decides_and_a_tie_stays_queued(task, people, model, kept, queued):
    row = task.ranked(1)[0]
    for number, verdict in enumerate(people):
        task.say(row, verdict, f"reviewer {number}")
    if model:
        task.say(row, model, "a model", "model")
    state = task.state()
    assert (row in state.rows, row in state.queue) == (kept, queued)


@pytest.mark.parametrize(
    ("said", "decision", "right_label"),
    [
        ("bb", "wrong", "b"),
        ("bc", "tied", None),
        ("bcc", "wrong", "c"),
        ("bcd", "tied", None),
        ("bc+", "tied", None),
        ("bc-", "tied", None),
        ("bc?", "ambiguous", None),
        ("b-", "wrong", "b"),
        ("--", "wrong", None),
        ("bbc++", "wrong", "b"),
    ],
)
def test_reviewers_agree_only_on_the_same_right_label(said, decision, right_label):
    """A letter is `wrong` with that label, and `-` with none. `+` is correct, `?` ambiguous."""
    words = {"+": "correct", "?": "ambiguous"}
    verdicts = [
        Verdict.model_construct(
            kind="person", verdict=words.get(sign, "wrong"), label=sign if sign.isalpha() else None
        )
        for sign in said
    ]
    for order in permutations(verdicts):
        assert ruling(order, 0, list("abcd")) == Ruling(decision, right_label, "person")


def test_any_verdicts_give_what_a_plain_walk_down_the_ranking_gives(task):
    rng = np.random.default_rng(0)
    for share in (0.05, 0.3, 0.7, 0.95):
        wrong = set(np.flatnonzero(rng.random(80) < share).tolist())
        verdicts = [task.verdict(row, "wrong") for row in wrong]
        state = task.state(verdicts)
        kept, dropped = [], []
        for label in (0, 1):
            taken = []
            for row in task.ranked(label):
                if len(taken) < K:
                    (dropped if row in wrong else taken).append(row)
            kept += taken
        assert (sorted(state.rows), sorted(state.dropped)) == (sorted(kept), sorted(dropped))


def test_a_walk_gives_the_rows_of_a_new_sort_in_their_order(task):
    rng = np.random.default_rng(0)
    for _ in range(100):
        labels = rng.choice(5, 60, p=[0.6, 0.25, 0, 0.1, 0.05])
        loss = np.ma.masked_array(rng.integers(0, 9, 60), rng.random(60) < 0.1)
        scores = Scores.of(task.scores.origin, labels, {"loss": loss})
        k, dropped = int(rng.integers(1, 12)), rng.random(60) < rng.random() ** 2
        for by in ("loss", "random"):
            whole = select_rows(Selection(by), scores, 60).rows.tolist()
            kept = [[r for r in whole if labels[r] == n and not dropped[r]][:k] for n in range(5)]
            expected = [row for turn in zip_longest(*kept) for row in turn if row is not None]
            found = select_rows(Selection(by, "reviewed"), scores, k, Evidence(rejected=dropped))
            assert found.rows.tolist() == expected


def test_a_reviewer_s_last_word_counts_and_undo_withdraws_it(task):
    row = task.ranked(0)[0]
    task.say(row, "wrong")
    assert row not in rows_of("sst2_loss_reviewed")
    task.say(row, "correct")
    assert row in rows_of("sst2_loss_reviewed")
    task.say(row, "undone")
    with pytest.raises(HardBenchError, match="first verdict"):
        rows_of("sst2_loss_reviewed")


def test_verdicts_outlive_a_regeneration_and_are_published(task, cli, hub, tmp_path):
    wrong = task.ranked(0)[:20]
    for row in wrong:
        task.say(row, "wrong", "<b>*first*</b>", label="positive")
    cli("regenerate", "sst2", "--predictor", text_model(tmp_path / "model"))
    assert set(rows_of("sst2_loss")) & set(wrong)
    assert not set(rows_of("sst2_loss_reviewed")) & set(wrong)
    late = rows_of("sst2_loss_reviewed")[1]
    task.say(late, "ambiguous")
    cli("publish", "lab/hard")
    published = hard_bench.load("sst2_loss_reviewed", repo="lab/hard")["train"]
    assert len(published) == 2 * K and not set(published["row"]) & {*wrong, late}
    verdicts = hard_bench.load("sst2_verdicts", repo="lab/hard")["train"]
    assert {(each["row"], each["verdict"], each["label"]) for each in verdicts} == {
        (late, "ambiguous", None),
        *((row, "wrong", "positive") for row in wrong),
    }
    assert r"\<b\>\*first\*\</b\>" in task.workspace.card_path.read_text()


def test_a_verdict_follows_the_content_and_not_the_position(task):
    first, second = task.ranked(0)[:2]
    moved = task.verdict(first, "wrong").model_copy(update={"row": second})
    edited = task.verdict(second, "wrong").model_copy(update={"content": "0" * 32})
    append_records(task.log, [moved, edited])
    assert task.state().dropped.tolist() == [first]
    assert list(hard_bench.load("sst2_verdicts")["train"]["row"]) == [first]


def test_verify_notices_verdicts_that_the_splits_do_not_follow(task, cli, workspace):
    task.say(task.ranked(0)[0], "wrong")
    assert "verdicts have changed" in cli("verify", status=1).out
    refresh_reviewed(workspace, task.source)
    cli("verify")


def test_a_full_check_gives_the_error_rate_with_its_interval(task, workspace):
    from scipy.stats import binomtest

    for place, row in enumerate(rows_of("sst2_loss")):
        task.say(row, "wrong" if place < 8 else "correct")
    refresh_reviewed(workspace, task.source)
    low, high = binomtest(8, 32).proportion_ci(method="wilson")
    expected = f"25.0% (95% interval {low:.1%} to {high:.1%}), from people's verdicts on all 32"
    assert expected in workspace.card_path.read_text()


def test_a_tie_keeps_the_error_rate_and_widens_its_interval(task):
    from scipy.stats import binomtest

    order = task.state().random_order.tolist()
    verdicts = [task.verdict(row, "wrong" if row in order[2:6] else "correct") for row in order]
    verdicts += [task.verdict(order[0], "wrong", "b"), task.verdict(order[1], "ambiguous", "b")]
    rate = task.state(verdicts).summary.error_rate
    low, high = (binomtest(wrong, 32).proportion_ci(method="wilson") for wrong in (4, 5))
    assert (rate.estimate, rate.low, rate.high) == pytest.approx((4.5 / 32, low.low, high.high))


def test_the_card_calls_a_task_unchecked_until_a_person_has_judged_a_row(task, workspace):
    for kind in ("model", "person"):
        task.say(task.ranked(0)[0], "wrong", kind, kind)
        refresh_reviewed(workspace, task.source)
        assert ("edition, unchecked" in workspace.card_path.read_text()) == (kind == "model")


def test_a_load_outlasts_a_review_that_replaces_its_file(task, workspace, monkeypatch):
    first, second = task.ranked(0)[:2]
    task.say(first, "wrong")
    read_intact = load.read_intact

    def after_a_verdict(*arguments):
        monkeypatch.setattr(load, "read_intact", read_intact)
        task.say(second, "wrong")
        refresh_reviewed(workspace, task.source)
        return read_intact(*arguments)

    monkeypatch.setattr(load, "read_intact", after_a_verdict)
    assert not {first, second} & set(rows_of("sst2_loss_reviewed"))


def test_the_table_sets_plain_and_filtered_splits_side_by_side(task, capsys):
    wrong, seen = task.ranked(0)[0], []
    text = task.source.train[wrong]["sentence"]
    task.say(wrong, "wrong")

    def misled(train):
        seen.append(set(train["sentence"]))
        return lambda test: [("good" in each) != (text in seen[-1]) for each in test["sentence"]]

    table = hard_bench.experiment("sst2", misled, seeds=1)
    rows = {row["split"]: row for row in table.to_dict()["splits"]}
    assert (rows["loss"]["accuracy"], rows["loss_reviewed"]["accuracy"]) == (0, 1)
    assert rows["loss_reviewed"]["filter_gain"]["value"] == 1 and not rows["loss"]["filter_gain"]
    assert set(hard_bench.load("sst2_loss_reviewed")["train"]["sentence"]) in seen
    assert list(rows).index("loss_reviewed") == list(rows).index("loss") + 1
    assert "gain from the filter" in str(table)
    assert "loss_reviewed: people have confirmed 0 of its 32 rows" in capsys.readouterr().err


def test_the_automatic_filter_drops_planted_mislabels_and_says_that_nobody_checked(
    standin, cli, workspace, tmp_path
):
    import pyarrow as pa
    import pyarrow.parquet as pq

    standin("sst2", train_rows=200, k=70)
    path = standin.mirror / "glue/sst2/train.parquet"
    table = pq.read_table(path)
    labels = table["label"].to_numpy().copy()
    labels[:6] = 1 - labels[:6]
    pq.write_table(table.set_column(1, "label", pa.array(labels)), path)
    cli("build", "sst2")
    with pytest.raises(HardBenchError, match="--drop-suspects"):
        rows_of("sst2_loss_autofiltered")
    cli("build", "sst2", "--drop-suspects")
    cli("build", "sst2")
    assert min(rows_of("sst2_loss")) < 6 <= min(rows_of("sst2_loss_autofiltered"))
    assert len(rows_of("sst2_loss_autofiltered")) == 140
    assert "no person checked it" in workspace.card_path.read_text()
    cli("verify")
    cli("build", "sst2", "--keep-suspects")
    assert list(workspace.record("sst2").splits) == ["loss", "gradnorm", "random"]
    model = text_model(tmp_path / "model")
    options = ("--model", model, "--seeds", 1, "--epochs", 1, "--splits", "loss,random")
    printed = json.loads(cli("train", "sst2", *options, "--drop-suspects", "--json").out)
    assert [row["split"] for row in printed["splits"]] == ["random", "loss", "loss_autofiltered"]


def test_a_further_score_gets_a_config_for_as_long_as_the_scores_have_it(task, cli, workspace):
    origin = task.scores.origin.model_copy(update={"edition": "local"})
    columns = {name: task.scores.values(name) for name in ("loss", "gradnorm")}
    scores = Scores.of(origin, task.scores.labels, {**columns, "mine": np.arange(80)})
    write_splits(workspace, task.source, scores)
    assert "has no score 'aum'" in cli("build", "sst2", "--score", "aum", status=2).err
    assert "build sst2 --score mine" in cli("review", "sst2_mine", "--status", status=2).err
    cli("build", "sst2", "--score", "mine")
    cli("build", "sst2", "--k", 1)
    assert rows_of("sst2_mine") == [max(task.ranked(0)), max(task.ranked(1))]
    cli("verify")
    assert "sst2_mine is gone" in cli("build", "sst2", "--edition", "paper").err


def test_the_harness_shows_only_the_rows_of_a_reviewed_split(task, cli, workspace, tmp_path):
    from lm_eval.tasks import TaskManager

    wrong, name = task.ranked(0)[:10], "hardbench_sst2_loss_reviewed"
    for row in wrong:
        task.say(row, "wrong")
    refresh_reviewed(workspace, task.source)
    cli("register", "--to", tmp_path / "tasks")
    manager = TaskManager(include_path=str(tmp_path / "tasks"), include_defaults=False)
    asking = manager.load([name])["tasks"][name]
    prompt = asking.fewshot_context(asking.eval_docs[0], 2 * K)
    shown = {row for row, text in enumerate(task.source.train["sentence"]) if text in prompt}
    assert shown == set(rows_of("sst2_loss_reviewed")) and not shown & set(wrong)


def test_verdicts_on_a_user_s_data_outlive_a_new_label_and_a_tidied_one(cli, workspace, tmp_path):
    rows, model = text_rows(50), text_model(tmp_path / "model")
    options = ("--predictor", model, "--epochs", 1)
    cli("regenerate", write_csv(tmp_path / "mine.csv", rows, ("text", "label")), *options)
    before = Reviewing(workspace, find_task(workspace, "mine"))
    for row in range(30):
        before.say(row, "wrong")
    added = [(f"a new kind of row {number}", "aaa") for number in range(10)]
    edited = [*added, *((text, label.upper()) for text, label in rows)]
    path = write_csv(tmp_path / "mine.csv", edited, ("text", "label"))
    cli("regenerate", path, "--replace", *options)
    after = Reviewing(workspace, find_task(workspace, "mine")).source
    judged = {after.train[row]["text"] for row in hard_bench.load("mine_verdicts")["train"]["row"]}
    assert after.task.labels[0] == "aaa" and len(judged) > 20
    assert judged == set(before.source.train["text"][:30]) & set(after.train["text"])
