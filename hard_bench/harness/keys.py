"""People's verdicts on the answer keys of test questions, and what they change in models' scores.

They are verdicts like those on labels: `correct` keeps a key, `wrong` with a label corrects it, and
`ambiguous`, or `wrong` with no label, drops the question.
"""

import hashlib
import json
import re
from dataclasses import dataclass

import pandas as pd

from hard_bench.grouping import grouped
from hard_bench.harness.graded import Answers
from hard_bench.labels.verdicts import DROPPING, ruling
from hard_bench.progress import counted
from hard_bench.records.logs import KEYS_LOG, Log
from hard_bench.records.verdicts import Verdict, standing
from hard_bench.records.workspace import Workspace
from hard_bench.same_text import name_key

# A task and one of its questions.
Asked = tuple[str, str]


@dataclass(frozen=True, eq=False)
class Checked:
    """Answers after the verdicts: without the dropped questions, and marked by corrected keys."""

    frame: pd.DataFrame
    kept: set[Asked]
    # Each one's new key.
    corrected: dict[Asked, str]
    dropped: set[Asked]
    # Those of `dropped` that have a new key, from which their metric does not follow.
    unmarkable: set[Asked]

    def describe(self) -> str:
        text = (
            f"People kept {counted(len(self.kept), 'key')}, corrected {len(self.corrected):,} and "
            f"dropped {counted(len(self.dropped - self.unmarkable), 'question')}."
        )
        if self.unmarkable:
            text += (
                f" Also left out: {counted(len(self.unmarkable), 'question')} with a corrected "
                "key, since this metric is no plain match of answer and key."
            )
        return text


def digests(questions: pd.DataFrame) -> list[bytes]:
    """What ties a verdict to each question, in any logs. It lapses when the key changes."""
    found = []
    for row in questions.itertuples():
        # The harness's name for a question is a hash of it. A table's may be a mere number.
        is_hash = re.match("[0-9a-f]{64}", str(row.question))
        parts = [row.question, row.key, *([] if is_hash else [row.task, row.text])]
        found.append(hashlib.sha256(json.dumps(list(map(str, parts))).encode()).digest()[:16])
    return found


def with_verdicts(answers: Answers, workspace: Workspace) -> Checked:
    """Applies what people decided. A model's verdicts change nothing, and nothing is written."""
    frame, log = answers.frame, Log(workspace, KEYS_LOG, Verdict).read()
    checked = Checked(frame, set(), {}, set(), set())
    given = grouped((v for v in standing(log) if v.kind == "person"), lambda each: each.content)
    if not given:
        return checked
    questions, marks = answers.questions, frame.correct.to_numpy(copy=True)
    places = frame.groupby(["task", "question"], observed=True).indices
    # A share of the credit, or an error, is no match of answer and key.
    graded = {*frame.task[~frame.correct.isin([0, 1])].unique(), *answers.lower_is_better}
    stays = pd.Series(True, frame.index).to_numpy(copy=True)
    for row, digest in zip(questions.itertuples(), digests(questions), strict=True):
        asked, verdicts = (row.task, row.question), given.get(digest.hex())
        if not verdicts or asked not in places:
            continue
        ruled, rows = ruling(verdicts), places[asked]
        said = frame.answer.iloc[rows]
        if ruled.decision == "correct":
            checked.kept.add(asked)
        elif (
            ruled.right_label
            and row.task not in graded
            and (marks[rows] == (said == row.key)).all()
        ):
            checked.corrected[asked] = ruled.right_label
            marks[rows] = said.isin(_spellings(ruled.right_label, said, row.choices))
        elif ruled.decision in DROPPING:
            checked.dropped.add(asked)
            checked.unmarkable.update([asked] if ruled.right_label else [])
            stays[rows] = False
    frame = frame.assign(correct=marks)[stays].reset_index(drop=True)
    return Checked(frame, checked.kept, checked.corrected, checked.dropped, checked.unmarkable)


def _spellings(key: str, said: pd.Series, choices: tuple[str, ...]) -> list[str]:
    """The answers that match a new key. One that was typed may lack the metric's normalisation."""
    if key in choices or (said == key).any():
        return [key]
    bare = {text: re.sub(r"[,$]|\.$", "", name_key(text)) for text in {key, *said.dropna()}}
    return [text for text in bare if bare[text] == bare[key]]
