"""A chat as the texts that a model reads, with each answer after the prompt it is generated from.

Few templates mark the assistant's turns, and many rewrite a turn once another follows it. So an
answer is what the template adds to the generation prompt, and a chat may come to several texts.
"""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import date
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from hard_bench.errors import HardBenchError, first_line

USER, ASSISTANT, REASONING = "user", "assistant", "reasoning_content"
Message = Mapping[str, Any]
# What a template is given beside the messages, such as `tools`.
_Options = Mapping[str, Any]

# Some templates write today's date into every chat. With a fixed day, scores can be repeated.
# Transformers passes only plain data to a template, so the function is replaced by a macro.
_FILLED = "".join(f".replace('%{c}', '{date(2025, 10, 15):%{c}}')" for c in "aAbBdFHIjmMpSTyY")
_FIXED_DAY = "{% macro strftime_now(f) %}{{ f.replace('%-', '%')" + _FILLED + " }}{% endmacro %}\n"
PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for m in messages %}{{ m.role | capitalize }}:\n{{ m.content }}"
    "{% if m.role == 'assistant' %}{{ eos_token or '' }}{% endif %}{{ '\n\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:\n{% endif %}"
)
# Up to this many answers, rendering the whole chat for each is quicker than going by exchanges.
_FEW_ANSWERS = 8
# A made-up chat, which shows what a template does with each part of one.
_MARK = "HardBenchMark"
_ASKED, _ANSWERED = {"role": USER, "content": "HardBenchAsk"}, {"role": ASSISTANT, "content": _MARK}
_SILENT: dict[str, Any] = {"role": ASSISTANT, "content": ""}
_FUNCTION = {"name": _MARK, "description": "A", "parameters": {"type": "object", "properties": {}}}
_CALL = {"id": "call00000", "type": "function", "function": {"name": _MARK, "arguments": {"a": 1}}}
_RESULT: Message = {"role": "tool", "content": "HardBenchResult", "tool_call_id": _CALL["id"]}


class Refused(Exception):
    """A chat that the template cannot show whole. Its argument is the cause."""


class Passage(NamedTuple):
    """A text for the model, and where each answer in it starts and ends."""

    text: str
    spans: list[tuple[int, int]]
    # The tokens of a model that reads a control token inside a message as plain text.
    sanitised: list[int] | None = None


