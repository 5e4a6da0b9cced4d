"""The frame: one row for each run, variant and test row. Every figure comes from grouping it.

| Column | Holds |
|---|---|
| `setting`, `method`, `selection`, `run` | Typed values, which a run's rows share |
| `variant` | `original`, or the perturbation that changed the row |
| `row` | Any id that is the same for one test row in every run |
| `outcome` | What the run scored there: 1 if right and 0 if wrong, or a loss |
| `label`, `confidence`, `label_probability` | Only where the model chose among labels |

Nothing but `evaluations_of` knows how runs are stored, so any log that has a value for each
question can be an `Evaluation` too.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from hard_bench.catalog import TASKS, Task
from hard_bench.grouping import grouped
from hard_bench.metrics import summarize
from hard_bench.records.runs import LOSS, ORIGINAL, Predictions, Run, RunRecord
from hard_bench.results.estimates import Compared, Estimate, OnTasks, Outcomes, difference, mean_of
from hard_bench.results.methods import Method, ScoreSet, Setting, name_methods, weights_of
from hard_bench.selection import RANDOM, Selection


# pandas 2 hashes a category by its repr, which would print every run's rows at each step.
@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """One run on one test set."""

    name: str
    setting: Setting
    method: Method
    selection: Selection
    seed: int
    # The frame's own columns, from `variant` on.
    rows: pd.DataFrame
    # Figures that are no mean over rows, such as F1.
    metrics: Mapping[str, float] = field(default_factory=dict)
    record: RunRecord | None = None

    @property
    def mean(self) -> float:
        return float(self.rows.outcome[self.rows.variant == ORIGINAL].astype(np.float64).mean())


def evaluations_of(
    run: Run, scoring: ScoreSet | None = None, task: Task | None = None
) -> list[Evaluation]:
    """A run on each of its test sets, without its probabilities, which can be gigabytes."""
    record, spec = run.record, run.spec
    scoring = scoring or ScoreSet(spec.edition)
    task = task or TASKS.get(spec.task)
    method, split = Method.of(record, weights_of(record)), Selection.of_run(spec)
    is_loss = record.metric == LOSS
    found = []
    for test in dict.fromkeys(test for test, _ in run.predictions):
        parts = {variant: part for (own, variant), part in run.predictions.items() if own == test}
        rows = pd.concat([_rows(name, part, is_loss) for name, part in parts.items()])
        plain = parts[ORIGINAL]
        metrics = {} if is_loss else summarize(plain.labels, plain.probabilities, record.metric)
        if not spec.has_confidence:
            metrics.pop("calibration_error", None)
        setting = Setting.of(record, test, plain.rows, scoring, task)
        found.append(
            Evaluation(spec.name, setting, method, split, spec.seed or 0, rows, metrics, record)
        )
    return found


def frame_of(evaluations: Sequence[Evaluation]) -> pd.DataFrame:
    """The evaluations' rows in one frame. What a run's rows share costs a byte for each."""
    frame = pd.concat([each.rows for each in evaluations], ignore_index=True)
    sizes = [len(each.rows) for each in evaluations]
    for name in ("setting", "method", "selection", "run"):
        values = [each if name == "run" else getattr(each, name) for each in evaluations]
        codes, distinct = pd.factorize(pd.Series(values, dtype=object))
        frame[name] = pd.Categorical.from_codes(np.repeat(codes, sizes), distinct)
    return frame


@dataclass(frozen=True, eq=False)
class Comparison:
    """The runs of one method in one setting, which differ only in their split and their seed."""

    setting: Setting
    method: Method
    name: str
    # By split, in the order of tables, one run for each seed.
    runs: dict[Selection, list[Evaluation]]
    # Random splits beyond the seeds of the hard ones, which `train --samplings` draws.
    samplings: list[Evaluation]
    frame: pd.DataFrame

    @property
    def records(self) -> list[RunRecord]:
        return [run.record for runs in self.runs.values() for run in runs if run.record]

    @property
    def has_gap(self) -> bool:
        return any(selection.control in self.runs for selection in self.runs)

    def table(self, selection: Selection, column: str, variant: str = ORIGINAL) -> pd.DataFrame:
        """One column of the frame, with a split's runs down and the test rows across.

        A run that lacks the variant has no line, and a row that the variant left alone no column.
        """
        if (part := self._parts.get((selection, variant))) is None:
            return pd.DataFrame()
        table = part.pivot(index="run", columns="row", values=column)
        if variant == ORIGINAL:
            # Seeds of a split that is tested on its own rows could have drawn different ones.
            table = table.dropna(axis="columns")
        return table.loc[[run for run in self.runs[selection] if run in table.index]]

    def outcomes(self, selection: Selection) -> Outcomes:
        return self._outcomes[selection]

    def like_outcomes(self, values: np.ndarray | pd.DataFrame) -> Outcomes:
        """Other values of these runs, of shape (seeds, rows), such as those of a slice."""
        numbers = np.asarray(values, np.float64)
        return Outcomes(numbers, self.setting.unit, self.method.varies_with_seed)

    def gap(self, selection: Selection) -> Estimate | None:
        """How much worse a split does than its random control."""
        return self._gap(selection, self._outcomes)

    def compared(
        self, values: Mapping[Selection, np.ndarray | pd.DataFrame], among: float = 1
    ) -> dict[Selection, Compared]:
        """Each split's mean of some values of shape (seeds, rows), with its gap to random."""
        sides = {split: self.like_outcomes(own) for split, own in values.items()}
        return {
            split: Compared.of(mean_of(own, among), self._gap(split, sides, among))
            for split, own in sides.items()
        }

    @property
    def depends_on_split(self) -> bool:
        """A method that learns nothing still does better on easy rows than on hard ones."""
        return self.method.learns or not self.setting.is_paired

    @cached_property
    def _parts(self) -> dict[tuple[Selection, str], pd.DataFrame]:
        return dict(iter(self.frame.groupby(["selection", "variant"], observed=True, sort=False)))

    @cached_property
    def _outcomes(self) -> dict[Selection, Outcomes]:
        return {split: self.like_outcomes(self.table(split, "outcome")) for split in self.runs}

    def _gap(
        self, split: Selection, sides: Mapping[Selection, Outcomes], among: float = 1
    ) -> Estimate | None:
        if not (split.control and split.control in sides and self.depends_on_split):
            return None
        return gap_between(sides[split.control], sides[split], self.setting, among)


