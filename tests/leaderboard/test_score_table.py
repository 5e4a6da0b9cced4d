import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from hard_bench.errors import HardBenchError
from hard_bench.leaderboard.from_table import read_board

CLEAN = "model,a,b,throughput\nx,61.5,58.5,1500\ny,70,70,60.5\nNA,90.25,89.75,20\n"


def table(text, name="scores.csv"):
    Path(name).write_text(text)
    return Path(name)


def content(text):
    return {e.name: (dict(e.scores), dict(e.facts)) for e in read_board(table(text)).entries}


def ranked(cli, text, *options):
    (board,) = json.loads(cli("leaderboard", "--scores", table(text), "--json", *options).out)[
        "boards"
    ]
    return board


@pytest.mark.parametrize(
    "text",
    [
        "Results\n\nModel;a;b;Throughput\nx;61,5;58,5;1.500\ny;70;70;60,5\nNA;90,25;89,75;20\n",
        'model,a,b,throughput\n x ,61.5%,58.5 ± 2,"1,500"\ny,70,70,60.5\nNA,90.25,89.75,2e1\n',
        ",llm,a,url,b,Mean score,throughput\n0,x,61.5,u,58.5,60,1 500\n1,y,70,v,70,70,60.5\n"
        "2,NA,90.25,w,89.75,90,20\n3,Mean,73.9,,72.8,73.3,\n",
    ],
)
def test_a_table_as_people_write_it_reads_as_the_clean_one(text):
    assert content(text) == content(CLEAN)
    assert content(CLEAN)["x"] == ({"a": 61.5, "b": 58.5}, {"throughput": 1500})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model,a\nx,1\ny,high\n", "line 3: 'high' under a is not a number"),
        ("model,a\nx,1\ny,1e999\n", "is not a number"),
        ("model,a\nx,1\ny,1.2.3\n", "is not a number"),
        ('model,a\nx,"1,234"\ny,5\n', "decimal mark or a thousands separator"),
        ("model;a;b\nx;1.234;0,5\ny;5;0.5\n", "decimal mark or a thousands separator"),
        ("model,a\nx,1\nx,2\n", "more than one row for x"),
        ("model,a,a\nx,1,2\n", "2 columns named a"),
        ("model,A,a\nx,1,2\n", "columns of one name: A, a"),
        ("model,a,b\nx,1,1\n,2,2\n", "line 3 names no model"),
        ("model,a\nx,good\n", "no scores"),
        ("model,a\n", "no models"),
        ("a,b\n61.5,58\n70,71\n", "only columns of numbers"),
        ("model,a,newer\nx,1,2024\n", "neither yes nor no"),
        ("model,a,compute\nx,1,0\n", "not above 0"),
        ("model,a\n" + "".join(f"m{i},{i}\n" for i in range(600)), "holds 500 models"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_table_is_refused_with_its_cause(text, message):
    with pytest.raises(HardBenchError, match=message):
        read_board(table(text))


@pytest.mark.parametrize(
    "heading",
    [
        *("sst2_std", "SST2 (SD)", "sst2 ±", "sst2Stderr", "se_sst2", "sst2 95% CI", "sst2_max"),
        *("seed", "n", "Train time", "latency_ms", "Inference (ms)", "Energy [kWh]", "epochs"),
        *("Std. dev.", "sst2_std_dev", "#Params (B)", "Average ⬆️", "Mean win rate", "Rank"),
    ],
)
def test_spreads_seeds_times_and_units_are_no_tasks(heading):
    board = read_board(table(f"model,sst2,{heading},se_news,rte (%)\nx,90,1,5,70\ny,88,9,5,69\n"))
    assert board.tasks == ("sst2", "se_news", "rte (%)") and heading in board.notes[-1]
    assert read_board(Path("scores.csv"), [heading], higher=[heading]).tasks == (heading,)


def leader(cli, text, *options):
    return ranked(cli, text, *options)["rows"][0]["model"]


def suggested(cli, text, *options):
    """The flags that each line of a refusal offers."""
    said = cli("leaderboard", "--scores", table(text), *options, status=2).err
    return [
        shlex.split(line.partition("add: ")[2]) for line in said.splitlines() if "add: " in line
    ]


def two_models(heading, x="10", y="90"):
    """x leads without the second column, and y with it."""
    return f'model,a,"{heading}"\nx,61,"{x}"\ny,60,"{y}"\n'


@pytest.mark.parametrize(
    "heading",
    [
        *("MMLU (5 shots)", "GSM8K 8-shot", "ARC zero-shot", "Time Series QA", "Rank-1 accuracy"),
        *("Win rate", "Score", "Arena score", "Model editing", "ARC (H)", "se_news", "95", "数学"),
        *("mmlu_high_school_physics", "Standard English", "Test", "5-shot", "MMLU avg", ""),
    ],
)
def test_a_task_is_read_whatever_words_its_name_has(heading):
    assert [*content(two_models(heading))["y"][0].values()] == [60, 90]


@pytest.mark.parametrize(
    "heading", ["Size Estimation", "Mean IoU", "a_hi", "rte_std", "Ann's batch"]
)
def test_a_column_that_may_be_no_task_is_refused_with_a_flag_for_each_reading(cli, heading):
    text = two_models(heading)
    assert [leader(cli, text, *flags) for flags in suggested(cli, text)] == ["y", "x"]


@pytest.mark.parametrize(
    "form",
    ["{} (0.4)", "{}(±0.4)", "{} +/- 0.4", "{} [8.2, 91.0]", "**{}**", "{}†", "{}% (0.4%)"],
)
def test_a_score_is_read_without_its_spread_or_its_marks(form):
    text = two_models("b", form.format(10.5), form.format(90.5))
    assert content(text) == content(two_models("b", 10.5, 90.5))


@pytest.mark.parametrize("form", ["{}/88.2", "{} pts", "F1: {}", "~{}", "\\textbf{{{}}}", "({})"])
def test_a_column_of_scores_that_cannot_be_read_is_refused(form):
    with pytest.raises(HardBenchError, match=r"line 2.*under b.*--task"):
        content(two_models("b", form.format(10.5), form.format(90.5)))


def test_the_user_says_which_way_is_better(cli):
    text = "model,Perplexity\nx,12.5\ny,30\n"
    lower, higher = suggested(cli, text)
    assert (leader(cli, text, *lower), leader(cli, text, *higher)) == ("x", "y")
    assert "not both" in cli("leaderboard", "--scores", table(text), *lower, *higher, status=2).err
    assert leader(cli, text.replace("Perplexity", "WikiText ↓")) == "x"
    assert leader(cli, two_models("WER ↑")) == "y"
    assert leader(cli, two_models("b", 90, 10), "--lower-is-better", "B") == "y"


@pytest.mark.parametrize(
    "heading",
    [
        "WER",
        "test_loss",
        "WikiPPL",
        "Top-1 error (%)",
        "RMSE",
        "FID50k",
        "word_perplexity",
        "logloss",
        "NRMSE",
        "Edit dist",
        "minADE",
        "Misclassification rate",
    ],
)
def test_a_score_that_may_be_a_cost_is_not_ranked_unasked(heading):
    with pytest.raises(HardBenchError, match="--lower-is-better"):
        content(two_models(heading))


def test_chance_and_the_other_tables_go_the_same_way():
    other = table("model,wer\nx,0.2\ny,0.3\n", "random.csv")
    board = read_board(table("model,WER\nchance,90\nx,10\ny,40\n"), random=other, lower=["wer"])
    assert board.chance == {"WER": -90}
    assert [entry.scores["WER"] for entry in board.random] == pytest.approx([-20, -30])


def test_losses_on_either_side_of_1_keep_their_scale():
    high, low = table("model,loss\nx,1.4\ny,2.5\n"), table("model,loss\nx,0.7\ny,0.9\n", "low.csv")
    for ours, theirs, losses in ((high, low, [-0.7, -0.9]), (low, high, [-1.4, -2.5])):
        board = read_board(ours, random=theirs, lower=["loss"])
        assert [entry.scores["loss"] for entry in board.random] == losses


def test_a_model_does_not_win_on_its_deviations(cli):
    text = "model,a,a_std,b,b_std,Memory (GB)\nx,90,0.5,70,1,4\ny,89,3,69,5,2\n"
    board = ranked(cli, text)
    assert [(row["model"], row["mean"]["value"]) for row in board["rows"]] == [("x", 80), ("y", 79)]
    assert board["dynascore"][1]["name"] == "memory"


@pytest.mark.parametrize(
    ("rows", "named"),
    [("x,60,0.5\ny,70,1", "b"), ("x,60,70\ny,0.7,0.8", "y"), ("chance,0.5,0\nx,90,80", "chance")],
)
def test_shares_among_percentages_are_refused(rows, named):
    with pytest.raises(HardBenchError, match=f"below 1 for {named}\\. .* add %"):
        content(f"model,a,b\n{rows}\n")


def test_small_percentages_and_other_units_are_read():
    assert content("model,a,b\nx,60,0.5%\ny,70,0\n")["x"][0] == {"a": 60, "b": 0.5}
    for heading in ("Perplexity", "Oddness"):
        board = read_board(table(f"model,a,{heading}\nx,0.6,25\n"), lower=[heading])
        assert "at most 1 for a" in board.notes[0]
    assert "above it for b" in read_board(table("model,a,b\nx,60,512\ny,70,64\n")).notes[0]
    assert not read_board(table("model,a\nchance,0\nx,90\n")).notes
    assert content("model,Date,date_understanding\nx,2024,60\n")["x"][0] == {
        "date_understanding": 60
    }
    assert content("model,Score,Params (B)\nx,60,7\n")["x"][0] == {"Score": 60}
    assert content("model,a,b\nx,60%,0.5\n")["x"][0] == {"a": 0.6, "b": 0.5}


def test_the_command_gives_the_known_dynascores(cli):
    board = ranked(cli, "model,a,throughput\nx,60,100\ny,70,60\nz,90,20\n")
    scores = {row["model"]: row["dynascore"]["value"] for row in board["rows"]}
    assert scores == pytest.approx({"x": 46.6667, "y": 45, "z": 48.3333}, abs=1e-4)
    assert board["rows"][0]["mean"] == {"value": 90, "rank": 1, "interval": None}


@pytest.mark.parametrize(
    ("rows", "verdict"),
    [
        ("x,90,91,92\ny,60,60,61", "x leads, beyond noise.\n"),
        ("x,90,60,80\ny,60,85,70", "x scores highest, but y could be first too.\n"),
        ("x,90,60,80\ny,60,80,90", "x and y tie for the lead.\n"),
        ("x,40,41,42\ny,10,10,11", "no model clearly beats guessing"),
        ("x,40,41,42", "only model here. It does not clearly beat guessing."),
    ],
)
def test_the_verdict_claims_no_more_than_the_scores_show(cli, rows, verdict):
    scores = table(f"model,a,b,c\nchance,50,50,50\n{rows}")
    assert verdict in cli("leaderboard", "--scores", scores).out


def test_marks_out_of_ten_keep_their_second_decimal(cli):
    shown = cli("leaderboard", "--scores", table("model,a\nx,8.94\ny,8.91\n")).out
    assert "8.94" in shown and "8.91" in shown


def test_a_metric_that_dynascore_cannot_use_is_named(cli):
    board = ranked(cli, "model,a,throughput,memory,fairness\nx,60,9,5,1\ny,70,3,,1\n")
    assert [metric["name"] for metric in board["dynascore"]] == ["performance", "throughput"]
    assert [(note.split()[0], note.split()[-1]) for note in board["notes"]] == [
        ("Not", "memory."),
        ("Without", "fairness."),
    ]


def test_compute_without_newer_asks_for_that_column(cli):
    fits = ranked(cli, "model,a,compute\nchance,25,\nx,60,1e20\n")["task_training"]
    assert "column named newer" in fits["refusals"][0]


def test_less_memory_is_better(cli):
    board = ranked(cli, "model,a,memory\nx,60,100\ny,70,900\nz,71,5000\n")
    assert board["dynascore"][1]["converted"] == pytest.approx(np.array([0, 4100, 4900]) / 2090)


def test_a_model_that_lacks_a_task_has_no_average_and_wins_nothing(cli):
    text = "model,a,b\nx,60,50\ny,70,80\nstar,99,n/a\n"
    y, _, star = ranked(cli, text)["rows"]
    assert y["win_rate"]["value"] == 1
    assert (star["mean"], star["win_rate"], star["scores"]) == (None, None, {"a": 99})
    assert "incomplete" in cli("leaderboard", "--scores", "scores.csv").out
    assert ranked(cli, text, "--task", "A")["rows"][0]["model"] == "star"
    assert "No model has all" in cli("leaderboard", "--scores", table("m,a,b\nx,1,\ny,,2\n")).out


def test_another_table_may_differ_in_order_case_and_scale(cli):
    other = table("model,B,A\ny,0.9,0.9\nx,0.8,0.6\nNA,0.5,0.5\n", "random.csv")
    found = ranked(cli, CLEAN, "--random", other)["against_random"]
    assert found["tau"] == pytest.approx(-1 / 3)
    assert [shift["mean_random"] for shift in found["shifts"]] == pytest.approx([50, 90, 70])
    for rows in ("p,1,2\nq,2,1", "x,1,2\ny,2,"):
        words = "--scores", "scores.csv", "--before", table(f"model,a,b\n{rows}\n", "other.csv")
        assert "fewer than two" in cli("leaderboard", *words, status=2).err


def test_equal_fine_tuning_is_shown_to_remove_the_advantage_of_newer_models(cli):
    sizes = np.linspace(20, 24, 10)

    def scores(advantage, models=10):
        accuracy = 25 + 10 * np.maximum(sizes - 21, 0) + advantage * (np.arange(10) % 2)
        return "model,a\nchance,25\n" + "".join(f"m{i},{accuracy[i]}\n" for i in range(models))

    facts = "".join(f"m{i},{10**size},{['no', 'Yes'][i % 2]}\n" for i, size in enumerate(sizes))
    options = "--before", table(scores(12), "before.csv")
    options += "--models", table(f"model,compute,newer\n{facts}", "models.csv")
    board = ranked(cli, scores(0), *options)
    (fits,) = board["task_training"]["table"]
    advantages = [fits[key]["value"] for key in ("advantage_before_fine-tuning", "advantage")]
    assert advantages == pytest.approx([12, 0], abs=1e-3)
    assert board["before_tuning"]["tau"] < 0.9
    assert "+12.0 (+12.0, +12.0)" in cli("leaderboard", "--scores", "scores.csv", *options).out
    assert "has 3 and 3" in ranked(cli, scores(0, 6), *options)["task_training"]["refusals"][0]


def test_the_page_goes_where_it_is_asked_and_never_over_the_table(cli, workspace):
    cli("leaderboard", "--scores", table(CLEAN), "--output", "site/index.html")
    assert Path("site/index.html").is_file() and not workspace.root.exists()
    cli("leaderboard", "--scores", "scores.csv", "--output", "scores.csv", status=2)
    assert Path("scores.csv").read_text() == CLEAN
    assert "no runs or submissions" in cli("leaderboard", status=2).err


def test_any_column_of_numbers_is_ranked_named_in_the_note_or_refused_with_a_flag():
    words = ["a", "time", "QA", "(5 shots)", "std", "mean", "loss", "size", "n", "hi", "(ms)", "↓"]
    rng = np.random.default_rng(0)
    for _ in range(200):
        heading = " ".join(rng.choice(words, rng.integers(2, 4)))
        try:
            board = read_board(table(two_models(heading)))
        except HardBenchError as error:
            assert heading in shlex.split(str(error).splitlines()[1].partition("add: ")[2])
        else:
            assert heading in board.tasks or f"left out: {heading}." in board.notes[-1]
