"""The stored name of the whole training set."""

from hard_bench.selection.rules import FULL

__all__ = ["FULL"]
