"""The split record: all of one task's splits, which therefore share one edition."""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from hard_bench.catalog.task import Frozen, OmittedIfNone, TaskInfo
from hard_bench.progress import counted
from hard_bench.records.origin import Edition, ScoresOrigin
from hard_bench.records.recipe import Recipe
from hard_bench.records.verdicts import ReviewerKind
from hard_bench.records.versioned import Record

_GROUNDS = {
    "all rows": "all {rows} rows",
    "random sample": "a random {rows} rows",
    "prediction-powered": "a random {rows} rows, and a model's on all rows",
}


class StoredFile(Frozen):
    # Relative to the workspace. The pattern keeps a record from pointing outside it.
    path: Annotated[str, Field(pattern=r"^data/[a-z0-9][a-z0-9_-]*/[a-z0-9_-]+\.parquet$")]
    sha256: str


class ReviewerCount(Frozen):
    name: str
    kind: ReviewerKind
    rows: int


class ErrorRate(Frozen):
    """The share of a plain split's labels that are wrong, with a 95% interval."""

    # None with the method "bounds", where `low` and `high` are the least and the most it can be.
    estimate: float | None
    low: float
    high: float
    method: str
    judge: ReviewerKind
    # How many of the judge's decisions it rests on.
    rows: int

    def describe(self) -> str:
        whose = "people's" if self.judge == "person" else "a model's"
        if self.estimate is None:
            return (
                f"Wrong labels before the review: at least {self.low:.1%} and at most "
                f"{self.high:.1%}, from {whose} verdicts on {counted(self.rows, 'row')}. "
                "A closer figure needs more rows checked in random order."
            )
        grounds = _GROUNDS.get(self.method, "{rows} rows").format(rows=f"{self.rows:,}")
        return (
            f"Wrong labels before the review: {self.estimate:.1%} (95% interval {self.low:.1%} to "
            f"{self.high:.1%}), from {whose} verdicts on {grounds}."
        )


class Review(Frozen):
    """Counts of rows. The confirmed and the tied are in the split, and the others were dropped."""

    confirmed: int
    confirmed_by_people: int
    tied: int
    wrong: int
    ambiguous: int
    reviewers: tuple[ReviewerCount, ...]
    error_rate: ErrorRate | None

    def describe(self, rows_in_split: int) -> list[str]:
        """The sentences that the card, the report and `review` give."""
        by_models = self.confirmed - self.confirmed_by_people
        unchecked = rows_in_split - self.confirmed - self.tied
        lines = [
            f"Of the {counted(rows_in_split, 'row')} in the split, people confirmed "
            f"{self.confirmed_by_people:,}"
            + (f" and a model alone confirmed {by_models:,}" if by_models else "")
            + f". Tied: {self.tied:,}. Unchecked: {unchecked:,}.",
            f"Dropped: {self.wrong:,} as wrong and {self.ambiguous:,} as ambiguous.",
        ]
        if self.reviewers:
            each = (f"{r.name} ({r.kind}, {counted(r.rows, 'row')})" for r in self.reviewers)
            lines.append(f"Checked by: {', '.join(each)}.")
        if self.error_rate:
            lines.append(self.error_rate.describe())
        return lines


class AutoFilter(Frozen):
    method: str
    dropped: int
    caveat: str | None = None


class RatedModel(Frozen):
    name: str
    # Its mean accuracy over labels, out of fold.
    accuracy: float


def hard_gap(chance: float) -> int:
    """The gap from which a split is called hard. Two labels leave half the room above chance."""
    return 10 if chance < 0.5 else 5


class LearnableTrial(Frozen):
    """The setting that a learnable split chose, and what held-out rows showed of it."""

    breadth: float
    temperature: float
    held_out_rows: int
    probes: int
    # In points of accuracy.
    gap: float
    tau: float | None
    ranks_rightly: bool


class LearnableRecipe(Frozen):
    """How a learnable split was made: the predictor ranks rows, and every judge must approve."""

    predictor: RatedModel
    judges: tuple[RatedModel, ...]
    chance: float
    # How many training rows the linear models learned from.
    sample_rows: int
    # The least share that a judge gives a row's label, of that label and its likeliest rival.
    least_support: float
    # The k for which settings were searched. None keeps the least support at any k.
    k: OmittedIfNone[int | None] = None
    # None if no probe could try them.
    trial: OmittedIfNone[LearnableTrial | None] = None

    @property
    def judge_names(self) -> list[str]:
        return [judge.name for judge in self.judges]

    @property
    def quality(self) -> str:
        """How hard the split is and whether it ranks models, in sentences for its user."""
        if not (trial := self.trial):
            return "Its gap and its ranking of models were not measured."
        tau = "random rows cannot order them" if trial.tau is None else f"τ is {trial.tau:+.2f}"
        text = (
            f"On {trial.held_out_rows:,} held-out training rows, the gap of "
            f"{counted(trial.probes, 'probe')} is {trial.gap:.1f} points, and {tau}."
        )
        if not trial.ranks_rightly:
            text += " No setting kept them in order and above chance, so it may misrank models."
        if trial.gap < (least := hard_gap(self.chance)):
            text += f" The split is not hard, which takes a gap of {least} points."
        return text


