"""Each example's loss and exact gradient norm."""

from hard_bench.scoring.batch import BatchScores
from hard_bench.scoring.reference import reference_scores
from hard_bench.scoring.scorer import LossScorer, Scorer

__all__ = ["BatchScores", "LossScorer", "Scorer", "reference_scores"]
