import numpy as np
import pandas as pd
import pytest
import torch
from datasets import ClassLabel, Dataset

import hard_bench
from hard_bench import HardBenchError, HardBenchWarning

SCORES, LABELS = [0.1, 0.9, 0.5, 0.5, 0.2, 0.7], [1, 1, 0, 0, 0, 1]


@pytest.mark.parametrize(
    "column",
    [
        list,
        np.array,
        torch.tensor,
        lambda values: list(torch.tensor(values)),
        lambda values: pd.Series(values, index=range(9, 3, -1)),
        lambda values: Dataset.from_dict({"a": values})["a"],
    ],
)
def test_any_kind_of_column_gives_the_same_positions(column):
    assert hard_bench.select(column(SCORES), column(LABELS), 2) == [2, 1, 3, 5]


def test_named_labels_give_what_pandas_gives():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"s": rng.integers(0, 9, 300), "y": rng.choice(["NA", "b", "nan"], 300)})
    expected = table.sort_values("s", ascending=False, kind="stable").groupby("y").head(7).index
    assert sorted(hard_bench.select(table["s"], table["y"], 7)) == sorted(expected)


@pytest.mark.parametrize("missing", [-1, "-1", None, np.nan, "", pd.NA])
def test_an_unlabelled_row_is_counted_and_never_chosen(missing):
    with pytest.warns(HardBenchWarning, match="2 unlabelled rows"):
        assert hard_bench.select([9, np.nan, 1, 2], [missing, missing, "a", "b"], 1) == [2, 3]


@pytest.mark.parametrize(
    "labels",
    [
        [-1, 0, 1],
        [-1, 1, 1],
        ["-1", "0", "1"],
        ["-1.0", "+1.0", "+1.0"],
        torch.tensor([[-1.0], [0.0], [1.0]]).unbind(),
        Dataset.from_dict({"a": [-1, 0, 1]})["a"],
    ],
)
def test_minus_one_among_numbers_is_a_class_or_unlabelled_as_the_user_says(labels):
    with pytest.raises(HardBenchError, match=r"keep_minus_one=True.*keep_minus_one=False"):
        hard_bench.select([3, 2, 1], labels, 1)
    assert 0 in hard_bench.select([3, 2, 1], labels, 1, keep_minus_one=True)
    with pytest.warns(HardBenchWarning, match="1 unlabelled row"):
        assert 0 not in hard_bench.select([3, 2, 1], labels, 1, keep_minus_one=False)


def test_minus_one_in_a_class_label_is_unlabelled():
    rows = Dataset.from_dict({"a": [-1, 0, 1]}).cast_column("a", ClassLabel(names=["no", "yes"]))
    with pytest.warns(HardBenchWarning, match="1 unlabelled row"):
        assert hard_bench.select([3, 2, 1], rows["a"], 1) == [1, 2]


@pytest.mark.parametrize(
    ("scores", "labels", "k", "message"),
    [
        ([1, np.nan], [0, 1], 1, "row 1 is NaN"),
        ([1, 2], [0], 1, "2 scores and 1 labels"),
        ({"loss": [1]}, [0], 1, "one column"),
        (np.ones((2, 2)), [0, 1], 1, "one value per row"),
        (["hard"], [0], 1, "one number per row"),
        ([1, 2], [0, "a"], 1, "all ids or all names"),
        ([1, 2], list(np.eye(2)), 1, "one per row"),
        ([1], [0], 0.5, "whole number"),
        ([], [], 1, "No row has a label"),
    ],
)
def test_bad_input_is_named(scores, labels, k, message):
    with pytest.raises(HardBenchError, match=message):
        hard_bench.select(scores, labels, k)


def test_without_labels_all_rows_are_ranked_together():
    assert hard_bench.select([0.1, 0.7, 0.9, 0.7], None, 3) == [2, 1, 3]
    with pytest.warns(HardBenchWarning, match="only 2 rows"):
        assert hard_bench.select([0.1, 0.7], None, 3) == [1, 0]
    with pytest.raises(HardBenchError, match="row 1 is NaN"):
        hard_bench.select([0.1, float("nan")], None, 1)
