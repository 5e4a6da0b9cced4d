"""Chats in the real templates that TRL ships, against TRL's and Transformers' own tokens."""

import json
import random
import re
from importlib.util import find_spec
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
import transformers
from language_tasks import CHAT_TEMPLATE, chats, language_model, words, write_rows
from tiny_causal_models import completion_loss, plain_scores

import hard_bench
from hard_bench.kinds import kind_of
from hard_bench.kinds.chat_template import ChatTemplate
from hard_bench.kinds.tokens import refusal_notes
from hard_bench.records.tables import as_dataset
from hard_bench.sources.own.importing import OwnOptions, import_data

LOOK = {"name": "look", "description": "Looks up", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": LOOK}]


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(n, content=""):
    function = {"name": "look", "arguments": {"city": f"Oslo {n}", "days": n}}
    call = {"id": "call00001", "type": "function", "function": function}
    result = turn("tool", f"{n} degrees", tool_call_id=call["id"])
    asked = turn("user", f"How warm is it on day {n}?")
    return [
        asked,
        turn("assistant", content, tool_calls=[call]),
        result,
        turn("assistant", "Cold."),
    ]


PLAIN = chats(1)[0]["messages"]
THOUGHTFUL = [m | {"reasoning_content": "Let me see."} if m["role"][0] == "a" else m for m in PLAIN]


def real_template(name):
    if not (trl := find_spec("trl")):
        pytest.skip("needs TRL")
    return (Path(trl.origin).parent / "chat_templates" / f"{name}.jinja").read_text("utf-8")


@pytest.fixture(scope="module")
def tokenizer_with(tmp_path_factory):
    folder = language_model(tmp_path_factory.mktemp("templates"))

    def load(template):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, chat_template=template)
        marks = re.findall(r"<[|\uff5c][^<>\s'\"]+>|<end_of_turn>", template or "")
        tokenizer.add_tokens(sorted(set(marks)), special_tokens=True)
        return tokenizer

    return load


def encoded(rows, tokenizer, limit=10**6):
    """The rows, in the order given, as an import stores them and the kind encodes them."""
    Path("rows.json").write_text(json.dumps(rows))
    found = import_data("rows.json", "rows", OwnOptions(no_test=True))
    stored = as_dataset(found.tables["train"])
    return kind_of(found.task).encode(found.task, stored, tokenizer, limit)


def answers_of(row, tokenizer):
    """Each answer's text, with all that the model has read when it starts."""
    found, ends = [], np.cumsum(row.answer_lengths)[:-1]
    own = zip(np.split(row.answer_places, ends), np.split(row.answer_ids, ends), strict=True)
    for sequence, (places, ids) in zip(row.sequences(), own, strict=True):
        at = np.searchsorted(sequence, places)
        for run in np.split(np.arange(len(at)), np.flatnonzero(np.diff(at) > 1) + 1):
            read = row.tokens[sequence[: at[run[0]] + 1]]
            found.append((tokenizer.decode(read), tokenizer.decode(ids[run])))
    return found


@pytest.mark.parametrize(
    ("name", "chat"),
    [
        *(
            (name, PLAIN)
            for name in ("smollm2", "llama3", "gemma3", "qwen3", "phi4", "olmo3_instruct")
        ),
        *((name, THOUGHTFUL) for name in ("qwen3", "qwen3_5_think", "glm4moe")),
        *((name, calling(1)) for name in ("qwen2_5", "qwen3", "llama3_1", "glm4moe")),
    ],
)
def test_each_answer_is_what_the_template_adds_to_its_generation_prompt(name, chat, tokenizer_with):
    tokenizer = tokenizer_with(real_template(name))
    tools = TOOLS if "tool_calls" in chat[1] else None
    expected = []
    for place in (place for place, each in enumerate(chat) if each["role"] == "assistant"):
        prompt, whole = (
            tokenizer.apply_chat_template(part, tools, tokenize=False, add_generation_prompt=asks)
            for part, asks in ((chat[:place], True), (chat[: place + 1], False))
        )
        assert whole.startswith(prompt)
        expected.append((prompt, whole[len(prompt) :].removesuffix("\n")))
    examples = encoded([{"messages": chat, "tools": tools}], tokenizer)
    assert answers_of(examples.rows[0], tokenizer) == expected
    assert not examples.notes


