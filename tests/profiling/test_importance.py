"""Importance, masks and zeroing, against plain autograd and plain sorting."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from lm_eval.api.instance import Instance
from torch import nn

from hard_bench.errors import HardBenchError
from hard_bench.profiling import language_model as recompute
from hard_bench.profiling.diagnostics.sets import Item
from hard_bench.profiling.language_model import (
    Encoded,
    choice_loss,
    load_model,
    model_fingerprint,
    right_probabilities,
)
from hard_bench.profiling.masks import Extreme, overlaps, random_positions, shared_by_most
from hard_bench.profiling.weights import Weights, importance

ITEMS = [
    Item(question="the river sky", choices=("red", "blue"), answer=0),
    Item(question="a lamp", choices=("ten boats", "ten", "the lamp waits", "the lamp"), answer=3),
    Item(question="boats good", choices=("a river", "ten boats", "a lamp"), answer=1),
]
SMALL = {"vocab_size": 30, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture
def lm(planted, seeded):
    lm = load_model(str(planted.model), "", None, 8)
    for parameter in lm.model.parameters():
        parameter.normal_(std=0.4)
    return lm


def plain_loss(lm, item):
    """One pass for each choice, with nothing shared, padded or cut."""
    prompt, sums = lm.tok_encode(item.question), []
    for choice in item.choices:
        ids = torch.tensor(prompt + lm.tok_encode(choice))
        each = lm.model(ids[None]).logits[0].log_softmax(-1)
        sums.append(sum(each[at - 1, ids[at]] for at in range(len(prompt), len(ids))))
    return nn.functional.cross_entropy(torch.stack(sums), torch.tensor(item.answer))


@pytest.mark.parametrize("recomputed", [False, True])
def test_importance_is_the_sum_over_items_of_weight_times_gradient(lm, recomputed, monkeypatch):
    monkeypatch.setattr(recompute, "_MOST_TOKENS_PER_WIDTH", 0 if recomputed else 9)
    passes = []
    lm.model.model.layers[1].mlp.register_forward_pre_hook(lambda *_: passes.append(1))
    weights = Weights.of(lm.model)
    encoded = [Encoded.of(lm, item) for item in ITEMS]
    found = importance(lm.model, weights, encoded, lambda item: choice_loss(lm.model, item))
    assert len(passes) == len(ITEMS) * (1 + recomputed)
    assert all(p.grad is None and not p.requires_grad for p in lm.model.parameters())

    lm.model.requires_grad_(True)
    gradients = [torch.autograd.grad(plain_loss(lm, item), weights.tensors) for item in ITEMS]
    for at, tensor in enumerate(weights.tensors):
        expected = sum((tensor * each[at]).abs() for each in gradients)
        torch.testing.assert_close(found[at], expected, rtol=1e-3, atol=1e-5)


def test_the_loss_and_the_held_out_check_read_an_item_as_the_harness_does(lm):
    for item, probability in zip(ITEMS, right_probabilities(lm, ITEMS), strict=True):
        pairs = [(f"{item.question}\nAnswer:", f" {choice}") for choice in item.choices]
        answers = lm.loglikelihood([Instance("loglikelihood", {}, pair, 0) for pair in pairs])
        expected = torch.tensor([each[0] for each in answers]).softmax(0)[item.answer].item()
        assert probability == pytest.approx(expected, rel=1e-4)
        loss = choice_loss(lm.model, Encoded.of(lm, item)).item()
        assert np.exp(-loss) == pytest.approx(expected, rel=1e-4)


def test_a_saved_buffer_and_an_adapters_scale_are_part_of_the_fingerprint(lm):
    import peft

    plain = model_fingerprint(lm)
    lm.model.register_buffer("router_bias", torch.zeros(2))
    assert model_fingerprint(lm) != plain
    adapted = peft.get_peft_model(lm.model, peft.LoraConfig(target_modules=["down_proj"]))
    before = model_fingerprint(lm)
    adapted.get_base_model().model.layers[0].mlp.down_proj.scale_layer(2)
    assert model_fingerprint(lm) != before


def test_gradients_that_are_not_finite_are_refused(lm):
    def loss(item):
        return choice_loss(lm.model, Encoded.of(lm, item)) * torch.inf

    with pytest.raises(HardBenchError, match="--precision float32"):
        importance(lm.model, Weights.of(lm.model), ITEMS, loss)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(st.data(), st.booleans())
def test_a_ranking_is_the_start_of_a_stable_sort(data, most):
    value = st.sampled_from([0.0, 1e-42, 1.0]) | st.floats(0, 2.0**100, width=32).map(abs)
    parts = data.draw(st.lists(st.lists(value, min_size=1, max_size=9), min_size=1, max_size=4))
    values = np.concatenate(parts).astype(np.float32)
    count = data.draw(st.integers(1, len(values)))
    expected = np.argsort(-values if most else values, kind="stable")[:count]
    found = Extreme.of([torch.tensor(part) for part in parts], count, most)
    assert found.ranking().tolist() == list(expected)


def test_random_positions_are_distinct_and_even():
    rng = np.random.default_rng(0)
    masks = np.array([random_positions(20, 5, rng) for _ in range(2000)])
    assert all(len(set(mask)) == 5 for mask in masks)
    assert np.bincount(masks.ravel()) == pytest.approx([500] * 20, rel=0.15)


def test_overlap_and_what_most_masks_share():
    masks = [np.array(each).copy for each in ([0, 1, 2, 3], [3, 2, 8, 9], [3, 9, 5, 6])]
    assert overlaps(masks, 10) == ((1, 0.5, 0.25), (0.5, 1, 0.5), (0.25, 0.5, 1))
    assert shared_by_most(masks, 10).tolist() == [2, 3, 9]
    assert shared_by_most(masks[:2], 10).tolist() == [2, 3]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_zeroing_hits_its_positions_and_gives_every_bit_back(dtype, seeded):
    # The last is not contiguous, as after a checkpoint is converted.
    tensors = [torch.randn(3, 4), torch.randn(2, 2, 2), torch.randn(5, 3).T]
    tensors[0][0, :2] = torch.tensor([-0.0, torch.nan])
    weights = Weights("abc", [nn.Parameter(each.to(dtype)) for each in tensors])

    def bits():
        return torch.cat([each.detach().flatten() for each in weights.tensors]).view(torch.uint8)

    before, positions = bits(), np.array([34, 0, 1, 11, 12, 20, 21])
    expected = before.clone().view(dtype)
    expected[positions] = 0
    with pytest.raises(KeyboardInterrupt), weights.zeroed(positions):
        assert bits().equal(expected.view(torch.uint8))
        raise KeyboardInterrupt
    assert bits().equal(before)
    assert positions.tolist() == [34, 0, 1, 11, 12, 20, 21]


@pytest.mark.parametrize(
    ("kind", "options", "per_layer"),
    [
        ("llama", {"intermediate_size": 24}, 3 * 16 * 24),
        ("gpt2", {"n_inner": 24}, 2 * 16 * 24),
        ("gpt_neox", {"intermediate_size": 24}, 2 * 16 * 24),
        ("opt", {"ffn_dim": 24, "word_embed_proj_dim": 16}, 2 * 16 * 24),
        ("bloom", {}, 2 * 16 * 64),
        ("mpt", {}, 2 * 16 * 64),
        ("phi3", {"intermediate_size": 24, "pad_token_id": 0}, 3 * 16 * 24),
        (
            "mixtral",
            {"intermediate_size": 24, "num_local_experts": 4, "num_key_value_heads": 2},
            4 * 3 * 16 * 24,
        ),
    ],
)
def test_each_architectures_mlps_are_found_and_weighed(kind, options, per_layer, seeded):
    config = transformers.AutoConfig.for_model(kind, **SMALL, **options)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    with pytest.raises(HardBenchError, match="offloaded"):
        Weights.of(model)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    weights, item = Weights.of(model), Encoded((1, 2, 3, 4), ((5, 6), (7, 8, 9)), 1)
    assert len(weights) == 2 * per_layer

    found = importance(model, weights, [item], lambda item: choice_loss(model, item))
    sums = [
        model(torch.tensor([item.prompt + choice]))
        .logits[0, 3:-1]
        .log_softmax(-1)[range(len(choice)), choice]
        .sum()
        for choice in item.choices
    ]
    gradients = torch.autograd.grad(-torch.stack(sums).log_softmax(0)[1], weights.tensors)
    for ours, tensor, gradient in zip(found, weights.tensors, gradients, strict=True):
        torch.testing.assert_close(ours, (tensor * gradient).abs(), rtol=1e-2, atol=1e-9)


def test_a_model_without_an_mlp_names_the_weights_to_choose_from():
    model = nn.ModuleDict({"layers": nn.ModuleList([nn.Linear(2, 3), nn.Linear(3, 4)])})
    with pytest.raises(HardBenchError, match=r"--weights.*They are: layers\.N\.weight\.$"):
        Weights.of(model)
    assert len(Weights.of(model, r"\.1\.")) == 12
