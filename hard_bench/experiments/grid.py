"""The paper's experiment: methods × splits × shots × seeds, on one task's scores."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from hard_bench.catalog import STANDARD_SPLITS, Task
from hard_bench.errors import DivergedError, HardBenchError, require_count, warn
from hard_bench.experiments.dev_set import DevSet
from hard_bench.experiments.results import Results
from hard_bench.experiments.trials import make_trial
from hard_bench.kinds import require_classes
from hard_bench.labels.verdicts import review_state
from hard_bench.progress import counted, say
from hard_bench.records.logs import Log
from hard_bench.records.runs import DEV, EvaluatedOn, Run
from hard_bench.records.scores import Scores
from hard_bench.records.verdicts import Verdict
from hard_bench.records.workspace import Workspace
from hard_bench.results.frame import evaluations_of
from hard_bench.results.methods import ScoreSet
from hard_bench.results.splits import outcome_name
from hard_bench.selection import (
    AUTOFILTERED,
    RANDOM,
    REVIEWED,
    RULES,
    Evidence,
    Selection,
    config_rules,
    select_rows,
)
from hard_bench.selection.per_label import warn_of_short_labels
from hard_bench.selection.rules import LENGTH_MATCHED
from hard_bench.sources import Source
from hard_bench.splits.editions import open_recorded
from hard_bench.splits.load import ensure_built, ensure_current
from hard_bench.splits.plan import gather_evidence

# It brings PyTorch, which a mistake in the grid should not have to wait for.
if TYPE_CHECKING:
    from hard_bench.experiments.runner import Runner


@dataclass(frozen=True)
class Grid:
    """Which splits, sizes and seeds an experiment runs."""

    # None stands for the task's hard splits, plain and filtered, and the random control.
    splits: tuple[str, ...] | None = None
    # Rows per label. Empty stands for the task's k.
    shots: tuple[int, ...] = ()
    seeds: int = 3
    # Random splits to place the hard ones among. The first `seeds` of them are the control.
    samplings: int = 0
    # Adds the autofiltered form of each hard split.
    drop_suspects: bool = False
    on: EvaluatedOn = "test"
    # Whether the method is given dev rows beside its training rows.
    gives_dev: bool = False

    def __post_init__(self) -> None:
        if self.on not in ("test", DEV):
            raise HardBenchError(f'`on` must be "test" or "dev", not {self.on!r}.')
        if self.splits == ():
            raise HardBenchError(f"Name at least one split, such as: {', '.join(STANDARD_SPLITS)}.")
        require_count("seeds", self.seeds)
        require_count("samplings", self.samplings, least=0)
        for shots in self.shots:
            require_count("shots", shots)

    def require_tests(self, task: Task) -> None:
        if not task.tests and self.on != DEV:
            raise HardBenchError(
                f"{task.name} has no test set, as it was imported with --no-test. Test on some "
                "training rows with --on dev, or regenerate its file without that flag."
            )


@dataclass(frozen=True)
class ResolvedGrid:
    """A grid with its splits and sizes for one task, and the evidence that selects their rows."""

    grid: Grid
    selections: list[Selection]
    sizes: Sequence[int]
    evidence: Evidence

    def cells(self) -> Iterator[tuple[Selection, int, int]]:
        """Each run's (split, shots, seed). Whole seeds finish first, so that a part is of use."""
        grid = self.grid
        # A split that is tested on held-out rows cannot be read without its own control.
        controls = [each.control for each in self.selections if each.is_tested_on and each.control]
        named = self.selections + controls
        for shots in dict.fromkeys(self.sizes):
            for seed in range(max(grid.seeds, grid.samplings)):
                splits = named if seed < grid.seeds else []
                sampled = [RANDOM] if seed < grid.samplings else []
                for split in dict.fromkeys(splits + sampled):
                    yield split, int(shots), seed
            # The whole training set is the same at every size.
            named = [each for each in named if not each.is_whole_set]


def active_scores(workspace: Workspace, task: Task) -> tuple[Source, Scores]:
    """The source, and the scores of its active edition."""
    record = ensure_built(workspace, task.name)
    source = open_recorded(workspace, task, record)
    return source, Scores.read(workspace.path_of(record.scores_file))


def resolve_grid(workspace: Workspace, source: Source, scores: Scores, grid: Grid) -> ResolvedGrid:
    """Checks a grid's splits against one task, and fills in what it leaves to the task."""
    task, configs = source.task, [*scores.names, *config_rules()]
    grid.require_tests(task)
    named = grid.splits or _held_splits(workspace, source, configs)
    selections = [Selection.typed(str(split)) for split in named]
    for each in selections:
        _require_split(workspace, task, each, configs, grid)
    if grid.drop_suspects:
        hard = [each for each in selections if each.is_hard and each.rule.is_config]
        # The judges of a learnable split have already kept doubtful rows out.
        plain = [each for each in hard if not (each.filter or each.is_learnable)]
        selections += [Selection(each.by, AUTOFILTERED) for each in plain]
    sizes: Sequence[int] = grid.shots or [(workspace.record(task.name) or task).k]
    depth = int(max(sizes))
    if grid.on == DEV:
        # Enough to replace the rows that overlap the dev set, with room to spare.
        depth += depth // 2 + 12
    evidence = gather_evidence(workspace, source, selections, compute=True, k=depth)
    for each in selections:
        if each.is_round:
            # All rounds have one size.
            sizes = _round_sizes(workspace, source, each, evidence, grid.shots)
    for each in selections:
        if each.is_reviewed:
            _tell_of_unchecked_rows(task.name, scores, each, max(sizes), evidence)
    return ResolvedGrid(grid, selections, sizes, evidence)


