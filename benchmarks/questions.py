"""How well `rate_questions` finds hard questions and wrong keys, and how fast.

python benchmarks/questions.py [subsets] [suspects] [speed] [picture]

All but `speed` need $HARD_BENCH_DATA/answers/NAME/answers.parquet, with the columns model,
question, correct and perhaps answer and task. `suspects` also needs questions.parquet beside it,
whose people_found is "ok" where people found no fault. The guide to harness logs has the sources.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import print_table
from scipy.stats import kendalltau

import hard_bench

# The rule was chosen on the first two, and then run on the others.
SETS = ("gsm8k", "arc_challenge", "med_qa", "sst2")
K, TRIALS, SUSPECTS = 100, 20, 50
MEASURED = """
import atexit, sys, time
start = time.perf_counter()
from measuring import resident_bytes
atexit.register(lambda: print(time.perf_counter() - start, time.process_time(), resident_bytes()))
"""
CALL = "import hard_bench, pandas; hard_bench.rate_questions(pandas.read_parquet(sys.argv[2]))"
COMMAND = "from hard_bench.cli import main; main()"


def read(name, file="answers"):
    return pd.read_parquet(Path(os.environ["HARD_BENCH_DATA"], "answers", name, f"{file}.parquet"))


def choices(answers, seen, seed, rng):
    """By rule, the questions that it takes from the answers of the seen models."""
    rated, few = (
        hard_bench.rate_questions(answers[answers.model.isin(models)], K, seed)
        for models in (seen, seen[:3])
    )
    return {
        "Ours": rated.question[rated.hard],
        "Ours, from 3 models": few.question[few.hard],
        "The hardest": rated.nlargest(K, "error_rate").question,
        "Random": rng.choice(rated.question, K, replace=False),
    }


def trials(name):
    answers = read(name)
    grid = answers.pivot(index="model", columns="question", values="correct")
    whole = grid.mean(axis=1)
    weaker, better = np.split(whole.sort_values().index.to_numpy(), [int(0.7 * len(whole))])
    for seed in range(TRIALS):
        rng = np.random.default_rng(seed)
        splits = {
            "peers": np.array_split(rng.permutation(whole.index), 2),
            "better": (rng.choice(weaker, int(0.8 * len(weaker)), replace=False), better),
        }
        for kind, (seen, unseen) in splits.items():
            for rule, questions in choices(answers, seen, seed, rng).items():
                part = grid.loc[unseen, questions].mean(axis=1)
                tau = np.nan_to_num(kendalltau(whole[unseen], part).statistic)
                yield name, rule, kind, tau, 100 * (whole[unseen] - part).mean()


def subsets():
    found = [trial for name in SETS for trial in trials(name)]
    found = pd.DataFrame(found, columns=["set", "rule", "kind", "tau", "gap"])
    rows = []
    for (rule, name), own in pd.concat([found, found.assign(set="mean")]).groupby(["rule", "set"]):
        means = own.groupby("kind", sort=False)[["tau", "gap"]].mean()
        figures = [f"{tau:.3f} | {gap:.1f}" for tau, gap in means.to_numpy()]
        rows.append([rule, name, *figures])
    print_table(["Questions", "Set", "Peers: τ", "Gap", "Better: τ", "Gap"], rows)


def suspects():
    rows = []
    for name in ("gsm8k", "mmlu"):
        answers = read(name)
        is_faulty = read(name, "questions").set_index("question").people_found != "ok"
        rated, unanswered = (
            hard_bench.rate_questions(each).set_index("question")
            for each in (answers, answers.drop(columns="answer"))
        )
        shares = [
            _faulty_among_first(scores, is_faulty)
            for scores in (rated.suspicion, unanswered.suspicion, rated.error_rate)
        ]
        shares += [is_faulty[rated.index[rated.hard]].mean(), is_faulty.mean()]
        rows.append([name, *(f"{share:.0%}" for share in shares)])
    print_table(["Set", "Suspicion", "Without answers", "Error rate", "Hard", "All"], rows)


def _faulty_among_first(scores, is_faulty):
    """Questions that tie for the last places share them, so their order cannot flatter."""
    first, last = (scores.rank(method=way, ascending=False) for way in ("min", "max"))
    weights = ((SUSPECTS - first + 1) / (last - first + 1)).clip(0, 1)
    return (weights * is_faulty).sum() / SUSPECTS


def speed(models=200, questions=14_000):
    rng = np.random.default_rng(0)
    model, question = np.divmod(np.arange(models * questions), questions)
    skill = rng.normal(size=models)[model] + rng.normal(size=questions)[question]
    correct = skill > rng.logistic(size=len(skill))
    answers = pd.DataFrame(
        {
            "model": "maker/model-" + pd.Series(model).astype(str),
            "task": "subject_" + pd.Series(question % 57).astype(str),
            "question": "question-" + pd.Series(question).astype(str),
            "answer": np.where(correct, "A", rng.choice(list("BCD"), len(skill))),
            "correct": correct.astype(int),
        }
    )
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        answers.to_parquet(Path(folder, "answers.parquet"))
        answers.to_csv(Path(folder, "answers.csv"), index=False)
        paths = [str(Path(__file__).absolute().parent), *sys.path]
        for name, code, file in (
            ("rate_questions", CALL, "answers.parquet"),
            ("The command, from Parquet", COMMAND, "answers.parquet"),
            ("The command, from CSV", COMMAND, "answers.csv"),
        ):
            output = subprocess.check_output(
                [sys.executable, "-c", MEASURED + code, "questions", file],
                cwd=folder,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(paths)},
            )
            seconds, busy, peak = map(float, output.split()[-3:])
            rows.append([name, f"{seconds:.0f}", f"{busy:.0f}", f"{peak / 1e9:.2f}"])
    print_table([f"{models} models, {questions:,} questions", "Seconds", "Of CPU", "GB"], rows)


def picture():
    from hard_bench.harness.answer_tables import tidy_answers
    from hard_bench.questions.held_out import check_choice
    from hard_bench.questions.rating import Ratings
    from hard_bench.results.plots import draw, series_of

    plot = check_choice(Ratings(tidy_answers(read("gsm8k"), "gsm8k", str)).grid, K, 0).plot
    svg = draw(plot, series_of([plot]))["svg"]
    # Black labels on no background would vanish in a dark theme.
    svg = svg.replace(b"<svg ", b'<svg style="background: white" ', 1)
    (Path(__file__).parents[1] / "docs" / "questions.svg").write_bytes(svg)


if __name__ == "__main__":
    warnings.simplefilter("ignore", hard_bench.HardBenchWarning)
    parts = {part.__name__: part for part in (subsets, suspects, speed, picture)}
    for name in sys.argv[1:] or ["subsets", "suspects", "speed"]:
        parts[name]()
