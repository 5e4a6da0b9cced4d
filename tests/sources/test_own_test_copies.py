"""No training row gives a test row away, whatever the kind of task or the way the test set came."""

import json

import pandas as pd
import pytest
from datasets import Dataset, DatasetDict
from own_datasets import found, imported, labelled, text_rows, write, write_csv

from hard_bench import HardBenchError

ROWS = text_rows(40)
TEXTS = [text for text, _ in ROWS]


def chat(*texts):
    roles = ("user", "assistant")
    return {"messages": [{"role": roles[n % 2], "content": t} for n, t in enumerate(texts)]}


def kept_rows(train, test):
    """The positions of the training rows that stay."""
    for name, rows in (("train", train), ("test", test)):
        write(f"{name}.jsonl", "\n".join(json.dumps(row | {"n": n}) for n, row in enumerate(rows)))
    data = imported("train.jsonl", test="test.jsonl")
    kept = list(map(int, data.tables["train"]["n"].to_pylist()))
    counted = sum(each.count for each in data.findings if each.kind == "test_copies")
    assert (len(data.tables["test"]), counted) == (len(test), len(train) - len(kept))
    return kept


@pytest.mark.parametrize(
    ("row", "copy"),
    [
        (
            lambda t, y: {"text": t, "label": y},
            lambda t, y: {"text": f"{t.upper()}!", "label": "no"},
        ),
        (
            lambda t, y: {"premise": t, "hypothesis": y, "label": y},
            lambda t, y: {"premise": y, "hypothesis": t, "label": y},
        ),
        (
            lambda t, y: {"prompt": t, "completion": t[::-1]},
            lambda t, y: {"prompt": t, "completion": "another answer"},
        ),
        (
            lambda t, y: {"question": t, "choices": ["no", "yes"], "answer": y},
            lambda t, y: {"question": t, "choices": ["yes", "no"], "answer": y},
        ),
        (chat, lambda t, y: chat(t, "another answer")),
        (chat, lambda t, y: chat(t, y, "And then?", "No more.")),
        (lambda t, y: chat(t, y, "And then?", "No more."), chat),
    ],
)
def test_copies_are_left_out_in_every_kind_of_task(row, copy):
    test = [row(*ROWS[0]), copy(*ROWS[1]), row("a new text", "no")]
    assert kept_rows([row(*each) for each in ROWS], test) == list(range(2, 40))


def test_a_shared_greeting_or_instruction_makes_no_copy():
    for row in (
        lambda text: chat("Hi", "Hello", text, "yes"),
        lambda text: {"prompt": "Write a line.", "completion": text},
    ):
        test = [row(TEXTS[0]), row("a new text")]
        assert kept_rows(list(map(row, TEXTS)), test) == list(range(1, 40))


def test_punctuation_that_is_the_meaning_makes_no_copy():
    unlike = {":)": ":(", "6*2": "6/2", "5": "-5", "ok :)": "ok :(", "2+2": "2-2", "15": "1,5"}
    unlike |= {"(2+3)*4": "2+3*4", "x*y": "x/y", "a = b": "a != b", "C": "C#", "up 5": "up 5%"}
    train = [{"text": text, "label": y} for text, y in [*((t, "yes") for t in unlike), *ROWS]]
    test = [{"text": text, "label": "no"} for text in unlike.values()]
    assert kept_rows(train, test) == list(range(len(train)))


def test_copies_are_left_out_however_the_test_set_arrives():
    train, test = (pd.DataFrame(r, columns=["text", "label"]) for r in (ROWS[:30], ROWS[26:]))
    with pd.ExcelWriter("book.xlsx") as book:
        for name, frame in (("train", train), ("dev", test)):
            frame.to_excel(book, sheet_name=name, index=False)
            write(f"files/{name}.csv", frame.to_csv(index=False))
    DatasetDict(train=Dataset.from_pandas(train), test=Dataset.from_pandas(test)).save_to_disk("d")
    for data in (
        *map(imported, ("files", "files/*.csv", "d")),
        imported("book.xlsx", sheet="train", test="dev"),
    ):
        assert labelled(data, "text", ["train"]) == list(map(tuple, ROWS[:26]))
        assert (found(data)["test_copies"].count, len(data.tables["test"])) == (4, 14)


def test_a_held_out_row_leaves_no_copy_with_other_punctuation():
    data = imported(write_csv("a.csv", ROWS + [[f"{text}!", label] for text, label in ROWS]))
    train, test = ({t.strip("!") for t in own["text"].to_pylist()} for own in data.tables.values())
    assert not train & test
    assert sum(map(len, data.tables.values())) + found(data)["test_copies"].count == 80


def test_a_test_set_that_is_the_training_set_is_refused():
    with pytest.raises(HardBenchError, match=r"Every row of a\.csv is also in the test set"):
        imported(write_csv("a.csv", ROWS), test="a.csv")
