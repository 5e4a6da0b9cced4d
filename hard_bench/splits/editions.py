"""Getting a task's scores, of either edition, and refusing a source that they do not describe."""

from hard_bench.catalog import SCORES, Task
from hard_bench.catalog.task import HARNESS, OWN
from hard_bench.errors import HardBenchError, UnavailableError
from hard_bench.records.origin import Edition, Order, ScoresOrigin
from hard_bench.records.scores import Scores, ScoresHeader
from hard_bench.records.splits import TaskRecord
from hard_bench.records.workspace import Workspace
from hard_bench.sources import MisalignedError, Source, open_source
from hard_bench.sources.fingerprint import fingerprint
from hard_bench.sources.paper_scores import COMMIT, REPOSITORY, read_paper_scores


def paper_scores(source: Source) -> Scores:
    task = source.task
    columns = read_paper_scores(task)
    assert task.paper is not None
    blob_ids = {score: getattr(task.paper, score).blob_id for score in SCORES}
    origin = ScoresOrigin(
        edition="paper",
        predictor=task.paper.predictor,
        source_rows=len(source.train),
        source_fingerprint=source.fingerprint,
        order=_paper_order(task),
        k=task.k,
        seed=0,
        upstream={"repository": REPOSITORY, "commit": COMMIT, **blob_ids},
        caveats=task.paper.caveats,
    )
    return Scores.of(origin, source.labels, columns)


def edition_scores(workspace: Workspace, source: Source, edition: Edition) -> Scores:
    path = workspace.scores_path(source.task.name, edition)
    if edition == "local":
        scores = Scores.read(path)
        require_same_source(workspace, scores.origin, source)
        return scores
    # The authors' files are the truth. An earlier copy only tells which source it was joined to.
    if earlier := ScoresHeader.peek(path):
        require_same_source(workspace, earlier.origin, source)
    return paper_scores(source)


def require_edition(workspace: Workspace, task: Task, edition: Edition) -> None:
    """Fails early, before any data is read."""
    if edition == "paper" and task.paper is None:
        missing = f"The paper has no scores for {task.name}."
    elif edition == "local" and not workspace.scores_path(task.name, edition).is_file():
        missing = f"{workspace.root} has no local scores for {task.name}."
    else:
        return
    score = workspace.command("regenerate", task.name)
    raise UnavailableError(f"{missing} Make your own with: {score}")


def require_same_source(workspace: Workspace, origin: ScoresOrigin, source: Source) -> None:
    if len(source.train) != origin.source_rows:
        fault = f"it has {len(source.train):,} rows, not {origin.source_rows:,}"
        raise _misaligned(workspace, source, fault)
    if source.fingerprint != origin.source_fingerprint:
        raise _misaligned(workspace, source, "its training rows are changed or in another order")


def open_recorded(workspace: Workspace, task: Task, record: TaskRecord | None) -> Source:
    """Opens a task's source. If it has splits, it must be the copy that they were made from."""
    source = open_source(task)
    if record:
        require_recorded_source(workspace, record, source)
    return source


def require_recorded_source(workspace: Workspace, record: TaskRecord, source: Source) -> None:
    # A fingerprint leaves out what a user can edit besides rows, such as the labels' names.
    if record.task.family in (OWN, HARNESS) and record.task.revision != source.task.revision:
        raise HardBenchError(f"{record.task.name} has other data now. Run the command again.")
    require_same_source(workspace, record.origin, source)
    for name, test in record.tests.items():
        if fingerprint(source.test_digests[name]) != test.fingerprint:
            raise _misaligned(workspace, source, f"its {name} rows are changed or in another order")


def _misaligned(workspace: Workspace, source: Source, fault: str) -> MisalignedError:
    name = source.task.name
    return MisalignedError(
        f"This copy of {name} is not the one that its scores and splits were made on: {fault}. "
        "Restore that copy. To use this one, choose a new workspace with --home, "
        f"or run: {workspace.command('regenerate', name)}"
    )


def _paper_order(task: Task) -> Order:
    if task.paper and task.paper.order_assumed:
        return "row order assumed"
    if task.train.fingerprint:
        return "order verified"
    return "label order verified" if task.train.label_fingerprint else "order unverified"
