"""`hard_bench.score` on a causal language model."""

import numpy as np
import pytest
import tiny_causal_models as tiny
import torch
from datasets import Dataset

import hard_bench
from hard_bench.api import completions
from hard_bench.errors import HardBenchError

pytestmark = [
    pytest.mark.filterwarnings("error::hard_bench.errors.HardBenchWarning"),
    pytest.mark.usefixtures("seeded"),
]
GOOD = {"input_ids": [4, 5, 6], "labels": [-100, 5, 6]}


def assert_plain(found, model, rows):
    expected = tiny.plain_scores((tiny.completion_loss(model, row) for row in rows), model)
    np.testing.assert_allclose(np.stack([found["loss"], found["gradnorm"]], 1), expected, rtol=1e-4)


def test_a_dataset_scores_as_each_row_does_alone(monkeypatch):
    monkeypatch.setattr(completions, "_MOST_WAITING_ROWS", 4)
    model, rows = tiny.causal_model("llama"), tiny.completions()
    found = hard_bench.score(model, Dataset.from_list([{**row, "text": "a"} for row in rows]))
    assert_plain(found, model, rows)
    assert found["tokens"].tolist() == [4, 1, 5, 2, 4, 2]
    assert hard_bench.select(found["loss"], None, 1) == [found["loss"].argmax()]


def test_padding_on_either_side_changes_nothing():
    model, rows = tiny.causal_model("gpt2").train(), tiny.completions()
    padded = (
        {
            "input_ids": torch.tensor([[1] * left + row["input_ids"] + [1, 1]]),
            "labels": torch.tensor([[1] * left + row["labels"] + [1, 1]]),
            "attention_mask": torch.tensor([[0] * left + [1] * len(row["labels"]) + [0, 0]]),
        }
        for left, row in enumerate(rows)
    )
    found = hard_bench.score(model, padded, batch_size=3)
    assert model.training
    assert_plain(found, model.eval(), rows)


def test_an_adapters_norm_covers_its_own_weights():
    model, rows = tiny.with_lora(tiny.causal_model("qwen2")), tiny.completions()
    assert_plain(hard_bench.score(model, rows), model, rows)


def test_a_tied_table_can_be_excluded():
    model, rows = tiny.causal_model("llama"), tiny.completions()
    found = hard_bench.score(model, rows, exclude=["lm_head"])
    model.lm_head.requires_grad_(False)
    assert_plain(found, model, rows)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"input_ids": [4, 5]}, "Row 1 has no list of whole numbers in 'labels'"),
        ({"text": "a b", "labels": [4, 5]}, "Row 1 has no list of whole numbers in 'input_ids'"),
        ({**GOOD, "labels": [5, 6]}, "Row 1 has 3 tokens.*another length"),
        ({**GOOD, "labels": [4, -100, -100]}, "Row 1 has no token to score.*cut off"),
        ({**GOOD, "labels": [-1, 5, 6]}, "Row 1 has the id -1.*-100"),
        ({**GOOD, "input_ids": [4, 150, 6]}, "Row 1 has the id 150.*own tokenizer"),
        ({**GOOD, "attention_mask": [1, 0, 1]}, "Row 1 has padding between"),
        ({**GOOD, "position_ids": [0, 1, 0]}, "'position_ids'.*Remove"),
        ({"input_ids": [4] * 40, "labels": [4] * 40}, "with row 1 .* 40 tokens"),
        ({**GOOD, "labels": [5, 6, 7]}, "Row 1.*shifted"),
    ],
)
def test_a_faulty_row_is_named(row, message):
    with pytest.raises(HardBenchError, match=message):
        hard_bench.score(tiny.causal_model("gpt2"), [GOOD, row])


@pytest.mark.parametrize("row", [tuple(GOOD.values()), (GOOD, [4, 5, 6]), "a b", torch.arange(4)])
def test_rows_that_are_no_dicts_are_told_what_a_causal_model_takes(row):
    with pytest.raises(HardBenchError, match=r"Row 0 .* a dict of `input_ids` and `labels`"):
        hard_bench.score(tiny.causal_model("gpt2"), [row, row])
