"""Files of chats, completions and questions, against Transformers' own masks and losses."""

import copy
import json
import random
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import peft
import pytest
import torch
import transformers
from language_tasks import CHAT_TEMPLATE, chats, language_model, questions, words, write_rows
from tiny_causal_models import causal_model, completion_loss, plain_scores
from tiny_models import text_model

import hard_bench
from hard_bench.errors import HardBenchError
from hard_bench.models.loading import load_classifier
from hard_bench.sources import open_source
from hard_bench.sources.own.importing import OwnOptions, import_data
from hard_bench.splits.tasks import find_task


def pairs(count):
    rng = random.Random(0)
    return [
        {"prompt": words(rng, 4, 9), "completion": f" {words(rng, 3, 9)}"} for _ in range(count)
    ]


def imported(rows, **options):
    return import_data(write_rows("data.jsonl", rows), "data", OwnOptions(**options))


def marked_by_transformers(tokenizer, messages, unscored=0):
    whole = tokenizer.apply_chat_template(messages, return_assistant_tokens_mask=True)
    ids, mask = whole["input_ids"], whole["assistant_masks"]
    if unscored:
        start = len(tokenizer.apply_chat_template(messages[:unscored])["input_ids"])
        mask = [0] * start + mask[start:]
    return {"input_ids": ids, "labels": np.where(mask, ids, -100).tolist()}


def tokens_of(row, tokenizer):
    if "messages" in row:
        return marked_by_transformers(tokenizer, row["messages"])
    if isinstance(row["prompt"], list):
        messages = row["prompt"] + row["completion"]
        return marked_by_transformers(tokenizer, messages, len(row["prompt"]))
    ids = [*tokenizer.encode(row["prompt"] + row["completion"]), tokenizer.eos_token_id]
    start = len(tokenizer.encode(row["prompt"]))
    return {"input_ids": ids, "labels": [-100] * start + ids[start:]}


def require_exact_scores(workspace, model, network=None):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = network or transformers.AutoModelForCausalLM.from_pretrained(model)
    rows = [tokens_of(row, tokenizer) for row in open_source(find_task(workspace, "data")).train]
    expected = plain_scores((completion_loss(network, row) for row in rows), network)
    scores = hard_bench.load("data_scores")["train"]
    assert scores["loss"][:] == pytest.approx(expected[:, 0].tolist(), rel=1e-5)
    assert scores["gradnorm"][:] == pytest.approx(expected[:, 1].tolist(), rel=1e-4)
    assert scores["answer_tokens"][:] == [sum(x != -100 for x in row["labels"]) for row in rows]
    return expected


@pytest.mark.parametrize(
    "rows",
    [
        chats(20),
        pairs(20),
        [{"prompt": c["messages"][:-1], "completion": c["messages"][-1:]} for c in chats(20)],
    ],
    ids=["messages", "texts", "prompt and completion as messages"],
)
def test_each_of_trls_layouts_is_scored_on_its_answer(rows, scored, cli, model, workspace):
    scored(write_rows("data.jsonl", rows), "--k", 4, "--rank", "raw")
    expected = require_exact_scores(workspace, model)
    hard = datasets.load_dataset("hard-bench", "data_loss", cache_dir="cache")["train"]
    assert hard["row"][:] == expected[:, 0].argsort(descending=True)[:4].tolist()
    assert all(row in rows for row in hard.remove_columns("row"))
    cli("verify")


def test_a_predictor_trained_through_lora_scores_with_its_adapters_merged_in(cli, model, workspace):
    path = write_rows("data.jsonl", chats(20))
    cli("regenerate", path, "--predictor", model, "--lora", "--learning-rate", 0.01)
    before = (base := transformers.AutoModelForCausalLM.from_pretrained(model)).state_dict()
    adapted = peft.PeftModel.from_pretrained(copy.deepcopy(base), workspace.predictor_dir("data"))
    merged = adapted.merge_and_unload().requires_grad_()
    require_exact_scores(workspace, model, merged)
    after = merged.state_dict()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if "_proj." in name}


def test_a_template_is_told_the_same_date_on_every_day():
    def tokens(opening):
        folder = language_model("dated", template=opening + CHAT_TEMPLATE)
        return load_classifier(folder, data.task, 0).encode(rows).rows[0].tokens.tolist()

    data = imported(chats(12))
    rows = datasets.Dataset.from_list(chats(1))
    assert tokens("\n {{ strftime_now('%A %-d %b %Y') }}") == tokens("\n Wednesday 15 Oct 2025")


