"""A flag, a list and a mistake are taken alike by every command."""

import re
from collections import defaultdict
from pathlib import Path

import pytest
from commands import commands, parse
from made_up_runs import store_runs
from own_datasets import imported, text_rows, write, write_csv
from reviewing import own_task, store_of

from hard_bench.experiments.grid import active_scores
from hard_bench.leaderboard.from_table import read_board

TAKING_TASKS = [
    ("build",),
    ("regenerate",),
    ("verify",),
    ("publish", "--dry-run", "owner/name"),
    ("train", "--model", "bert"),
    ("report",),
    ("leaderboard", "--task"),
]


def test_the_help_describes_every_command_and_value(cli):
    listing = " ".join(cli("--help").out.split())
    for path, command in commands().items():
        assert len(path) != 1 or command.help.splitlines()[0] in listing
        assert all(each.help or each.hidden for each in command.params), path
        usage, _, rest = cli(*path, "--help").out.partition("\n")
        assert "[[" not in usage
        # A choice such as <float32|bfloat16> is no bare type.
        assert not re.search(r"<(int|float|str|path|list)\b", rest.partition("Options:")[2]), path


@pytest.mark.parametrize("flag", ["--home", "--json", "--batch-size", "--max-length"])
def test_a_shared_flag_shows_one_kind_of_value(flag):
    metavars = defaultdict(list)
    for path, command in commands().items():
        for parameter in command.params:
            if flag in parameter.opts:
                metavars[parameter.metavar].append(path)
    assert len(metavars) == 1, metavars


@pytest.mark.parametrize(
    ("start", "flag", "name"),
    [
        *((command, None, "tasks") for command in TAKING_TASKS[:6] if command != ("regenerate",)),
        (("regenerate",), None, "sources"),
        (("build",), "--score", "score"),
        (("regenerate",), "--score", "score"),
        (("regenerate",), "--exclude", "exclude"),
        (("train", "sst2"), "--model", "model"),
        (("train", "sst2", "--model", "bert"), "--predictor", "predictor"),
        (("report",), "--slice", "column"),
    ],
)
def test_a_list_takes_commas_or_repeats(start, flag, name):
    for given in (["a,b"], ["a", "b"], ["a, b,", "a"]):
        words = [word for item in given for word in filter(None, [flag, item])]
        assert list(parse([*start, *words])[name]) == ["a", "b"]


def test_a_comma_in_the_name_of_a_file_or_a_column_separates_nothing():
    write("a, b.py", "")
    found = parse(["regenerate", "a, b.py", "--score", "a, b.py:mine"])
    assert [*found["sources"], *found["score"]] == ["a, b.py", "a, b.py:mine"]

    rows = [[text, text[::-1], text.upper(), label] for text, label in text_rows()]
    table = write_csv("pairs.csv", rows, ("a", "b", "c, d", "label"))
    task = imported(table, text=["a, b"], keep=["c, d"]).task
    assert (task.inputs, task.private_columns) == (("a", "b"), ())

    scores = write_csv("scores.csv", [["x", 1, 2, 3], ["y", 4, 5, 6]], ("model", "a", "b", "a, c"))
    assert read_board(Path(scores), ["a,b", "a, c"]).tasks == ("a", "b", "a, c")


@pytest.fixture
def with_runs(standin, workspace):
    source, scores = active_scores(workspace, standin("sst2"))
    store_runs(workspace, source, scores, seeds=1)


@pytest.mark.parametrize("command", TAKING_TASKS, ids=lambda words: words[0])
def test_a_name_that_is_no_task_is_explained(command, with_runs, cli):
    error = cli(*command, "sst3", status=2).err
    assert "There is no task 'sst3'" in error and "sst2, cola" in error
    for config in ("sst2_loss", "SST-2_loss_reviewed", "hardbench_sst2"):
        assert cli(*command, config, status=2).err.endswith("give its task alone: sst2\n")


def test_the_leaderboard_takes_tasks_as_the_other_commands_do(with_runs, cli):
    everything = cli("leaderboard", "--json").out
    for words in (("--task", "glue"), ("--task", "SST-2,sst2")):
        assert cli("leaderboard", *words, "--json").out == everything


def test_review_takes_a_config_whose_task_has_an_underscore(workspace, cli):
    table = write_csv("shop_tickets.csv", text_rows(), ("text", "label"))
    store_of(workspace, own_task(workspace, table, text=["text"], label="label"), 2)
    assert cli("review", "shop_tickets_loss", "--status").out.startswith("shop_tickets_loss:")
