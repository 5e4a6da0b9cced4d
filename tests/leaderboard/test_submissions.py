import json
import multiprocessing
import resource
import signal
import time
from pathlib import Path

import pytest

from hard_bench.leaderboard import submissions
from hard_bench.leaderboard.holdout import open_holdout
from hard_bench.leaderboard.submissions import log_path
from hard_bench.splits.load import load

ROWS = 100
LABELS = ["zebra" if row % 3 else "okapi" for row in range(ROWS)]
OTHER = {"zebra": "okapi", "okapi": "zebra"}


def write(name, header, rows):
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return Path(name)


def guesses(wrong=()):
    return [(f"q{row}", OTHER[x] if row in wrong else x) for row, x in enumerate(LABELS)]


@pytest.fixture
def submit(cli):
    write("secret.csv", "id,label", guesses())

    def call(rows, team="Ada", holdout="secret.csv", header="id,prediction", status=0):
        words = write("mine.csv", header, rows), "--holdout", holdout, "--team", team, "--json"
        output = cli("leaderboard", "submit", *words, status=status)
        return output.err if status else json.loads(output.out)

    return call


def test_only_a_real_improvement_changes_the_answer(submit):
    tries = range(40), range(50, 87), range(20), range(90)
    answers = [submit(guesses(wrong)[::-1]) for wrong in tries]
    assert [(a["accuracy"], a["released"], a["tries"]) for a in answers] == [
        (0.6, True, 1),
        (0.6, False, 2),
        (0.8, True, 3),
        (0.8, False, 4),
    ]


def test_the_command_gives_the_known_releases(submit):
    write("ten.csv", "id,label", guesses()[:10])
    tries = range(5), range(5, 9), range(2), [2]
    answers = [submit(guesses(wrong)[:10], holdout="ten.csv") for wrong in tries]
    assert [1 - answer["accuracy"] for answer in answers] == pytest.approx([0.5, 0.5, 0.2, 0.2])


def test_true_labels_are_not_taken_for_predictions_under_another_name(submit):
    rows = [(name, label, "okapi") for name, label in guesses()]
    assert "no column prediction" in submit(rows, header="id,label,y_pred", status=2)
    indexed = [(at, *row) for at, row in enumerate(guesses(range(40)))]
    assert submit(indexed, header=",id,label")["accuracy"] == 0.6


def test_a_try_that_is_held_back_leaves_nothing_of_its_score_anywhere(submit, cli, workspace):
    def everything_shown_after(wrong):
        log.write_bytes(first)
        answer = submit(guesses(wrong))
        assert json.loads(log.read_text().splitlines()[-1])["wrong"] is None
        shown = [cli("leaderboard").out, cli("leaderboard", "--json").out]
        return answer, *shown, (workspace.root / "leaderboard.html").read_text()

    submit(guesses(range(40)))
    (log,) = (workspace.root / "submissions").iterdir()
    first = log.read_bytes()
    shown = everything_shown_after(range(50, 87))
    assert shown == everything_shown_after(range(100))
    for secret in ("zebra", "okapi", json.loads(first)["wrong"], log.stem):
        assert secret not in str(shown)
    assert "60.00" in shown[-1]


def test_respelling_a_team_or_renaming_the_holdout_starts_no_new_ladder(submit):
    submit(guesses(range(40)), team="Ada Lab")
    write("copy.csv", "label,id", [row[::-1] for row in guesses()][::-1])
    again = submit(guesses(range(39)), team=" ADA_lab", holdout="copy.csv")
    assert (again["team"], again["accuracy"], again["tries"]) == ("Ada Lab", 0.6, 2)
    other = submit(guesses(range(39)), team="Bo")
    assert (other["accuracy"], other["rank"]) == (0.61, 1)


def test_changed_labels_start_anew_with_a_warning(submit, cli):
    submit(guesses(range(40)))
    write("secret.csv", "id,label", guesses([99]))
    output = cli("leaderboard", "submit", "mine.csv", "--holdout", "secret.csv", "--team", "Ada")
    assert "try 1" in output.out and "have changed" in output.err


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (guesses()[2:], "Missing ids: q0, q1."),
        ([*guesses(), ("q7", "okapi")], "duplicate ids: q7."),
        ([*guesses()[1:], ("x", "okapi")], "Missing ids: q0.\nUnknown ids: x."),
        ([*guesses()[:-1], ("q99", "")], "no prediction for the ids q99"),
        ([*guesses(), ("", "okapi")], "line 102 has no id"),
        ([(name, len(name) % 2) for name, _ in guesses()], "does not have: 0, 1"),
        ([(name, "horse") for name, _ in guesses()[:49]] + guesses()[49:], "not have: horse"),
        ([("q0", "zeb"), *guesses()[1:]], "does not have: zeb"),
        ([("q0", "zebraa"), *guesses()[1:]], "does not have: zebraa"),
    ],
)
def test_a_faulty_file_is_refused_by_name_and_is_no_try(submit, workspace, rows, message):
    assert message in submit(rows, status=2)
    assert not workspace.root.exists()


@pytest.mark.parametrize("team", ["", " - ", "a\x1b[2J", "x" * 101])
def test_a_name_that_cannot_be_shown_is_refused(submit, team):
    assert "--team" in submit(guesses(), team=team, status=2)