def _require_split(
    workspace: Workspace, task: Task, split: Selection, configs: Sequence[str], grid: Grid
) -> None:
    """Refuses a split that this task cannot have, before any time goes into its evidence."""
    name = task.name
    if split.by not in configs and not split.is_round and str(split) not in RULES:
        # Round 0 is the random start, which `train` does not take.
        rounds = list(record.round_splits)[1:] if (record := workspace.record(name)) else []
        rules = [Selection(rule).title for rule in RULES if rule not in configs]
        raise HardBenchError(
            f"There is no split '{split}' of {name}. Choose from: {', '.join(configs)}, each "
            f"also with _{REVIEWED} or _{AUTOFILTERED}; and {', '.join(rounds + rules)}."
        )
    if grid.on == DEV and split.is_tested_on:
        raise HardBenchError(
            f"{split} is tested on rows of its own, not on the dev set. Leave it out."
        )
    if split.is_autofiltered or split.is_round:
        require_classes(task, f"The split {split}")
    if split.round == 0:
        raise HardBenchError(f"{name}_{split.by} is drawn at random. Use --splits random instead.")
    if split.is_round and split.filter:
        raise HardBenchError(f"A round never changes, so it has no filter. Use {split.by}.")
    if split.is_reviewed and not Log(workspace, name, Verdict).read():
        review = workspace.command("review", f"{name}_loss")
        raise HardBenchError(f"{name} has no verdicts. Run: {review}")


def _round_sizes(
    workspace: Workspace, source: Source, named: Selection, evidence: Evidence, shots: Sequence[int]
) -> Sequence[int]:
    """The shots at which other models are trained on a round: those given, or else its own."""
    task, config = source.task, f"{source.task.name}_{named}"
    if not (split := evidence.rounds.get(named.by)):
        making = workspace.command("rounds", task.name, "--rounds", named.round)
        raise HardBenchError(f"There is no {config}. Make it with: {making}")
    if not split.rows:
        raise HardBenchError(f"{config} has only written examples, and so no random control.")
    sizes = shots or [split.k]
    if max(sizes) > split.k:
        raise HardBenchError(f"{config} has {split.k} rows per label. Ask for no more --shots.")
    warn_of_short_labels(source.label_counts(list(split.rows)), task.labels, max(sizes), config)
    if written := sum(group.rows for group in split.written):
        say(f"{config}: runs leave out its {counted(written, 'written example')}.")
    return sizes


def _tell_of_unchecked_rows(
    task: str, scores: Scores, selection: Selection, shots: int, evidence: Evidence
) -> None:
    """Says how much of a reviewed split is confirmed, lest a gain of 0 pass for a lack of noise."""
    ranking = select_rows(selection, scores, shots, evidence).ranking
    state = review_state(ranking, shots, evidence.verdicts or {})
    if (confirmed := state.summary.confirmed_by_people) < len(state.rows):
        say(
            f"{task}_{selection}: people have confirmed {confirmed:,} of its "
            f"{len(state.rows):,} rows, so label noise may remain."
        )


def _held_splits(workspace: Workspace, source: Source, configs: Sequence[str]) -> list[str]:
    """The standard splits, and each other hard one or control that the workspace holds."""
    task = source.task.name
    held = ensure_current(workspace, task, source).splits if workspace.record(task) else {}
    hard = [s for s in map(Selection.parse, held) if s.by in configs and s.is_hard]
    standard = [each for each in STANDARD_SPLITS if each in configs]
    return list(dict.fromkeys([*standard, *map(str, hard), *held.keys() & {LENGTH_MATCHED}]))


def run_grid(
    source: Source,
    scores: Scores,
    resolved: ResolvedGrid,
    runners: Iterable["Runner"],
    after_run: Callable[[Run], None] = lambda run: None,
    aside: bool = False,
) -> Results:
    """Runs each method on each cell of the grid, reusing finished runs.

    `aside` says that the scores are not those of the workspace's own splits.
    """
    task, grid, cells = source.task, resolved.grid, list(resolved.cells())
    warn_of_short_labels(source.label_counts(), task.labels, max(resolved.sizes), task.name)
    scoring = ScoreSet(scores.origin.edition, scores.origin.predictor, aside=aside)
    dev = DevSet(source) if grid.on == DEV or grid.gives_dev else None
    tested_on, where = (dev, " on the dev set") if grid.on == DEV else (None, "")
    evaluations, diverged = [], []
    for runner in runners:
        for number, cell in enumerate(cells, start=1):
            trial = make_trial(source, scores, *cell, resolved.evidence, tested_on)
            if dev and grid.gives_dev:
                trial = trial.with_dev_rows(dev)
            try:
                run, reused = runner.run(trial)
            except DivergedError as error:
                warn(str(error))
                diverged.append(f"{runner.learner.name} on {trial.name}")
                continue
            after_run(run)
            if not runner.extras.test_every_epoch:
                # An earlier command's best epoch flatters, so it is shown only on request.
                details = {**run.record.details, "epoch_accuracy": {}}
                run = replace(run, record=run.record.model_copy(update={"details": details}))
            evaluations += (found := evaluations_of(run, scoring, task))
            figures = ", ".join(
                f"{outcome_name(e.setting)} {e.setting.unit.text(e.mean)}" for e in found
            )
            note = f"{where} (finished before)" if reused else where
            say(f"[{number}/{len(cells)}] {runner.learner.name} on {trial.name}: {figures}{note}")
    return Results(tuple(evaluations), tuple(diverged), bool(grid.samplings))