def gap_between(random: OnTasks, hard: OnTasks, setting: Setting, among: float = 1) -> Estimate:
    """The hardness gap. It is above 0 where the hard split does worse, whatever the outcome."""
    better, worse = (random, hard) if setting.unit.higher_is_better else (hard, random)
    return difference(better, worse, setting.is_paired, among)


def compare(evaluations: Iterable[Evaluation]) -> list[Comparison]:
    """Groups the frame of these runs by setting and method, and names each method."""
    if not (given := _with_earlier_seeds_joined(list(evaluations))):
        return []
    groups = dict(iter(frame_of(given).groupby(["method", "setting"], observed=True, sort=False)))
    names = name_methods(groups)
    found = [
        _comparison(setting, method, names[method], part)
        for (method, setting), part in groups.items()
    ]
    return sorted(found, key=lambda c: (c.setting.order, c.method.order, c.name.casefold(), c.name))


def _with_earlier_seeds_joined(given: Sequence[Evaluation]) -> list[Evaluation]:
    """Lets the harness commands that an earlier release stored stay seeds of one model.

    Those runs do not say whose weights they had. So a command joins the others only if it ran both
    sides, and none of its gaps then rests on another command's weights.
    """
    sides = defaultdict(set)
    for each in given:
        sides[each.method, each.setting].add(each.selection.is_control)

    def joined(each: Evaluation) -> Evaluation:
        record = each.record
        if not record or record.spec.model_identity or len(sides[each.method, each.setting]) < 2:
            return each
        return replace(each, method=Method.of(record, weights=None))

    return list(map(joined, given))


def _comparison(setting: Setting, method: Method, name: str, frame: pd.DataFrame) -> Comparison:
    every = sorted(frame.run.unique(), key=lambda run: (run.selection.order, run.seed))
    hard_seeds = [run.seed for run in every if run.selection != RANDOM]
    samplings = []
    if hard_seeds and not method.is_prompted:
        samplings = [run for run in every if run.seed > max(hard_seeds)]
    runs = grouped([run for run in every if run not in samplings], lambda run: run.selection)
    return Comparison(setting, method, name, dict(runs), samplings, frame)


def _rows(variant: str, part: Predictions, is_loss: bool) -> pd.DataFrame:
    columns: dict[str, object] = {"variant": variant, "row": part.rows}
    if is_loss:
        # A run stores a completion's loss as exp(−loss), the probability of its answer.
        chances = part.probabilities[:, 0].astype(np.float64).clip(min=np.finfo(np.float32).tiny)
        return pd.DataFrame(columns | {"outcome": -np.log(chances)})
    columns |= {
        "outcome": part.correct.astype(np.float32),
        "label": part.labels.astype(np.int32),
        "confidence": part.probabilities.max(axis=1),
        "label_probability": part.probabilities[np.arange(len(part.rows)), part.labels],
    }
    return pd.DataFrame(columns)
