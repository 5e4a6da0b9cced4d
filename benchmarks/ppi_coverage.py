"""How often the 95% interval of a split's label-error rate holds the true rate, in simulation.

python benchmarks/ppi_coverage.py [TRIALS]
"""

import itertools
import sys

import numpy as np

from hard_bench.labels.error_rate import LEAST_SAMPLE, ppi_mean, ppi_rate

ROWS = 1000
RATES = (0.03, 0.1, 0.3)
# The share of wrong labels that the model flags, and of right labels that it flags.
MODELS = ((0.95, 0.01), (0.8, 0.1), (0.5, 0.5))


def simulate(sample, rate, model, trials, rng):
    """Hits of the normal and the padded interval, and the padded one's width, with and without."""
    wrong = np.arange(ROWS) < round(rate * ROWS)
    totals = np.zeros(4)
    for _ in range(trials):
        rng.shuffle(wrong)
        flagged = rng.random(ROWS) < np.where(wrong, *model)
        answers = wrong[:sample], flagged[:sample], flagged[sample:]
        normal, padded, alone = ppi_mean(*answers), ppi_rate(*answers), ppi_rate(*answers[:2], [])
        totals += [
            normal.low <= rate <= normal.high,
            padded.low <= rate <= padded.high,
            padded.high - padded.low,
            alone.high - alone.low,
        ]
    return totals / trials


def main():
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 6000
    rng = np.random.default_rng(0)
    cases = list(itertools.product(RATES, MODELS))
    print("| Rows | Normal: worst | Ours: worst | Ours: mean | Width against people alone |")
    for sample in (LEAST_SAMPLE, 50, 100, 200):
        normal, padded, width, alone = np.transpose(
            [simulate(sample, *case, trials, rng) for case in cases]
        )
        ratio = width / alone
        print(
            f"| {sample} | {normal.min():.1%} | {padded.min():.1%} | {padded.mean():.1%} "
            f"| {ratio.min():.2f} to {ratio.max():.2f} |"
        )


if __name__ == "__main__":
    main()
