"""Each dialect of fine-tuning data comes to the messages that a person would write for it."""

import json

import pandas as pd
import pytest
from language_tasks import write_rows
from own_datasets import found, imported

from hard_bench import HardBenchError
from hard_bench.kinds.completions import Turn, conversation
from hard_bench.records.tables import as_dataset

LOOK = {"name": "look", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": LOOK}]
FUNCTION = {"name": "look", "arguments": {"city": "Oslo"}}
CALL = {"id": "call00001", "type": "function", "function": FUNCTION}


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def shared(who, value):
    return {"from": who, "value": value}


def typed(role, **parts):
    return turn(role, [{"type": kind, "value": value} for kind, value in parts.items()])


# `#` stands for the row's number.
ASK, SAY = turn("user", "Ask #?"), turn("assistant", "Say it is #.")
CALLED = [
    ASK,
    turn("assistant", "", tool_calls=[CALL]),
    turn("tool", '{"warm": true}', tool_call_id=CALL["id"]),
    SAY,
]
THOUGHT = {"messages": [ASK, SAY | {"reasoning_content": "Hm."}]}
PREFERRED = {"prompt": [ASK], "completion": [SAY]}
LAYOUTS = {
    "alpaca": (
        {
            "instruction": "Ask #?",
            "input": "In",
            "output": "Say it is #.",
            "system": "Be",
            "history": [["a", "b"]],
        },
        {
            "messages": [
                turn("system", "Be"),
                turn("user", "a"),
                turn("assistant", "b"),
                turn("user", "Ask #?\n\nIn"),
                SAY,
            ]
        },
    ),
    "alpaca with no input": (
        {"instruction": "Ask #?", "input": "", "output": "Say it is #.", "history": []},
        {"messages": [ASK, SAY]},
    ),
    "dolly": (
        {"instruction": "Ask #?", "context": "In", "response": "Say it is #.", "category": "qa"},
        {"messages": [turn("user", "Ask #?\n\nIn"), SAY]},
    ),
    "passage": (
        {"passage": "In", "question": "Ask #?", "answer": "Say it is #."},
        {"messages": [turn("user", "In\n\nAsk #?"), SAY]},
    ),
    "squad": (
        {"context": "In", "question": "Ask #?", "answers": {"text": ["Say it is #.", "It is"]}},
        {"messages": [turn("user", "In\n\nAsk #?"), SAY]},
    ),
    "passage with choices": (
        {"article": "In", "question": "Ask #?", "options": ["x", "y #"], "answer": "B"},
        {"contexts": ["Question: In\n\nAsk #?\nAnswer:"], "right_choice": 1},
    ),
    "an answer that is JSON": (
        {"prompt": "Ask #? ", "completion": '{"from": "Oslo", "to": "#"}'},
        {"prompt": "Ask #? ", "completion": '{"from": "Oslo", "to": "#"}'},
    ),
    "self-instruct": (
        {
            "instruction": "Ask #?",
            "instances": [{"input": text, "output": "Say it is #."} for text in ("", "In")],
        },
        {"messages": [ASK, SAY, turn("user", "Ask #?\n\nIn"), SAY]},
    ),
    "sharegpt": (
        {
            "conversations": [
                shared("human", "Ask #?"),
                shared("function_call", json.dumps(FUNCTION)),
                shared("observation", '{"warm": true}'),
                shared("gpt", "Say it is #."),
            ],
            "tools": json.dumps([LOOK]),
        },
        {"messages": CALLED, "tools": json.dumps(TOOLS)},
    ),
    "openai": (
        {
            "messages": [
                ASK,
                turn(
                    "assistant",
                    None,
                    tool_calls=[CALL | {"function": FUNCTION | {"arguments": '{"city": "Oslo"}'}}],
                ),
                *CALLED[2:],
            ],
            "tools": TOOLS,
        },
        {"messages": CALLED, "tools": json.dumps(TOOLS)},
    ),
    "typed parts": (
        {
            "messages": [
                typed("user", text="Ask #?"),
                typed("assistant", tool_call=json.dumps(FUNCTION)),
                turn("tool", {"warm": True}),
                SAY,
            ]
        },
        {"messages": CALLED},
    ),
    "thinking": ({"messages": [ASK, SAY | {"thinking": "Hm."}]}, THOUGHT),
    "typed reasoning": (
        {"messages": [ASK, typed("assistant", reasoning="Hm.", text="Say it is #.")]},
        THOUGHT,
    ),
    "weights": (
        {
            "messages": [
                m | {"loss_weight": w} for m, w in zip(2 * [ASK, SAY], (0, 0.0, 0, 1), strict=True)
            ]
        },
        {"messages": [ASK, SAY | {"weight": 0}, ASK, SAY]},
    ),
    "preference as single messages": (
        {
            "conversations": [shared("human", "Ask #?")],
            "chosen": shared("gpt", "Say it is #."),
            "rejected": shared("gpt", "No"),
        },
        PREFERRED,
    ),
    "preference as whole chats": (
        {"prompt": "Ask #?", "chosen": [ASK, SAY], "rejected": [ASK, turn("assistant", "No")]},
        PREFERRED,
    ),
    "preference as a question": (
        {"question": "Ask #?", "chosen": "Say it is #.", "rejected": "No"},
        PREFERRED,
    ),
    "preference as texts": (
        {"prompt": "Ask #?", "chosen": " Yes", "rejected": " No"},
        {"prompt": "Ask #?", "completion": " Yes"},
    ),
    "preference with no prompt": (
        {"chosen": "Ask #? Not so", "rejected": "Ask #? Never"},
        {"prompt": "Ask #?", "completion": " Not so"},
    ),
}


def numbered(row, count=10):
    return [json.loads(json.dumps(row).replace("#", str(n))) for n in range(count)]


def stored(path, names):
    rows = as_dataset(imported(path, no_test=True).tables["train"])
    return [{name: row[name] for name in names} for row in rows]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_read_with_no_flag_from_json_or_csv(layout):
    given, wanted = map(numbered, LAYOUTS[layout])
    assert stored(write_rows("data.jsonl", given), wanted[0]) == wanted
    pd.DataFrame(given).to_csv("data.csv", index=False, encoding="utf-8-sig")
    assert stored("data.csv", wanted[0]) == wanted


def test_one_late_tool_call_is_kept_among_plain_chats():
    rows = [*numbered({"messages": [ASK, SAY]}, 4100), {"messages": CALLED}]
    assert stored(write_rows("data.jsonl", rows), ["messages"])[-2:] == rows[-2:]


def test_rows_that_cannot_be_read_whole_are_counted_with_their_places():
    odd = {
        "not_text": [
            {"messages": [turn("user", "<image>Who?"), SAY]},
            {"messages": [ASK, SAY], "images": ["a.png"]},
            {"messages": [turn("user", [{"type": "image_url", "image_url": {"url": "a"}}]), SAY]},
        ],
        "bad_tools": [
            {"messages": [ASK, shared("function_call", "look(city")]},
            {
                "messages": [
                    ASK,
                    turn("assistant", "", tool_calls=[{"name": "a", "arguments": "{"}]),
                ]
            },
        ],
        "no_reply": [{"messages": [ASK, SAY | {"weight": 0}]}],
    }
    good = numbered({"messages": [turn("user", "Is <image> a tag #?"), SAY], "images": []})
    rows = [*(row for some in odd.values() for row in some), *good]
    result, lines = imported(write_rows("a.jsonl", rows), no_test=True), iter(range(1, 9))
    assert {kind: finding.places for kind, finding in found(result).items()} == {
        kind: tuple(f"a.jsonl, line {next(lines)}" for _ in some) for kind, some in odd.items()
    }
    assert result.task.train.rows == len(good)


def test_a_column_of_texts_that_the_model_is_not_shown_is_named():
    rows = numbered({"messages": [ASK, SAY], "context": "In", "hint": "Think of #", "id": "#"})
    assert "not shown: context, hint." in " ".join(imported(write_rows("a.jsonl", rows)).notes)


def test_questions_with_a_few_short_answers_are_not_taken_for_chats():
    rows = [{"question": f"Is {n} even?", "answer": ("yes", "no")[n % 2]} for n in range(20)]
    assert imported(write_rows("a.jsonl", rows)).task.labels == ("no", "yes")
    with pytest.raises(HardBenchError, match="--label"):
        imported(write_rows("b.jsonl", [row | {"passage": f"On {row}"} for row in rows]))


def test_a_row_is_shown_as_a_conversation():
    result = imported(write_rows("a.jsonl", numbered(LAYOUTS["sharegpt"][0])), no_test=True)
    assert conversation(result.task, result.tables["train"].to_pylist()[0]) == [
        Turn("tools", json.dumps(TOOLS[0]), False),
        Turn("user", "Ask 0?", False),
        Turn("assistant", "", True, calls=(json.dumps(FUNCTION),)),
        Turn("tool", '{"warm": true}', False),
        Turn("assistant", "Say it is 0.", True),
    ]


def test_rows_that_share_one_line_are_named_by_their_number(tmp_path):
    rows = [{"instruction": f"Say {n}", "output": "" if n == 3 else f"{n}!"} for n in range(1, 7)]
    (path := tmp_path / "alpaca.json").write_text(json.dumps(rows))
    assert imported(path).findings[0].places == ("alpaca.json, item 3",)
