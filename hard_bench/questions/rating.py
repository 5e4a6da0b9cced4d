"""Each question's error rate, discrimination and suspicion, and the choice of hard questions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hard_bench.errors import HardBenchError, require_count, warn
from hard_bench.harness.answer_tables import tidy_answers
from hard_bench.progress import counted
from hard_bench.results.estimates import Floats
from hard_bench.results.ranks import kendall_tau, ranks

# Any two points lie on a line, so a correlation needs a third.
FEWEST_TO_CORRELATE = 3
ENOUGH_MODELS = 10
_NAMES = "model", "task", "question"
_BEST_MODELS = 10
_DRAWS = 1000
_MOST_ROUNDS = 200

Ints = NDArray[np.intp]


def rate_questions(answers: pd.DataFrame, k: int = 100, seed: int = 0) -> pd.DataFrame:
    """Rate a test's questions from models' answers, and choose hard ones that still rank models.

    The chosen questions are unfair to the models in `answers`, whose errors chose them.

    Args:
        answers: A row for each model and question, with the columns `model`, `question` and
            `correct` (1 or 0, or a share in between), and perhaps `answer` and `task`. A model
            may have answered only some questions.
        k: How many hard questions to choose. Each task gets at least one, if k allows it.
        seed: The seed of that choice.

    Returns:
        A row for each question, with `task` if given, `question`, `models` (how many answered),
        `error_rate`, `discrimination` (NaN with fewer than three answers), `suspicion` (higher
        means a more doubtful key) and `hard`. If `answers` has `answer`, `best_answer` is the
        wrong answer on which the best models agree most.

    Raises:
        HardBenchError: If a column is missing, a value of `correct` is none of the above, or a
            model answered a question twice.

    Example:
        >>> import hard_bench, pandas as pd
        >>> rows = [(m, q, m > q % 12) for m in range(12) for q in range(240)]
        >>> answers = pd.DataFrame(rows, columns=["model", "question", "correct"])
        >>> int(hard_bench.rate_questions(answers, k=20)["hard"].sum())
        20
    """
    require_count("k", k)
    require_count("seed", seed, least=0)
    if not isinstance(answers, pd.DataFrame):
        raise HardBenchError(f"`answers` must be a pandas DataFrame, not {type(answers).__name__}.")
    ratings = Ratings(tidy_answers(answers, "`answers`", lambda row: f"Row {row} of `answers`"))
    rated = ratings.with_hard(k, seed)
    return rated.drop(columns="task") if (rated["task"] == "").all() else rated


class Ratings:
    """What a tidy table of answers says of its questions and of its models."""

    def __init__(self, answers: pd.DataFrame) -> None:
        self._answers = answers
        # Each answer's row and column in the grid.
        self._rows, tasks, names = (_sorted_codes(answers[column]) for column in _NAMES)
        self._columns, pairs = pd.factorize(tasks * len(answers) + names, sort=True)
        correct = np.full((self._rows.max() + 1, len(pairs)), np.nan)
        correct[self._rows, self._columns] = answers["correct"]
        self.grid = Grid(correct, pairs // len(answers))
        # The grid's own order makes the choice independent of the order of the answers.
        self._firsts = pd.Series(self._columns).drop_duplicates()
        # Each model's score on the whole test, the best first.
        totals = pd.Series(self.grid.totals, sorted(answers["model"].unique(), key=str))
        self.totals = totals.sort_values(ascending=False, kind="stable")

    def questions(self) -> pd.DataFrame:
        """A row for each question, with all its ratings but `hard`."""
        grid, (agreement, best_answer) = self.grid, self._agreement()
        columns = {
            "models": grid.is_known.sum(axis=0),
            "error_rate": 1 - np.nanmean(grid.correct, axis=0),
            "discrimination": grid.discrimination,
            # A question that the better models solve more often is hard, not broken.
            "suspicion": agreement * (1 - np.nan_to_num(grid.discrimination).clip(min=0)),
        }
        if self._answers["answer"].notna().any():
            columns["best_answer"] = best_answer
        names = self._answers[["task", "question"]].iloc[self._firsts.index]
        names = names.astype(object).infer_objects().reset_index(drop=True)
        return names.assign(**{name: values[self._firsts] for name, values in columns.items()})

    def with_hard(self, k: int, seed: int) -> pd.DataFrame:
        """The rated questions, of which k are marked as hard."""
        _warn_of_limits(len(self.grid.totals), len(self._firsts), k)
        chosen = self.grid.choose(k, np.random.default_rng(seed))
        return self.questions().assign(hard=np.isin(self._firsts, chosen))

    def best_answers(self, task: str, question: str) -> pd.DataFrame:
        """The answers of the best models that were asked a question, the best first."""
        answers = self._answers
        given = np.flatnonzero((answers["question"] == question) & (answers["task"] == task))
        order = np.argsort(-self.grid.totals[self._rows[given]], kind="stable")
        return answers.iloc[given[order[:_BEST_MODELS]]]

    def _agreement(self) -> tuple[Floats, NDArray[np.object_]]:
        """The share of the vote that each question's most popular wrong answer has, and which.

        A model's vote is the square of its rank from the bottom, so the best models decide. In a
        task whose answers were not recorded, all errors count as one answer.
        """
        answers, votes = self._answers, pd.Series(self.grid.totals).rank().to_numpy() ** 2
        is_counted = answers["answer"].notna() & (answers["answer"] != "")
        facts = pd.DataFrame({"answered": is_counted, "right": answers["correct"] > 0})
        in_task = facts.groupby(answers["task"], observed=True).transform("any")
        # If nobody was ever right either, the models gave no answers, as when a filter finds none.
        is_counted |= in_task["right"] & ~in_task["answered"]
        cast = pd.DataFrame({"question": self._columns, "answer": answers["answer"]})
        cast["votes"] = votes[self._rows] * (1 - answers["correct"])
        cast = cast[is_counted & (cast["votes"] > 0)]
        counts = cast.groupby(["question", "answer"], observed=True, dropna=False)["votes"].sum()
        most = counts.sort_values(kind="stable").reset_index("answer").groupby("question").tail(1)
        most = most.reindex(range(len(self._firsts)))
        # The key has one ordinary vote of its own, so that a lone dissenter does not come first.
        shares = most["votes"].fillna(0).to_numpy() / (votes @ self.grid.is_known + votes.mean())
        return shares, most["answer"].to_numpy(object)


@dataclass(frozen=True)
class Grid:
    """How right each model (a row) was on each question (a column). NaN where it was not asked."""

    correct: Floats
    # The number of each question's task. A task's columns lie side by side.
    tasks: Ints

    @cached_property
    def is_known(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.correct)

    @cached_property
    def totals(self) -> Floats:
        """Each model's score on the whole test, allowing for how hard its own questions were.

        It fits correct = total + easiness by least squares. With no gaps, that is the plain mean.
        """
        known, correct = self.is_known.astype(float), np.nan_to_num(self.correct)
        by_model, by_question = correct.sum(axis=1), correct.sum(axis=0)
        asked, answered = known.sum(axis=1), known.sum(axis=0).clip(min=1)
        totals = by_model / asked
        for _ in range(_MOST_ROUNDS):
            easiness = (by_question - totals @ known) / answered
            last, totals = totals, (by_model - known @ (easiness - easiness.mean())) / asked
            if np.abs(totals - last).max() < 1e-9:
                break
        # Rounding keeps equal scores tied.
        return totals.round(9)

    @cached_property
    def discrimination(self) -> Floats:
        """Each question's correlation with the totals. It is 0 if the models all did alike."""
        answered = self.is_known.sum(axis=0)

        def centred(values: Floats) -> Floats:
            means = np.where(self.is_known, values, 0).sum(axis=0) / answered.clip(min=1)
            return np.where(self.is_known, values - means, 0)

        own, totals = centred(self.correct), centred(self.totals[:, None])
        spread = np.sqrt(np.square(own).sum(axis=0) * np.square(totals).sum(axis=0))
        found = (own * totals).sum(axis=0) / np.where(spread > 1e-12, spread, np.inf)
        return np.where(answered < FEWEST_TO_CORRELATE, np.nan, found.round(8))

    def choose(self, k: int, rng: np.random.Generator) -> Ints:
        """The columns of k hard questions that still rank the models as the whole test does.

        Wrong keys collect among the very hardest, so questions are drawn, and not cut off the top.
        Of many such draws, the one that ranks these models best is kept.
        """
        if k >= len(self.tasks):
            return np.arange(len(self.tasks))
        errors = np.ascontiguousarray(1 - self._completed().T)
        is_better = self.totals >= np.median(self.totals)
        weights = errors.mean(axis=1) * errors[:, is_better].mean(axis=1)
        weights[self.discrimination < 0] = 0
        draws = list(self._draws(weights + 1e-12, k, rng))
        return draws[self.taus(np.array([-errors[each].sum(axis=0) for each in draws])).argmax()]

    def taus(self, scores: Floats) -> Floats:
        """Kendall's τ between the totals and each row of scores. It is 0 if all models tie."""
        return np.nan_to_num(kendall_tau(ranks(self.totals), ranks(scores)))

    def _draws(self, weights: Floats, k: int, rng: np.random.Generator) -> Iterator[Ints]:
        """Weighted draws without replacement. Each has the k shortest of random waiting times."""
        starts = np.flatnonzero(np.diff(self.tasks, prepend=-1))
        for _ in range(_DRAWS):
            waits = rng.standard_exponential(len(weights)) / weights
            if 1 < len(starts) <= k:
                # Each task keeps one, because lm_eval runs all of a task that has no samples.
                waits[waits == np.minimum.reduceat(waits, starts)[self.tasks]] = 0
            yield np.argpartition(waits, k)[:k].copy()

    def _completed(self) -> Floats:
        """The grid with each gap filled by what the model's total and the other answers suggest."""
        surplus = np.nansum(self.correct - self.totals[:, None], axis=0)
        # One imagined ordinary answer keeps a single miss from making a question the hardest.
        expected = self.totals[:, None] + surplus / (self.is_known.sum(axis=0) + 1)
        return np.where(self.is_known, self.correct, expected.clip(0, 1))


def _sorted_codes(names: pd.Series) -> Ints:
    """Numbers the names in their order as text, which is the same for a file and for a frame."""
    codes, found = pd.factorize(names)
    return pd.Index(found).astype(str).argsort().argsort()[codes]


def _warn_of_limits(models: int, questions: int, k: int) -> None:
    few = f"There are answers of only {counted(models, 'model')}"
    if models < FEWEST_TO_CORRELATE:
        warn(
            f"{few}. Discrimination needs {FEWEST_TO_CORRELATE}, so it is left empty. `hard` and "
            "`suspicion` rest on errors alone, which cannot tell a hard question from a wrong key."
        )
    elif models < ENOUGH_MODELS:
        warn(f"{few}, so discrimination and suspicion are rough.")
    if k >= questions:
        warn(f"k is {k:,} and the test has {questions:,}, so all are marked hard. Give a lower k.")
