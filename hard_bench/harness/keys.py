"""People's verdicts on the answer keys of test questions.

They are verdicts like those on labels: `correct` keeps a key, `wrong` with a label corrects it, and
`ambiguous`, or `wrong` with no label, drops the question.
"""

import hashlib
import json
import re

import pandas as pd

from hard_bench.grouping import grouped
from hard_bench.harness.graded import Answers
from hard_bench.harness.log_runs import Keys
from hard_bench.labels.verdicts import DROPPING, Ruling, ruling
from hard_bench.records.logs import KEYS_LOG, Log
from hard_bench.records.verdicts import Verdict, standing
from hard_bench.records.workspace import Workspace
from hard_bench.same_text import name_key


def digests(questions: pd.DataFrame) -> list[bytes]:
    """What ties a verdict to each question, in any logs. It lapses when the key changes."""
    found = []
    for row in questions.itertuples():
        # The harness's name for a question is a hash of it. A table's may be a mere number.
        is_hash = re.match("[0-9a-f]{64}", str(row.question))
        parts = [row.question, row.key, *([] if is_hash else [row.task, row.text])]
        found.append(hashlib.sha256(json.dumps(list(map(str, parts))).encode()).digest()[:16])
    return found


def rulings(answers: Answers, workspace: Workspace) -> dict[tuple[str, str], Ruling]:
    """What people have decided, by task and question. A tie or a model's verdict is no decision."""
    log = standing(Log(workspace, KEYS_LOG, Verdict).read())
    given = grouped((each for each in log if each.kind == "person"), lambda each: each.content)
    if not given:
        return {}
    rows = zip(answers.questions.itertuples(), digests(answers.questions), strict=True)
    found = {(r.task, r.question): ruling(given[d.hex()]) for r, d in rows if d.hex() in given}
    return {place: ruled for place, ruled in found.items() if ruled.decision != "tied"}


def changed_keys(answers: Answers, decided: dict[tuple[str, str], Ruling]) -> Keys:
    """The new key of each corrected question, and None for each dropped one."""
    changed = {}
    for (task, question), ruled in decided.items():
        if ruled.decision in DROPPING:
            key, frame = ruled.right_label, answers.frame
            if key and not answers.texts[task, question].choices:
                said = frame.answer[(frame.task == task) & (frame.question == question)]
                key = _as_models_spell(key, said.dropna().tolist())
            changed[task, question] = key
    return changed


def _as_models_spell(key: str, said: list[str]) -> str:
    """A key that was typed, such as $1,000, lacks the normalisation that the answers have had."""

    def bare(text: str) -> str:
        return re.sub(r"[,$]|\.$", "", name_key(text))

    return key if key in said else next((each for each in said if bare(each) == bare(key)), key)
