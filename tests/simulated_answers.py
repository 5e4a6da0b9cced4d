"""Made-up models' answers to a test with four choices, a few of whose keys are wrong."""

import numpy as np
import pandas as pd

WRONG_KEYS = [f"q{number:03}" for number in range(8)]


def simulated(models=24, questions=200, seed=0):
    """Later models are better. A is always right, but the key of the easy first few is B."""
    rng = np.random.default_rng(seed)
    hardness, keys = rng.normal(-1, 1.2, questions), np.full(questions, "A")
    hardness[: len(WRONG_KEYS)], keys[: len(WRONG_KEYS)] = -3, "B"
    shape = models, questions
    knows = np.linspace(-2, 2, models)[:, None] - hardness > rng.logistic(size=shape)
    said = np.where(knows, "A", rng.choice(list("BCD"), shape))
    rows = [
        (f"m{m:02}", f"q{q:03}", str(said[m, q]), int(said[m, q] == keys[q]))
        for m, q in np.ndindex(shape)
    ]
    return pd.DataFrame(rows, columns=["model", "question", "answer", "correct"])