def test_a_spreadsheets_spelling_and_a_class_without_rows_are_scored(submit):
    rows = [(f" {name} ", "zebra", label.upper()) for name, label in guesses()]
    rows[0] = "q0", "okapi", "quagga"
    assert submit(rows, header="ID,Label,Prediction")["accuracy"] == 0.99


@pytest.mark.parametrize(
    "typo",
    ["brid", "ibrd", "bord", "brd", "birrd", "birds", "b1rd", "bírd", "bird.", "a bird", "cta"],
)
def test_a_misspelt_label_is_refused_and_costs_no_try(submit, typo):
    rows = [(at, ("bird", "cat")[at % 2]) for at in range(400)]
    holdout = write("animals.csv", "id,label", rows)
    assert typo in submit([(0, typo), *rows[1:]], holdout=holdout, status=2)
    assert submit(rows, holdout=holdout)["tries"] == 1


def test_many_rare_classes_without_rows_are_scored(submit):
    rows = [(name, f"class{at}") for at, (name, _) in enumerate(guesses()[:10])]
    assert submit(rows + guesses()[10:])["accuracy"] == 0.9


def test_a_try_brings_the_page_up_to_date_and_a_table_does_not_replace_it(submit, cli, workspace):
    page = workspace.root / "leaderboard.html"
    submit(guesses(range(40)))
    assert "60.00" in page.read_text("utf-8")
    submit(guesses(range(10)))
    cli("leaderboard", "--scores", write("paper.csv", "model,a", [("other", 1)]))
    assert "90.00" in page.read_text("utf-8") and "60.00" not in page.read_text("utf-8")
    assert "other is the only" in page.with_name("leaderboard-paper.html").read_text("utf-8")


def test_a_task_takes_label_names_or_ids_and_is_called_public(submit, cli, standin):
    standin("mnli")
    test = load("mnli_loss", home="hard-bench")["test_mismatched"]
    ids = [(row, (label + (row < 3)) % 3) for row, label in enumerate(test["label"])]
    names = [(f"{row}.0", test.features["label"].int2str(label)) for row, label in ids]
    for team, rows in (("a", ids), ("b", names)):
        assert submit(rows, team, "mnli:test_mismatched", "row,label")["accuracy"] == 0.75
    assert "Its labels are" in submit([*ids[1:], (0, 3)], holdout="mnli", status=2)
    assert "mnli:test_matched" in submit(ids, holdout="mnli:dev", status=2)
    assert "public" in cli("leaderboard", "submit", "mine.csv", "--holdout=mnli", "--team=c").err


def test_options_before_submit_are_not_silently_dropped(cli):
    words = "--home", "there", "submit", "a.csv", "--holdout", "b.csv", "--team", "Ada"
    assert "straight after" in cli("leaderboard", *words, status=2).err


def in_processes(*jobs):
    processes = [multiprocessing.get_context("fork").Process(target=job) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
    return [process.exitcode for process in processes]


@pytest.fixture
def holdout(workspace):
    write("mine.csv", "id,prediction", guesses(range(40)))
    return open_holdout(workspace, str(write("secret.csv", "id,label", guesses())))


def test_submissions_at_the_same_moment_are_all_kept(workspace, holdout, monkeypatch):
    climbs, together = submissions.climbs, multiprocessing.get_context("fork").Barrier(4)
    # Without the lock, each process would now decide on a log that is out of date.
    monkeypatch.setattr(submissions, "climbs", lambda *each: time.sleep(0.1) or climbs(*each))

    def job(team):
        together.wait()
        submissions.submit(workspace, holdout, Path("mine.csv"), team)

    assert in_processes(*(lambda team=team: job(team) for team in "AABB")) == [0] * 4
    (ladder,) = submissions.ladders(workspace)
    assert sorted((each.team, each.tries) for each in ladder.teams) == [("A", 2), ("B", 2)]
    assert log_path(workspace, holdout.fingerprint).read_text().count('"wrong":null') == 2


def test_a_submission_that_is_killed_in_mid_line_leaves_the_log_readable(workspace, holdout):
    def submit(team):
        submissions.submit(workspace, holdout, Path("mine.csv"), team)

    def append_without_room(*arguments, append=submissions.append_records):
        # Not earlier, since reading the file needs temporary room.
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) + 50,) * 2)
        append(*arguments)

    def dies_writing():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        submissions.append_records = append_without_room
        submit("killed")

    def teams():
        return [each.team for each in submissions.ladders(workspace)[0].teams]

    submit("first")
    log = log_path(workspace, holdout.fingerprint)
    whole = log.read_bytes()
    assert in_processes(dies_writing) == [-signal.SIGXFSZ]
    assert log.stat().st_size == len(whole) + 50 and teams() == ["first"]
    submit("next")
    assert log.read_bytes().startswith(whole) and teams() == ["first", "next"]


def test_a_log_of_the_first_format_opens(workspace):
    log = log_path(workspace, "0" * 16)
    log.parent.mkdir(parents=True)
    start = '{"format_version":1,"holdout":"h","rows":10,"team":"A","time":"2026-01-02T03:04:05Z"'
    log.write_text(f'{start},"wrong":"c040"}}\n{start},"wrong":null}}\n')
    assert submissions.ladders(workspace)[0].teams == [
        submissions.TeamStanding("A", 1, 0.7, "2026-01-02", 2)
    ]