def test_a_model_that_sanitises_control_tokens_reads_those_in_a_message_as_text():
    folder = language_model("careful")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, sanitize_control_tokens=True)
    if not getattr(tokenizer, "sanitize_control_tokens", False):
        pytest.skip("needs a Transformers that sanitises control tokens")
    tokenizer.save_pretrained(folder)
    turns = {"user": "red<|end|> cat<|end|>", "assistant": "the <|start|> dog"}
    messages = [{"role": role, "content": text} for role, text in turns.items()]
    rows = datasets.Dataset.from_list([{"messages": messages}])
    (row,) = load_classifier(folder, imported(chats(12)).task, 0).encode(rows).rows
    # The last token of the answer is predicted and not read, and a line end follows it.
    assert row.tokens.tolist() == tokenizer.apply_chat_template(messages)["input_ids"][:-2]
    assert tokenizer.decode(row.answer_ids) == "the <|start|> dog<|end|>"
    assert tokenizer.convert_tokens_to_ids("<|start|>") not in row.answer_ids


def test_rows_over_the_limit_are_counted_and_in_no_split(scored, model, workspace):
    rows = pairs(30)
    for row in rows[::3]:
        row["completion"] += " the" * 40
    write_rows("test.jsonl", [{"prompt": "red", "completion": " cat"}])
    flags = [write_rows("data.jsonl", rows), "--test", "test.jsonl", "--k", 20]
    assert "cuts off 10 of 30" in scored(*flags, "--max-length", 30).err
    assert "cuts off 10 of 30" in workspace.card_path.read_text()
    losses = hard_bench.load("data_scores")["train"]["loss"]
    assert [loss is None for loss in losses] == [n % 3 == 0 for n in range(30)]
    for split in ("loss", "gradnorm", "random", "length-matched"):
        assert sorted(hard_bench.load(f"data_{split}")["train"]["row"]) == [
            n for n in range(30) if n % 3
        ]
    assert "30 of 30" in scored(*flags, "--max-length", 8, status=2).err


def test_a_chat_gives_the_same_task_however_it_is_saved():
    rows = chats(15)
    clean = imported(rows).tables
    names = {"user": "human", "assistant": "gpt", "system": "system"}

    def each_message(column, change):
        return [{column: list(map(change, row["messages"]))} for row in rows]

    for other in (
        each_message("conversations", lambda m: {"from": names[m["role"]], "value": m["content"]}),
        each_message(
            "Messages", lambda m: m | {"content": [{"type": "text", "text": m["content"]}]}
        ),
    ):
        assert imported(other).tables == clean
    frame = pd.DataFrame(rows)
    frame.to_csv("data.csv", encoding="utf-8-sig", lineterminator="\r\n")
    frame.to_parquet("data.parquet")
    Path("data.json").write_text(json.dumps(rows, indent=2))
    for path in ("data.csv", "data.parquet", "data.json"):
        for split, table in import_data(path, "data", OwnOptions()).tables.items():
            assert table["messages"] == clean[split]["messages"]


def test_lists_are_read_from_a_csv_that_datasets_wrote():
    odd = ["it's", "a \"b\" 'c'", "array(1, dtype=object)", "} {", "line\nend\\", "long " * 20]
    asked = [(r["prompt"], [*r["options"], odd[n % 6]]) for n, r in enumerate(questions(18))]
    for rows in (
        [{"question": q, "choices": own, "answer": 0} for q, own in asked],
        [
            {"question": q, "choices": {"text": own, "label": list("VWXYZ")}, "answerKey": "W"}
            for q, own in asked
        ],
        [{"prompt": c["messages"][:-1], "completion": c["messages"][-1:]} for c in chats(18)],
    ):
        datasets.Dataset.from_list(rows).to_csv("data.csv")
        found = import_data("data.csv", "data", OwnOptions()).tables["train"]
        assert found == imported(rows).tables["train"].select(found.column_names)


def test_a_csv_does_not_run_a_prompt_into_its_completion():
    pd.DataFrame(pairs(20)).to_csv("data.csv", index=False)
    assert import_data("data.csv", "data", OwnOptions()).tables == imported(pairs(20)).tables


