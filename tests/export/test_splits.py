"""`export CONFIG` gives a split's rows back as they came, ready for a trainer."""

import json
from pathlib import Path

import datasets
import pytest
from language_tasks import language_model
from own_datasets import text_rows, write, write_csv
from reviewing import give, own_task, store_of

TOOLS = [{"type": "function", "function": {"name": "find", "parameters": {"type": "object"}}}]
TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}"
    "<|start|> {{ m.role }} {{ m.content or '' }} "
    "{% for call in m.tool_calls or [] %}{{ call.function | tojson }} {% endfor %}<|end|> "
    "{% endfor %}{% if add_generation_prompt %}<|start|> assistant {% endif %}"
)


def chat(number):
    """Its keys, nesting and types differ from the next one's."""
    call = {"name": "find", "arguments": {"red" if number % 2 else "cat": number}}
    turns = [
        {"role": "user", "content": f"the red cat {number}"},
        {"role": "assistant", "tool_calls": [{"type": "function", "function": call}]},
        {"role": "tool", "content": "blue"},
        {"role": "assistant", "content": "a dog " * (number % 5 + 1), "weight": 1},
    ]
    return {"messages": turns, "tools": TOOLS} if number % 3 else {"messages": turns[::3]}


def odd(number):
    values = [1, 1.0, "1", None, {}, [], {"a": {"b": [True]}}, 2**70, "half \ud83d", " é\r\n"]
    return chat(number) | ({} if number % 4 else {"meta": values[number // 4 % 10], " A b": 0})


def saved(path):
    text = Path(path).read_text("utf-8")
    is_list = str(path).endswith(".json")
    return json.loads(text) if is_list else list(map(json.loads, filter(None, text.split("\n"))))


def spelled(rows):
    """As text, because Python takes 1, 1.0 and True for equal, and ignores the order of keys."""
    return list(map(json.dumps, rows))


@pytest.mark.parametrize(("name", "out"), [("a.jsonl", "b.json"), ("a.json", "b.jsonl")])
def test_a_split_has_its_rows_as_they_came(cli, workspace, name, out):
    rows = list(map(odd, range(40)))
    write(name, json.dumps(rows, indent=2) if name == "a.json" else "\n".join(spelled(rows)))
    source = own_task(workspace, name, no_test=True)
    assert (len(source.train), source.tests) == (40, {})
    store_of(workspace, source, 37)

    cli("export", "a_loss", out)
    assert spelled(saved(out)) == spelled(rows[:37])
    cli("export", "a", "all.jsonl")
    back = [{k: v for k, v in row.items() if k[:3] != "hb_"} for row in saved("all.jsonl")]
    assert spelled(back) == spelled(rows)


def test_a_split_is_the_one_that_load_gives_and_has_no_held_out_row(cli, workspace):
    rows = [[f"{i:03}", *row] for i, row in enumerate(text_rows())]
    store_of(workspace, own_task(workspace, write_csv("a.csv", rows, ("id", "text", "label"))), 5)
    cli("export", "a_random", "b.csv")
    chosen = datasets.load_dataset(str(workspace.root), "a_random", split="train")["text"][:]
    lines = Path("a.csv").read_text().splitlines()
    expected = [line for line in lines if line.split(",")[1] in ("text", *chosen)]
    assert Path("b.csv").read_text().splitlines() == expected and len(expected) == 11


def test_a_cleaned_file_of_chats_lacks_the_rejected_ones(cli, workspace):
    write("a.jsonl", "\n".join(rows := spelled(map(odd, range(8)))))
    give(store_of(workspace, own_task(workspace, "a.jsonl", no_test=True), 2), "ann", 1, "wrong")
    cli("export", "a", "b.jsonl", "--clean")
    assert spelled(saved("b.jsonl")) == rows[:1] + rows[2:]


def test_a_corrected_label_goes_where_the_nested_one_was(cli, workspace):
    rows = [{"text": text, "meta": {"Label": label, "n": 1}} for text, label in text_rows()]
    rows[2]["meta"]["Label"] = "No "
    source = own_task(workspace, write("a.jsonl", "\n".join(spelled(rows))), label="meta.label")
    store_of(workspace, source, 2)
    cli("export", "a", "b.jsonl", "--clean")
    rows[2]["meta"]["Label"] = "no"
    assert spelled(saved("b.jsonl")) == spelled(rows)


def test_parquet_keeps_chats_whose_turns_differ_in_both_directions(cli, workspace):
    rows = [{"messages": chat(n)["messages"], "meta": {"n": n}} for n in range(12)]
    write("a.jsonl", "\n".join(spelled(rows)))
    store_of(workspace, own_task(workspace, "a.jsonl", no_test=True), 12)
    cli("export", "a_loss", "b.parquet")
    assert list(datasets.Dataset.from_parquet("b.parquet")) == rows
    store_of(workspace, own_task(workspace, "b.parquet", no_test=True), 12)
    cli("export", "b_loss", "c.jsonl")
    assert saved("c.jsonl") == rows


def test_exported_chats_with_tool_calls_train_in_trl(cli, tmp_path):
    trl = pytest.importorskip("trl")
    model, rows = language_model(tmp_path / "tiny", template=TEMPLATE), list(map(chat, range(20)))
    write("a.jsonl", "\n".join(spelled(rows)))
    cli("regenerate", "a.jsonl", "--predictor", model, "--k", "50%", "--no-test", "--learnable")
    cli("export", "a", "all.jsonl")
    assert all(row["hb_suspect"] == (row["hb_ifd"] >= 1) for row in saved("all.jsonl"))
    cli("export", "a_loss", "best.json")
    assert len(best := spelled(saved("best.json"))) == 10 and set(best) < set(spelled(rows))

    data = datasets.load_dataset("json", data_files="best.json", split="train")
    settings = trl.SFTConfig("out", max_steps=1, use_cpu=True, bf16=False, save_strategy="no")
    trainer = trl.SFTTrainer(str(model), settings, train_dataset=data)
    assert trainer.train().training_loss > 0 and trainer.state.global_step == 1
    assert any("tool_calls" in turn for row in data for turn in row["messages"])


def test_each_exported_row_of_real_instruction_data_is_one_of_the_input(
    cli, workspace, mirror_path
):
    if not (real := mirror_path / "instructions").is_dir():
        pytest.skip("the mirror has no instructions/")
    # Every row of that one has an image.
    for path in (path for path in sorted(real.iterdir()) if "mllm" not in path.name):
        source = own_task(workspace, path, no_test=True)
        store_of(workspace, source, k := len(source.train) - 3)
        cli("export", f"{source.task.name}_random", path.name)
        assert len(found := spelled(saved(path.name))) == k
        assert set(found) <= set(spelled(saved(path)))