class ChatTemplate:
    """A tokenizer's template, or the one given. What it has no place for is written as text."""

    def __init__(self, tokenizer: Any, template: str | None = None) -> None:
        self._tokenizer, self._template = tokenizer, template
        # The parts of chats that were written as text, such as "reasoning".
        self.as_text: set[str] = set()
        self._roles_shown: dict[tuple[str, bool], bool] = {}
        self._quotes_arguments = False
        if not self._shows([_ASKED, _ANSWERED], _ASKED["content"]):
            raise HardBenchError(
                f"The chat template of {tokenizer.name_or_path} cannot show a question and its "
                "answer as text. Choose another model."
            )
        self._find_frame()
        chats = {key: [_ASKED, _SILENT | {key: _MARK}] for key in (REASONING, "thinking")}
        shown = (key for key, chat in chats.items() if self._shows(chat, enable_thinking=True))
        self._reasoning_field = next(shown, None)
        thought = {"role": ASSISTANT, "content": f"<think>{_MARK}</think>A"}
        # Some templates cut an answer off before this mark, so it is hidden from them.
        self._thought_end = "</think>" if self._shows([_ASKED, thought]) else "HardBenchThoughtEnd"
        tools = [{"type": "function", "function": _FUNCTION}]
        self._lists_tools = self._shows([_ASKED], tools=tools)
        called: list[Message] = [_ASKED, _SILENT | {"tool_calls": [_CALL]}, _RESULT]
        # Some templates take a call's arguments only as a JSON text.
        self._quotes_arguments = not self._shows(called)
        self._knows_calls = self._shows(called, _RESULT["content"])

    def passages(self, chat: list[Message], answers: list[int], tools: list[Any]) -> list[Passage]:
        """The fewest texts in which each answer follows its own prompt. It may raise `Refused`."""
        messages = [self._adapted(each, place == 0) for place, each in enumerate(chat)]
        if tools and not self._lists_tools:
            self.as_text.add("tools")
            listed = "\n".join(["<tools>", *map(json_text, tools), "</tools>"])
            messages[0]["content"], tools = f"{listed}\n\n{messages[0]['content']}", []
        given: dict[str, Any] = {"tools": tools or None}
        if any(REASONING in chat[i] or "</think>" in chat[i]["content"] for i in answers):
            given["enable_thinking"] = True
        if len(answers) > _FEW_ANSWERS and (whole := self._by_exchanges(messages, answers, given)):
            return [whole._replace(sanitised=self._sanitised(messages[: answers[-1] + 1], given))]
        found: list[Passage] = []
        for place in answers:
            prompt, answer = self._turn(messages[: place + 1], given)
            spans = found.pop().spans if found and prompt.startswith(found[-1].text) else []
            spans.append((len(prompt), len(prompt) + len(answer)))
            sanitised = self._sanitised(messages[: place + 1], given)
            found.append(Passage(prompt + answer, spans, sanitised))
        return found

    def empty_prompts(self) -> tuple[str, str]:
        """What stands before a first answer, and before a later one, where nothing is asked."""
        silent = {"role": USER, "content": ""}
        if not self._shows([silent, _ANSWERED]):
            silent["content"] = "."
        first, answer = self._turn([silent, _ANSWERED], {})
        later, _ = self._turn([silent, _ANSWERED, silent, _ANSWERED], {})
        return first, later.partition(_MARK)[2].removeprefix(answer.partition(_MARK)[2])

    def _find_frame(self) -> None:
        """Finds what the template writes around an answer."""
        prompt = self._render([_ASKED], {}, add_generation_prompt=True)
        before, _, after = self._render([_ASKED, _ANSWERED], {}).partition(_MARK)
        ours, theirs = (text.rpartition(_ASKED["content"])[2] for text in (prompt, before))
        shared = len(re.sub(r"<[^<>]*$", "", shared_start(ours, theirs)))
        # A `<think>` that an answer with no reasoning never closes, and what only an answer has.
        self._unused = ours[shared:] if ours.rstrip().endswith("<think>") else ""
        self._lead = theirs[shared:]
        # If a template has no generation prompt, its lead names the speaker.
        self._header = self._lead if prompt == self._render([_ASKED], {}) else ""
        # A model stops at the first control token, and never writes what follows that.
        controls = [each for each in self._tokenizer.get_added_vocab() if each.strip()]
        found = [(after.index(each), -len(each)) for each in controls if each in after]
        start, length = min(found, default=(len(after.rstrip()), 0))
        self._surplus = after[start - length :]

    def _adapted(self, message: Message, is_first: bool) -> dict[str, Any]:
        """A message in the fields that the template reads."""
        own = {key: value for key, value in message.items() if key != "weight"}
        role = own["role"]
        if reasoning := own.pop(REASONING, None):
            if self._reasoning_field:
                own[self._reasoning_field] = reasoning
            else:
                self.as_text.add("reasoning")
                own["content"] = f"<think>\n{reasoning}\n</think>\n\n{own['content']}"
        if not self._knows_calls and "tool_calls" in own:
            self.as_text.add("tool calls")
            blocks = [f"<tool_call>\n{each}\n</tool_call>" for each in call_texts(own)]
            del own["tool_calls"]
            own["content"] = "\n".join([own["content"].rstrip(), *blocks]).lstrip()
        if not self._knows_calls and role == "tool":
            return {"role": USER, "content": f"<tool_response>\n{own['content']}\n</tool_response>"}
        if role not in (USER, ASSISTANT, "tool") and not self._shows_role(role, is_first):
            raise Refused(f"it has no place for a message of the role {role}")
        return own

    def _shows_role(self, role: str, is_first: bool) -> bool:
        if (role, is_first) not in self._roles_shown:
            earlier = [] if is_first else [_ASKED, _ASKED | {"role": ASSISTANT}]
            chat = [*earlier, {"role": role, "content": _MARK}, _ASKED]
            self._roles_shown[role, is_first] = self._shows(chat)
        return self._roles_shown[role, is_first]

    def _turn(self, messages: Sequence[Message], given: _Options) -> tuple[str, str]:
        """The prompt from which the last message is generated, and that message's own text."""
        *before, last = messages
        prompt = self._render(before, given, add_generation_prompt=True)
        shown = {**last, "content": last["content"].replace("</think>", self._thought_end)}
        whole = self._render([*before, shown], given).replace(self._thought_end, "</think>")
        if not whole.startswith(prompt):
            prompt = prompt.removesuffix(self._unused)
        start = len(prompt)
        if not whole.startswith(prompt):
            # The template writes the prompt differently once an answer follows it.
            other = self._render([*before, _ANSWERED], given).rpartition(_MARK)[0]
            start = len(other.removesuffix(self._lead))
            if whole[:start] != other[:start]:
                raise Refused("it rewrites the prompt according to the answer")
        header = shared_start(whole[start:], self._header)
        answer = whole[start + len(header) :].removesuffix(self._surplus)
        self._require_whole(last, answer)
        return prompt + header, answer

    def _require_whole(self, message: Message, answer: str) -> None:
        content, thought = message["content"], message.get(self._reasoning_field or REASONING, "")
        # Templates trim texts, and write the marks around reasoning in their own way.
        for text in (thought, *re.split("</?think>", content)):
            if text not in answer and "".join(text.split()) not in "".join(answer.split()):
                raise Refused("it drops an answer's text or reasoning")
        for name in (call["function"]["name"] for call in message.get("tool_calls", ())):
            if answer.count(name) <= content.count(name) + thought.count(name):
                raise Refused("it drops an answer's tool calls")

    def _by_exchanges(
        self, messages: Sequence[Message], answers: list[int], given: _Options
    ) -> Passage | None:
        """A long chat in linear time, or None if the template does not keep its earlier text.

        Each answer is rendered after only the chat's opening and the answer before it.
        """
        roles = [each["role"] for each in messages]
        opening = list(messages[: roles.index(ASSISTANT, roles.index(USER))])
        texts = list(self._turn(messages[: answers[0] + 1], given))
        for previous, place in pairwise(answers):
            earlier = "".join(self._turn([*opening, messages[previous]], given))
            prompt, answer = self._turn([*opening, *messages[previous : place + 1]], given)
            if not prompt.startswith(earlier):
                return None
            texts += [prompt[len(earlier) :], answer]
        if "".join(texts) != "".join(self._turn(messages[: answers[-1] + 1], given)):
            return None
        ends = list(accumulate(map(len, texts)))
        return Passage("".join(texts), list(zip(ends[::2], ends[1::2], strict=True)))

    def _sanitised(self, messages: Sequence[Message], given: _Options) -> list[int] | None:
        if not getattr(self._tokenizer, "sanitize_control_tokens", False):
            return None
        plain = self._render(messages, given, tokenize=True, sanitize_control_tokens=False)
        safe = self._render(messages, given, tokenize=True)
        return None if safe == plain else safe

    def _shows(self, messages: Sequence[Message], also: str = "", **given: Any) -> bool:
        """Whether the template takes these made-up messages, and writes their mark."""
        try:
            text = self._render(messages, given)
        except Refused:
            return False
        return _MARK in text and also in text

    def _render(
        self, messages: Sequence[Message], given: _Options, tokenize: bool = False, **options: bool
    ) -> Any:
        chat = list(map(_with_quoted_arguments, messages) if self._quotes_arguments else messages)
        try:
            own = _FIXED_DAY + self._tokenizer.get_chat_template(self._template, given.get("tools"))
            return self._tokenizer.apply_chat_template(
                chat, chat_template=own, tokenize=tokenize, return_dict=False, **given, **options
            )
        except Exception as error:  # A template raises whatever its author chose.
            raise Refused(f"it says: {first_line(error)[:200]}") from error


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def call_texts(message: Message) -> tuple[str, ...]:
    """Each of a message's tool calls, as the JSON of its name and arguments."""
    return tuple(json_text(call["function"]) for call in message.get("tool_calls", ()))


def shared_start(first: str, second: str) -> str:
    differing = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return first[: next(differing, len(second))]


def _with_quoted_arguments(message: Message) -> Message:
    calls = []
    for call in message.get("tool_calls", ()):
        function = call["function"] | {"arguments": json_text(call["function"]["arguments"])}
        calls.append(call | {"function": function})
    return {**message, "tool_calls": calls} if calls else message
