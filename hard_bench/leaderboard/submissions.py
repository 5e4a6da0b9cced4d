"""Scoring predictions through Blum and Hardt's Ladder, which releases only real improvements.

Every try at a holdout is a line of its log. That log is the host's secret, since with a team's
predictions it gives away labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AwareDatetime, Field, PositiveInt, model_validator

from hard_bench.errors import HardBenchError, warn
from hard_bench.grouping import grouped
from hard_bench.leaderboard.holdout import Holdout, wrong_rows
from hard_bench.records.versioned import Record, append_records, read_records
from hard_bench.records.workspace import Workspace
from hard_bench.results.estimates import Unit
from hard_bench.results.ranks import places
from hard_bench.results.tables import Number, Table
from hard_bench.sources.files import column_key

_LONGEST_NAME = 100
# The published margin shrinks with the number of rows that changed, so a submitter who changes
# two rows at a time can read the labels off. Ours counts at least this share as changed.
LEAST_CHANGED = 1 / 16
_ACCURACY = Unit(scale=100, decimals=2)


class Submission(Record):
    """One team's try at a holdout."""

    holdout: str
    rows: PositiveInt
    team: Annotated[str, Field(min_length=1)]
    time: AwareDatetime
    # In hex, a bit for each row in the order of the ids, set if the prediction was wrong. A try
    # that the Ladder held back has none, so its score is stored nowhere.
    wrong: Annotated[str, Field(pattern=r"^([0-9a-f]{2})+$")] | None = None

    @model_validator(mode="after")
    def _has_a_bit_for_each_row(self) -> Self:
        if self.wrong and len(self.wrong) != 2 * -(-self.rows // 8):
            raise ValueError("`wrong` does not fit `rows`")
        return self

    def wrong_rows(self) -> NDArray[np.bool_]:
        packed = np.frombuffer(bytes.fromhex(self.wrong or ""), np.uint8)
        return np.unpackbits(packed, count=self.rows).astype(bool)


def log_path(workspace: Workspace, fingerprint: str) -> Path:
    """Where a holdout's submissions lie.

    A holdout is known by its ids and labels, so renaming its file restarts no Ladder.
    """
    return workspace.root / "submissions" / f"{fingerprint}.jsonl"


@dataclass(frozen=True)
class TeamStanding:
    """Where a team stands: its last released accuracy."""

    team: str
    rank: int
    accuracy: float
    released_on: str
    tries: int


@dataclass(frozen=True)
class Ladder:
    """The teams' standings on one holdout."""

    holdout: str
    rows: int
    since: str
    teams: list[TeamStanding]

    def table(self) -> Table:
        heading = f"Submissions to {self.holdout}, {self.rows:,} rows, since {self.since}"
        rows = [
            {
                "holdout": heading,
                "team": each.team,
                "released accuracy": Number(each.accuracy, _ACCURACY),
                "rank": each.rank,
                "released on": each.released_on,
                "tries": each.tries,
            }
            for each in self.teams
        ]
        return Table("submissions", rows, headings=1)


def submit(
    workspace: Workspace, holdout: Holdout, path: Path, team: str
) -> tuple[TeamStanding, bool]:
    """Scores one try. Returns the team's standing, and whether the try's score was released.

    The try is on disk before anything is answered, so no answer goes uncounted.
    """
    team = " ".join(team.split())
    if not (column_key(team) and team.isprintable() and len(team) <= _LONGEST_NAME):
        raise HardBenchError(f"Give --team a name of 1 to {_LONGEST_NAME} printable characters.")
    wrong = wrong_rows(holdout, path)
    log = log_path(workspace, holdout.fingerprint)
    with workspace.lock(f"submissions-{log.stem}"):
        earlier = read_records(log, Submission)
        if not earlier and any(each.holdout == holdout.name for each in ladders(workspace)):
            warn(f"The ids or labels of {holdout.name} have changed, so every team starts anew.")
        own = [each for each in _by_team(earlier)[column_key(team)] if each.wrong]
        released = climbs(wrong, own[-1].wrong_rows() if own else None)
        entry = Submission(
            holdout=holdout.name,
            rows=len(wrong),
            team=team,
            time=datetime.now(UTC),
            wrong=np.packbits(wrong).tobytes().hex() if released else None,
        )
        append_records(log, [entry])
    teams = {column_key(each.team): each for each in _ladder([*earlier, entry]).teams}
    return teams[column_key(team)], released


def ladders(workspace: Workspace) -> list[Ladder]:
    paths = sorted((workspace.root / "submissions").glob("[!.]*.jsonl"))
    logs = [log for path in paths if (log := read_records(path, Submission))]
    return [_ladder(log) for log in sorted(logs, key=lambda log: log[0].time, reverse=True)]


def _by_team(log: Sequence[Submission]) -> dict[str, list[Submission]]:
    """Each team's submissions. Case, spaces, `_` and `-` make no new team."""
    return grouped(log, lambda submission: column_key(submission.team))


def _ladder(log: Sequence[Submission]) -> Ladder:
    teams = _by_team(log)
    latest = {column_key(each.team): each for each in log if each.wrong}
    accuracies = [float((~each.wrong_rows()).mean()) for each in latest.values()]
    standings = []
    for key, accuracy, rank in zip(latest, accuracies, places(accuracies), strict=True):
        tries, day = teams[key], str(latest[key].time.date())
        standings.append(TeamStanding(tries[0].team, rank, accuracy, day, len(tries)))
    standings.sort(key=lambda standing: standing.rank)
    return Ladder(log[0].holdout, log[0].rows, str(log[0].time.date()), standings)


def climbs(
    wrong: NDArray[np.bool_], last: NDArray[np.bool_] | None, least_changed: float = LEAST_CHANGED
) -> bool:
    """Whether a submission's loss is released. `last` is the last one whose loss was.

    The rule is that the loss must fall by more than s/√n, where s is the sample deviation of the
    difference on a row. For losses of 0 and 1 that is exactly: the rows gained exceed the square
    root of the rows changed. Whole numbers keep a gain of one row, which is a tie, from passing.
    """
    if last is None:
        return True
    gained = int(last.sum()) - int(wrong.sum())
    changed = int((wrong != last).sum())
    return gained > 0 and gained**2 > max(changed, least_changed * len(wrong))
