"""Where the writing against a task's models stands."""

from dataclasses import dataclass
from typing import Self

from hard_bench.errors import HardBenchError
from hard_bench.progress import counted
from hard_bench.records.rounds import stored_rounds
from hard_bench.review.store import ReviewStore
from hard_bench.review.target_model import model_to_fool
from hard_bench.rounds.written import WritingFigures, figures_of, validated_among, writing_lines


@dataclass(frozen=True)
class WritingSummary:
    task: str
    rounds: list[WritingFigures]
    # The current model and its round, or else why nobody can write.
    model: str | None = None
    round: int | None = None
    obstacle: str | None = None
    # Validated, and in no round yet.
    for_next_round: int = 0

    @classmethod
    def of(cls, store: ReviewStore) -> Self:
        rounds = figures_of(store.attempt_log.entries().outcomes)
        try:
            model = model_to_fool(store.workspace, store.task)
        except HardBenchError as error:
            return cls(store.task.name, rounds, obstacle=str(error))
        return cls(store.task.name, rounds, model.name, model.round, None, _for_next_round(store))

    def lines(self) -> list[str]:
        lines = writing_lines(self.rounds)
        if self.round is not None and self.for_next_round:
            lines.append(
                f"{counted(self.for_next_round, 'validated example')} will join the next round: "
                f"hard-bench rounds {self.task} --rounds {self.round + 1}"
            )
        return lines

    def text(self) -> str:
        lines = [*self.lines(), *filter(None, [self.obstacle])]
        return (
            "\n".join(lines) or f"Try to fool round {self.round}'s model in the page's Write tab."
        )


def _for_next_round(store: ReviewStore) -> int:
    logged = store.attempt_log.entries().outcomes
    validated = [each for each in logged if each.status == "validated"]
    rounds = stored_rounds(store.workspace, store.task.name) if validated else None
    taken = rounds.written_ids if rounds else set()
    new = [each for each in validated if each.tried.id not in taken]
    return len({each.id for each in validated_among(new, store.task, store.known_rows)})