def test_a_system_prompt_that_the_template_moves_is_read_before_every_answer(tokenizer_with):
    tokenizer = tokenizer_with(real_template("mistral_nemo"))
    found = answers_of(encoded([{"messages": PLAIN}], tokenizer).rows[0], tokenizer)
    prompts = [tokenizer.apply_chat_template(PLAIN[:end], tokenize=False) for end in (2, 4)]
    assert all(PLAIN[0]["content"] in prompt for prompt in prompts)
    assert found == [(p, f"{m['content']}</s>") for p, m in zip(prompts, PLAIN[2::2], strict=True)]


@pytest.mark.parametrize("name", ["deepseekv3", "gptoss", "qwen3_5_nothink", "smollm2"])
def test_reasoning_is_scored_and_is_read_later_only_if_the_template_keeps_it(name, tokenizer_with):
    tokenizer = tokenizer_with(real_template(name))
    first, second = answers_of(encoded([{"messages": THOUGHTFUL}], tokenizer).rows[0], tokenizer)
    assert "Let me see." in first[1] and "Let me see." in second[1]
    assert ("Let me see." in second[0]) == (name == "smollm2")


def test_a_template_that_knows_no_tools_is_given_them_as_text(tokenizer_with):
    tokenizer = tokenizer_with(real_template("smollm2"))
    examples = encoded([{"messages": calling(3), "tools": TOOLS}], tokenizer)
    (asked, call), (told, answer) = answers_of(examples.rows[0], tokenizer)
    assert json.dumps(TOOLS[0]) in asked and "3 degrees" in told
    assert json.loads(call.splitlines()[1]) == calling(3)[1]["tool_calls"][0]["function"]
    assert answer == "Cold.<|im_end|>"
    assert "no tool calls or tools" in examples.notes[0]


@pytest.mark.parametrize(
    ("name", "odd", "cause"),
    [
        ("gemma", PLAIN, "role system"),
        ("gemma3", [PLAIN[1], *PLAIN[1:]], "must alternate"),
        ("llama3_1", calling(1, "I will look."), "drops an answer's text"),
    ],
)
def test_a_chat_that_a_template_cannot_show_whole_is_counted(name, odd, cause, tokenizer_with):
    rows = [{"messages": each} for each in (chats(2)[1]["messages"], odd)]
    examples = encoded(rows, tokenizer_with(real_template(name)))
    assert examples.whole.tolist() == [0]
    (note,) = refusal_notes(examples)
    assert "1 row (row 1)" in note and cause in note


def test_a_call_that_a_template_drops_is_missed_though_the_text_names_it(tokenizer_with):
    either = "{{ m.content or m.tool_calls }}"
    tokenizer = tokenizer_with(CHAT_TEMPLATE.replace("{{ m.content }}", either))
    examples = encoded([{"messages": calling(1, text)} for text in ("", "I look.")], tokenizer)
    assert examples.refused == {"it drops an answer's tool calls": [1]}


def test_a_model_with_no_template_reads_a_chat_as_plain_text(tokenizer_with):
    tokenizer = tokenizer_with(None)
    examples = encoded([{"messages": [turn("user", "Hi"), turn("assistant", "Ho")]}], tokenizer)
    assert answers_of(examples.rows[0], tokenizer) == [("<s>User:\nHi\n\nAssistant:\n", "Ho</s>")]
    assert "no chat template" in examples.notes[0]


def test_a_turn_of_weight_zero_is_only_read(tokenizer_with):
    tokenizer = tokenizer_with(CHAT_TEMPLATE)
    chat = [*PLAIN[:2], PLAIN[2] | {"weight": 0}, *PLAIN[3:]]
    ((read, answer),) = answers_of(encoded([{"messages": chat}], tokenizer).rows[0], tokenizer)
    assert PLAIN[2]["content"] in read and answer == f"{PLAIN[4]['content']}<|end|>"


def test_a_prompt_has_one_start_token_and_an_answer_one_end(tokenizer_with):
    tokenizer = tokenizer_with(None)
    rows = [{"prompt": f"{a}red", "completion": f" cat{b}"} for a, b in (("<s>", "</s>"), ("", ""))]
    for row in encoded(rows, tokenizer).rows:
        assert answers_of(row, tokenizer) == [("<s>red", " cat</s>")]


@pytest.mark.parametrize("name", ["smollm2", "llama3_1", "qwen3", "mistral_nemo"])
def test_a_long_chat_is_rendered_in_linear_time_where_its_template_allows(name, tokenizer_with):
    tokenizer, rng = tokenizer_with(real_template(name)), random.Random(0)
    template, apply, rendered = ChatTemplate(tokenizer), tokenizer.apply_chat_template, []
    chat = [turn(role, words(rng, 1, 4)) for role in ["system", *40 * ["user", "assistant"]]]
    answers = [place for place in range(2, len(chat), 2) if rng.random() < 0.9]
    one_by_one = [template.passages(chat, [place], [])[0] for place in answers]
    tokenizer.apply_chat_template = lambda chat, **more: (
        rendered.extend(chat) or apply(chat, **more)
    )
    passages = template.passages(chat, answers, [])
    found = [(each.text[: span[1]], span) for each in passages for span in each.spans]
    assert found == [(each.text, each.spans[0]) for each in one_by_one]
    assert (len(rendered) < 12 * len(chat)) == (name in ("smollm2", "llama3_1"))


