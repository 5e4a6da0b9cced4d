"""The rounds' figures as plain text, and as JSON."""

from dataclasses import asdict
from typing import Any

from hard_bench.progress import counted
from hard_bench.rounds.findings import RoundsSummary, difference_text
from hard_bench.rounds.trends import Beside, Difference, RoundFigures
from hard_bench.rounds.written import writing_lines
from hard_bench.text_table import text_table


def rounds_dict(summary: RoundsSummary) -> dict[str, Any]:
    records = {name: getattr(summary, name).model_dump() for name in ("settings", "noise_finder")}
    return {"format_version": 1, **asdict(summary), **records}


def rounds_text(summary: RoundsSummary) -> str:
    settings, rounds = summary.settings, summary.rounds
    picked = text_table(
        ["config", "rows", "error", "random", "excess", "suspects", "random", "excess"],
        [[r.config, _rows(r), *_beside(r.error), *_beside(r.suspected)] for r in rounds],
    )
    taught = text_table(
        ["trained up to", "accuracy", "random", "gap", "ensemble's error", "change"],
        [
            [
                each.config,
                *_beside(each.accuracy),
                f"{100 * each.ensemble_error.value:.1f}",
                _difference(each.ensemble_change),
            ]
            for each in rounds
        ],
    )
    parts = [
        f"{summary.task}: rounds of {settings.model}, version {summary.version}, "
        f"{settings.k:,} per label, {counted(settings.seeds, 'seed')}",
        f"Each round's rows. The error is the judges': models that picked none of them.\n{picked}",
        f"On the test set\n{taught}",
        "\n".join(writing_lines(row for each in rounds for row in each.writing)),
        "\n".join(f"{each.headline} {each.evidence}" for each in summary.findings),
        "\n".join(summary.notes),
        "Percentages, with 95% intervals; * exceeds noise. Round 0 is the random start.\n"
        "A suspect is a row that a linear model doubts. Some are hard, and rightly labelled.",
    ]
    return "\n\n".join(filter(None, parts))


def _rows(each: RoundFigures) -> str:
    written = sum(each.written.values())
    return f"{each.rows:,}" + (f" ({written:,} written)" if written else "")


def _beside(figure: Beside | None) -> list[str]:
    if figure is None:
        return ["", "", ""]
    shares = (f"{100 * side.value:.1f}" for side in (figure.hard, figure.random))
    return [*shares, _difference(figure.difference)]


def _difference(difference: Difference | None) -> str:
    return "" if difference is None else difference_text(difference) + " *" * abs(difference.sign)
