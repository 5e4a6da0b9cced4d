"""Test questions under review: those whose keys many models' answers put in doubt."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hard_bench.errors import HardBenchError
from hard_bench.grouping import grouped
from hard_bench.harness.graded import read_answers
from hard_bench.harness.keys import digests
from hard_bench.progress import listed
from hard_bench.questions.findings import SUSPECTS, name_of, ratings_of
from hard_bench.records.logs import KEYS_LOG
from hard_bench.records.verdicts import standing
from hard_bench.records.workspace import Workspace
from hard_bench.review.store import Snapshot, Store


class KeyStore(Store):
    """The questions in some results, numbered from the most doubtful. Their labels are keys."""

    subject = "keys"
    inputs = ("question", "choices", "best models")

    def __init__(
        self,
        workspace: Workspace,
        paths: Sequence[Path],
        metric: str | None,
        most: int | None,
        tasks: Sequence[str] = (),
    ) -> None:
        workspace.require_ours()
        super().__init__(workspace, KEYS_LOG)
        self.config = listed(paths)
        flags = ["--metric", metric] if metric else []
        self._compare = workspace.command("compare", *paths, *flags)
        answers = read_answers(paths, metric)
        # Rated without the verdicts, so that the rows stay where they are as the review goes on.
        self._ratings = ratings_of(answers, tasks)
        rated = self._ratings.questions()
        questions = answers.questions.dropna(subset=["text", "key"]).merge(rated)
        if questions.empty:
            raise HardBenchError(
                f"{self.config} does not say what each question and its key were, so there is "
                "nothing to check. Give the harness's logs, or add the columns text and key."
            )
        self._questions = questions.sort_values("suspicion", ascending=False, kind="stable")
        self.suspicion = self._questions.suspicion.to_numpy()
        doubted = np.flatnonzero(self._questions.suspicion > 0)
        self._suspects = np.arange(len(questions))[:most] if most else doubted[:SUSPECTS]
        self.labels, names = self._questions.key.factorize()
        self.label_names = list(names)
        self.keys = np.array(digests(self._questions), dtype="V16")
        self._rows = grouped(range(len(self.keys)), self.content)
        if workspace.exists() and workspace.is_writable():
            self.verdicts_log.restore()

    def texts(self, rows: Sequence[int]) -> list[dict[str, str]]:
        found = []
        for row in rows:
            question, best = self._questions.iloc[row], self._best(row).most_common()
            said = (f"{count} × {text or 'no answer'}" for text, count in best)
            texts = question.text, "\n".join(question.choices), "\n".join(said)
            found.append(dict(zip(self.inputs, texts, strict=True)))
        return found

    def shown(self, row: int) -> dict[str, Any]:
        question, best = self._questions.iloc[row], self._best(row)
        options = dict.fromkeys([*question.choices, question.key, *filter(None, best)])
        return {
            "options": [(text, best[text]) for text in options],
            "models": best.total(),
            "free": not question.choices,
            "place": name_of(question),
        }

    def next_step(self) -> str:
        return f"For the ranking before and after: {self._compare}"

    def may_be_right(self, row: int, label: str) -> bool:
        question = self._questions.iloc[row]
        is_answer = label in question.choices if question.choices else bool(label.strip())
        return is_answer and label != question.key

    def _best(self, row: int) -> Counter[str]:
        """What the best of the models that were asked this question answered."""
        question = self._questions.iloc[row]
        best = self._ratings.best_answers(question.task, question.question)
        return Counter(best.answer.astype(object).fillna(""))

    def _take(self) -> Snapshot:
        log = self.verdicts_log.read()
        given = grouped(standing(log), lambda each: each.content)
        by_row = {row: each for key, each in given.items() for row in self._rows.get(key, ())}
        return self._of_suspects(self._suspects, log, by_row)