@pytest.mark.parametrize("limit", [10**6, 120])
def test_answers_alone_are_the_same_tokens_after_an_empty_prompt(limit, tokenizer_with):
    tokenizer = tokenizer_with(real_template("smollm2"))
    rows = [*chats(3), {"messages": [turn("system", "."), *5 * [turn("user", "."), PLAIN[2]]]}]
    examples = encoded(rows, tokenizer, limit)
    alone = examples.alone()
    for ours, theirs in zip(alone.rows, examples.rows, strict=True):
        assert ours.answer_ids.tolist() == theirs.answer_ids.tolist()
        assert ours.lengths.max() <= limit
    if limit > 120:
        silent = [m | {"content": ""} if m["role"] == "user" else m for m in PLAIN[1:4]]
        read = tokenizer.apply_chat_template(silent, tokenize=False, add_generation_prompt=True)
        assert answers_of(alone.rows[0], tokenizer)[1][0] == read


def test_a_chat_of_several_sequences_has_the_loss_and_norm_of_all_its_answers(scored):
    thinking = "{% if loop.last %}<think></think>{% endif %}{% generation %}"
    folder = language_model("other", template=CHAT_TEMPLATE.replace("{% generation %}", thinking))
    scored(write_rows("data.jsonl", rows := chats(4)), "--predictor", folder, "--no-test")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)

    def loss(chat):
        losses, counts = [], []
        for end in range(len(chat), 1, -2):
            whole = tokenizer.apply_chat_template(chat[:end], return_assistant_tokens_mask=True)
            ids, mask = whole["input_ids"], np.array(whole["assistant_masks"])
            mask[: np.flatnonzero(np.diff(mask) > 0)[-1]] = 0
            labels = np.where(mask, ids, -100).tolist()
            losses.append(completion_loss(network, {"input_ids": ids, "labels": labels}))
            counts.append(mask.sum())
        return (torch.stack(losses) * torch.tensor(counts)).sum() / sum(counts)

    expected = plain_scores((loss(row["messages"]) for row in rows), network)
    scores = hard_bench.load("data_scores")["train"]
    assert scores["loss"][:] == pytest.approx(expected[:, 0].tolist(), rel=1e-5)
    assert scores["gradnorm"][:] == pytest.approx(expected[:, 1].tolist(), rel=1e-4)


def test_trl_trains_on_the_tokens_of_a_split_that_were_scored(scored, tokenizer_with, cli):
    trl = pytest.importorskip("trl")
    tokenizer = tokenizer_with(real_template("qwen2_5"))
    network = transformers.AutoModelForCausalLM.from_pretrained(language_model("qwen"))
    network.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    network.save_pretrained("qwen")
    tokenizer.save_pretrained("qwen")
    rows = [{"messages": calling(n), "tools": TOOLS} for n in range(4)]
    scored(write_rows("data.jsonl", rows), "--predictor", "./qwen", "--no-test", "--k", 3)
    cli("verify")
    split = datasets.load_dataset("hard-bench", "data_loss", cache_dir="cache")["train"]
    assert split["messages"][:] == [rows[row]["messages"] for row in split["row"]]
    settings = trl.SFTConfig(
        "out", assistant_only_loss=True, use_cpu=True, bf16=False, max_length=None
    )
    theirs = trl.SFTTrainer(network, settings, train_dataset=split, processing_class=tokenizer)
    ours, line_end = encoded(rows, tokenizer).rows, tokenizer.encode("\n")[-1]
    for row, taught in zip(split["row"], theirs.train_dataset, strict=True):
        ids, labels = np.array(taught["input_ids"]), np.array(taught["labels"])
        # TRL also teaches the line end after the token on which generation stops.
        stops = ids[:-1] == tokenizer.convert_tokens_to_ids("<|im_end|>")
        labels[1:][stops & (ids[1:] == line_end)] = -100
        assert ours[row].tokens.tolist() == ids[:-2].tolist()
        assert ours[row].answer_places.tolist() == np.flatnonzero(labels[1:] != -100).tolist()
