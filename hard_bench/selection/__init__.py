"""Which training rows a split has: rules, filters, and the names of configs."""

from hard_bench.selection.names import (
    AUTOFILTERED,
    FILTERS,
    HARDEST,
    RANDOM,
    REVIEWED,
    Selection,
    config_rules,
    parse_config,
    require_score_name,
)
from hard_bench.selection.rows import Ranking, Selected, require_config, select_rows
from hard_bench.selection.rules import (
    CONTROL,
    FULL,
    LEARNABLE,
    LENGTH_MATCHED,
    RULES,
    ByRow,
    Evidence,
    Mask,
    Rule,
)

__all__ = [
    "AUTOFILTERED",
    "CONTROL",
    "FILTERS",
    "FULL",
    "HARDEST",
    "LEARNABLE",
    "LENGTH_MATCHED",
    "RANDOM",
    "REVIEWED",
    "RULES",
    "ByRow",
    "Evidence",
    "Mask",
    "Ranking",
    "Rule",
    "Selected",
    "Selection",
    "config_rules",
    "parse_config",
    "require_config",
    "require_score_name",
    "select_rows",
]