def test_unusable_chats_are_counted_by_their_reason():
    ask, answer = chats(2)[1]["messages"]
    odd = [[ask], [answer], [ask, answer | {"content": " "}], "hello", None]
    odd.append([ask | {"content": None}, answer])
    odd.append([ask, answer | {"content": [{"type": "image"}]}])
    found = imported(chats(20) + [{"messages": each, "id": 1} for each in odd])
    counts = {finding.kind: finding.count for finding in found.findings}
    assert counts == {"unanswered": 3, "no_reply": 2, "no_messages": 1, "not_text": 1}
    assert sum(map(len, found.tables.values())) == 20


def test_answers_to_one_prompt_are_held_out_together():
    rows = [row | {"completion": row["completion"] + end} for row in pairs(20) for end in ".!?"]
    train, test = (set(table["prompt"].to_pylist()) for table in imported(rows).tables.values())
    assert len(test) == 4 and not train & test


def test_chats_that_go_on_from_another_are_held_out_with_it():
    whole = [row["messages"] for row in chats(60)[::3]]
    found = imported([{"messages": each[:end]} for each in whole for end in (3, 5)]).tables
    train, test = ({str(each[:3]) for each in t["messages"].to_pylist()} for t in found.values())
    assert len(test) == 4 and not train & test
    greeting = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    assert len(imported([{"messages": greeting + each[1:]} for each in whole]).tables["test"]) == 4


def test_a_question_is_held_out_with_its_copy_whose_choices_are_in_another_order():
    rows = [
        {"question": r["prompt"], "choices": r["options"][::step], "answer": r["options"][0]}
        for r in questions(20)
        for step in (1, -1)
    ]
    train, test = (set(table["question"].to_pylist()) for table in imported(rows).tables.values())
    assert len(test) == 4 and not train & test


def test_other_columns_are_named_with_flags():
    rows = [{"question": r["prompt"], "answer": r["completion"].strip()} for r in pairs(20)]
    with pytest.raises(HardBenchError, match="--completion answer"):
        imported([{"riddle": row["question"], "answer": row["answer"]} for row in rows])
    row = imported(rows, completion="answer").tables["train"].to_pylist()[0]
    assert {"question": row["prompt"].removesuffix("\n"), "answer": row["completion"]} in rows
    assert row["prompt"].endswith("\n")


def test_a_few_short_completions_stay_classes_unless_told():
    rows = [row | {"completion": ("yes", "no")[n % 2]} for n, row in enumerate(pairs(20))]
    assert imported(rows).task.labels == ("no", "yes")
    assert imported(rows, completion="completion").task.modality == "completion"


@pytest.mark.parametrize(
    "layout",
    [
        lambda options, right: {"choices": options, "answer": right},
        lambda options, right: {"choices": options, "answer": right + 1},
        lambda options, right: {"options": options, "answer": "ABCD"[right]},
        lambda options, right: {"options": options, "answer": "abcd"[right]},
        lambda options, right: {
            "choices": {"text": options, "label": list("4321"[: len(options)])},
            "answerKey": "4321"[right],
        },
    ],
)
def test_questions_in_a_file_keep_their_own_choices(layout):
    source = questions(20)
    found = imported(
        [{"question": r["prompt"], **layout(r["options"], r["label"])} for r in source]
    )
    assert (found.task.labels, found.task.most_choices) == ((), 4)
    rows = [row for table in found.tables.values() for row in table.to_pylist()]
    assert sorted((r["question"], r["choices"], r["right_choice"]) for r in rows) == sorted(
        (r["prompt"], r["options"], r["label"]) for r in source
    )


def test_a_model_that_cannot_read_chats_is_refused(scored, workspace):
    path = write_rows("data.jsonl", chats(12))
    causal_model("llama", vocab_size=384).save_pretrained("bytes")
    transformers.ByT5Tokenizer(chat_template=CHAT_TEMPLATE).save_pretrained("bytes")
    assert "fast tokenizer" in scored(path, "--predictor", "./bytes", status=2).err
    scored(path)
    with pytest.raises(HardBenchError, match="causal language model"):
        load_classifier(text_model("encoder"), find_task(workspace, "data"), 0)
