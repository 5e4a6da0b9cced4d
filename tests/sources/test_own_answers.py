"""Which choice an answer names, and files that are nothing but chats."""

import json
import random
import re

import pandas as pd
import pytest
from own_datasets import found, imported, text_rows, write, write_csv

from hard_bench import HardBenchError

TEXTS = [text for text, _ in text_rows(60)]
WRITTEN = {
    "text": lambda choices, right: choices[right],
    "letter": lambda choices, right: "ABCD"[right],
    "from-0": lambda choices, right: right,
    "from-1": lambda choices, right: right + 1,
}


def quiz(pool, style, rights=range(4)):
    """Questions with four of these choices, and each question's right choice."""
    rng, rows, key = random.Random(0), [], {}
    for n, text in enumerate(TEXTS):
        choices, right = rng.sample(list(pool), 4), rights[n % len(rights)]
        answer = WRITTEN[style](choices, right)
        rows.append({"question": text, "choices": choices, "answer": answer})
        key[text] = choices[right]
    return rows, key


def read_key(rows, name="quiz.jsonl", **options):
    frame = pd.DataFrame(rows)
    write(name, frame.to_csv() if "csv" in name else frame.to_json(orient="records", lines=True))
    rows = [row for table in imported(name, **options).tables.values() for row in table.to_pylist()]
    return {row["question"]: row["choices"][row["right_choice"]] for row in rows}


@pytest.mark.parametrize("name", ["quiz.jsonl", "quiz.csv"])
@pytest.mark.parametrize(
    ("pool", "style", "rights", "other"),
    [
        ("0123", "from-0", range(4), "text"),
        ("0123", "text", range(4), "from-0"),
        ("1234", "from-1", range(4), "text"),
        ("ABCD", "letter", range(4), "text"),
        ("wxyz", "from-1", range(3), "from-0"),
    ],
)
def test_answers_with_two_readings_are_refused_with_a_flag_for_each(
    pool, style, rights, other, name
):
    rows, key = quiz(pool, style, rights)
    rows[7]["answer"] = None
    del key[TEXTS[7]]
    with pytest.raises(HardBenchError, match="two ways") as error:
        read_key(rows, name)
    assert set(re.findall(r"--answer-style ([\w-]+)", str(error.value))) == {style, other}
    assert read_key(rows, name, answer_style=style) == key


def test_one_faulty_row_does_not_settle_the_reading():
    rows, _ = quiz("0123", "from-0")
    rows[0] |= {"choices": ["7", "8"], "answer": 7}
    with pytest.raises(HardBenchError, match="two ways"):
        read_key(rows)


@pytest.mark.parametrize("style", WRITTEN)
@pytest.mark.parametrize("pool", ["stuvwxyz", "0123456789"])
def test_answers_with_one_reading_are_read_though_pandas_wrote_them_as_floats(pool, style):
    rows, key = quiz(pool, style)
    for row in rows:
        row["answer"] = int(row["answer"]) if str(row["answer"]).isdigit() else row["answer"]
    rows[7]["answer"] = None
    del key[TEXTS[7]]
    assert read_key(rows, "quiz.csv") == key


def test_readings_that_agree_need_no_flag():
    rows = [{"question": q, "choices": list("0123"), "answer": n % 4} for n, q in enumerate(TEXTS)]
    assert read_key(rows) == {text: str(n % 4) for n, text in enumerate(TEXTS)}


def test_an_answer_style_without_choices_is_refused():
    with pytest.raises(HardBenchError, match="--answer-style is for"):
        imported(write_csv("a.csv", text_rows()), answer_style="text")


def chat(text, role="role", content="content", names=("user", "assistant")):
    return [{role: name, content: f"{name[0] in 'uh'} {text}"} for name in names]


@pytest.mark.parametrize("keys", [(), ("from", "value", ("human", "gpt"))])
def test_one_list_of_messages_on_each_line_is_a_chat(keys):
    lists = [chat(text, *keys) for text in TEXTS]
    named = write("a.jsonl", "\n".join(json.dumps({"messages": chat(text)}) for text in TEXTS))
    lines = write("b.jsonl", "\n".join(map(json.dumps, [*lists, []])))
    for path in (lines, write("b.json", json.dumps(lists, indent=2))):
        assert imported(path).tables == imported(named).tables
    assert found(imported(lines))["no_messages"].places == ("b.jsonl, line 61",)


def test_who_speaks_is_a_label_only_if_the_user_says_so():
    path = write("a.json", json.dumps([message for text in TEXTS for message in chat(text)]))
    with pytest.raises(HardBenchError, match="--label role"):
        imported(path)
    assert imported(path, label="role").task.labels == ("assistant", "user")
    with pytest.raises(HardBenchError, match="--label speaker"):
        imported(write("b.jsonl", "\n".join(json.dumps(chat(t, "speaker", "text")) for t in TEXTS)))
