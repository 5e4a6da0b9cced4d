"""`rate_questions` on simulated models, against NumPy and SciPy and against planted faults."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kendalltau, pearsonr
from simulated_answers import WRONG_KEYS, simulated

from hard_bench import HardBenchError, HardBenchWarning, rate_questions


def wide(answers):
    return answers.pivot(index="model", columns="question", values="correct")


def test_error_rate_and_discrimination_are_the_plain_statistics():
    answers = simulated()
    rated, grid = rate_questions(answers, k=30).set_index("question"), wide(answers)
    assert rated.error_rate.to_dict() == pytest.approx((1 - grid.mean()).to_dict())
    for name, column in grid.items():
        expected = pearsonr(column, grid.mean(axis=1)).statistic if column.std() else 0
        assert rated.discrimination[name] == pytest.approx(expected, abs=1e-6)
    assert rated.hard.sum() == 30


@pytest.mark.parametrize("seed", range(2))
def test_hard_questions_rank_unseen_models_far_better_than_the_hardest_do(seed):
    answers = simulated(models=60, questions=400, seed=seed)
    seen = answers.model.isin(answers.model.unique()[::2])
    rated, unseen = rate_questions(answers[seen], k=30), wide(answers[~seen])
    whole, ours = unseen.mean(axis=1), unseen[rated.question[rated.hard]].mean(axis=1)
    hardest = unseen[rated.nlargest(30, "error_rate").question].mean(axis=1)
    assert (whole - ours).mean() > 0.15
    assert kendalltau(whole, ours).statistic > max(0.65, kendalltau(whole, hardest).statistic)


@pytest.mark.parametrize("columns", [[], ["answer"]])
def test_wrong_keys_are_the_first_suspects(columns):
    rated = rate_questions(simulated().drop(columns=columns), k=30)
    first = rated.nlargest(len(WRONG_KEYS), "suspicion")
    assert len(set(first.question) & set(WRONG_KEYS)) >= len(WRONG_KEYS) - 2 * len(columns)
    assert columns or set(first.best_answer) == {"A"}


def test_agreeing_on_no_answer_or_dissenting_alone_is_no_case_against_a_key():
    answers = simulated()
    answers.loc[answers.question == "q100", ["answer", "correct"]] = "", 0
    answers.loc[len(answers)] = answers.model.iloc[-1], "lone", "B", 0
    rated = rate_questions(answers, k=30).set_index("question")
    assert rated.suspicion["q100"] == 0
    assert 0 < rated.suspicion["lone"] < rated.suspicion[WRONG_KEYS].mean()
    assert np.isnan(rated.discrimination["lone"])


def test_a_task_in_which_no_model_gave_an_answer_has_no_suspects():
    silent = simulated().assign(task="silent", answer=None, correct=0)
    unrecorded = simulated().assign(task="unrecorded", answer=None)
    rated = rate_questions(pd.concat([silent, unrecorded]), k=30)
    assert set(rated.task[rated.suspicion > 0]) == {"unrecorded"}


def test_a_strong_model_that_was_asked_only_hard_questions_does_not_count_as_weak():
    answers = simulated()
    whole = rate_questions(answers, k=60).set_index("question")
    strong = answers.model.isin(answers.model.unique()[-8:])
    partial = answers[~strong | answers.question.isin(whole.nlargest(60, "error_rate").index)]
    rated = rate_questions(partial, k=60).set_index("question")
    assert rated.error_rate.to_dict() == pytest.approx((1 - wide(partial).mean()).to_dict())
    assert set(rated.models) == {16, 24}
    shared = rated.models == 24
    assert (rated.discrimination - whole.discrimination)[shared].abs().mean() < 0.06


def test_the_seed_decides_the_choice_and_the_order_of_rows_does_not():
    answers = simulated()
    first, shuffled, other = (
        rate_questions(each, 30, seed).set_index("question").sort_index()
        for each, seed in ((answers, 0), (answers.sample(frac=1, random_state=0), 0), (answers, 1))
    )
    pd.testing.assert_frame_equal(first, shuffled)
    assert not first.hard.equals(other.hard)


def test_tasks_may_share_names_of_questions_and_each_keeps_a_hard_one():
    easy = simulated().assign(task="easy", correct=True)
    rated = rate_questions(pd.concat([simulated().assign(task="usual"), easy]), k=30)
    assert rated.groupby("task").hard.agg(["size", "sum"]).to_numpy().tolist() == [
        [200, 1],
        [200, 29],
    ]


@pytest.mark.parametrize("models", [1, 2, 3])
def test_few_models_give_what_can_be_known(models):
    with pytest.warns(HardBenchWarning, match=f"only {models} model"):
        rated = rate_questions(simulated(models), k=20)
    assert rated.discrimination.isna().all() == (models < 3)
    assert rated.hard.sum() == 20 and rated.error_rate[rated.hard].min() > 0


@pytest.mark.parametrize("seed", range(12))
def test_any_small_table_with_gaps_is_rated(seed):
    rng = np.random.default_rng(seed)
    models, questions, k = rng.integers(1, 7, 3).tolist()
    rows = [(m, q, rng.choice([0, 0.5, 1])) for m in range(models) for q in range(questions)]
    answers = pd.DataFrame(rows, columns=["model", "question", "correct"])
    answers = answers.sample(frac=0.7, random_state=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", HardBenchWarning)
        rated = rate_questions(answers, k)
    assert rated.question.tolist() == answers.question.unique().tolist()
    assert rated.hard.sum() == min(k, len(rated))
    assert rated.suspicion.between(0, 1).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda good: good.drop(columns="correct"), "no columns named correct"),
        (lambda good: good.assign(correct=good.answer), "Row 0 .* correct"),
        (lambda good: good.assign(correct=100 * good.correct), "has 100"),
        (lambda good: pd.concat([good, good[3:4]]), "Row 4800 .* second answer .* q003"),
        (lambda good: good.assign(model=None), "has no model"),
        (lambda good: good[:0], "no answers"),
        (lambda good: good.to_dict(), "DataFrame"),
    ],
)
def test_a_bad_table_is_refused(change, message):
    with pytest.raises(HardBenchError, match=message):
        rate_questions(change(simulated()))