class Lengths(Frozen):
    """The mean number of tokens in a split's rows, by the predictor's tokenizer."""

    prompt: float
    answer: float


class TrainSplit(Frozen):
    k: int
    # Positions in the source's training split, going round the labels from the hardest down.
    rows: tuple[int, ...]
    label_counts: tuple[int, ...]
    fingerprint: str
    file: StoredFile
    review: Review | None = None
    autofilter: AutoFilter | None = None
    learnable: OmittedIfNone[LearnableRecipe | None] = None
    # Of a learnable split of completions: the suspects that it leaves out, among all rows.
    suspects: OmittedIfNone[int | None] = None
    # Of multiple choice and completions.
    lengths: OmittedIfNone[Lengths | None] = None


class Writers(Frozen):
    """How many of a round's rows people, or models, wrote against a model."""

    kind: ReviewerKind
    validated_by: ReviewerKind
    rows: int


class RoundSplit(TrainSplit):
    """Written rows follow `rows` in its file, and count in `label_counts` and `fingerprint`."""

    # The earlier rounds whose models scored the rows. Round 0 is drawn at random.
    picked_by: tuple[int, ...]
    written: tuple[Writers, ...] = ()


class RoundSettings(Frozen):
    model: str
    # A Hub commit or a hash of the model's files. Earlier releases did not store it.
    model_identity: str | None = None
    pretrained: bool
    k: PositiveInt
    seed: NonNegativeInt
    seeds: PositiveInt
    # None for images, and for the model's own limit.
    max_length: int | None
    recipe: Recipe


class RoundConfigs(Frozen):
    """What a published copy needs of the rounds record. Rounds belong to no edition."""

    version: int
    settings: RoundSettings
    splits: dict[str, RoundSplit]


class HeldOutSplit(Frozen):
    size: int
    fingerprint: str
    file: StoredFile


class TaskRecord(Record):
    task: TaskInfo
    origin: ScoresOrigin
    scores_fingerprint: str
    # A copy of the scores record, which `load_dataset` opens as `<task>_scores`.
    scores_file: StoredFile
    source_label_counts: tuple[int, ...]
    splits: dict[str, TrainSplit]
    tests: dict[str, HeldOutSplit]
    # Of the log that the reviewed splits were made from.
    verdicts_fingerprint: str | None = None
    # Its standing verdicts, which `load_dataset` opens as `<task>_verdicts`.
    verdicts_file: StoredFile | None = None
    # Whether the reviewed splits count reviewers who chose different right labels as tied.
    compares_labels: Annotated[bool, Field(exclude_if=lambda v: not v)] = False
    rounds: OmittedIfNone[RoundConfigs | None] = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not {"loss", "random"} <= set(self.splits) or set(self.tests) != set(self.task.tests):
            raise ValueError("a split is missing")
        return self

    @property
    def edition(self) -> Edition:
        return self.origin.edition

    @property
    def k(self) -> int:
        """The rows per label that all of `splits` were asked for."""
        return self.splits["loss"].k

    @property
    def screened_splits(self) -> list[str]:
        """The learnable split of completions, if any. It follows verdicts with no filter."""
        return [name for name in self.plain_selections if self.splits[name].suspects is not None]

    @property
    def plain_selections(self) -> list[str]:
        """The splits that have no filter."""
        return [name for name, s in self.splits.items() if not (s.review or s.autofilter)]

    @property
    def round_splits(self) -> dict[str, RoundSplit]:
        return self.rounds.splits if self.rounds else {}

    @property
    def train_splits(self) -> dict[str, TrainSplit]:
        """Those of the scores, and the rounds."""
        return {**self.splits, **self.round_splits}

    @property
    def drops_suspects(self) -> bool:
        return any(split.autofilter for split in self.splits.values())

    @property
    def learnable(self) -> LearnableRecipe | None:
        """The recipe of the task's learnable split, if it has one."""
        return next((split.learnable for split in self.splits.values() if split.learnable), None)

    def files(self) -> Iterator[StoredFile]:
        yield from filter(None, (self.scores_file, self.verdicts_file))
        yield from self.split_files()
        yield from (split.file for split in self.round_splits.values())

    def split_files(self) -> Iterator[StoredFile]:
        yield from (split.file for split in self.splits.values())
        yield from (test.file for test in self.tests.values())
