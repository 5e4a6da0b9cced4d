"""Causal language models score as Transformers and plain autograd say, with no fallback."""

import peft
import pytest
import tiny_causal_models as tiny
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import hard_bench
from hard_bench.causal_lm import vocabulary
from hard_bench.causal_lm.answer_logits import FAST_FAMILIES, AnswerLogits
from hard_bench.causal_lm.token_rows import TokenRow, collate
from hard_bench.errors import HardBenchWarning
from hard_bench.scoring import LossScorer, Scorer, ledger, linear, survey

pytestmark = [
    pytest.mark.filterwarnings("error::hard_bench.errors.HardBenchWarning"),
    # Transformers' newer names for it are missing from the older versions that we support.
    pytest.mark.filterwarnings("ignore:.*gradient_checkpointing.*deprecated"),
    pytest.mark.usefixtures("seeded"),
]
ANSWERS = torch.tensor([2, 0, 1, 1, 0])


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """Three chunks of the vocabulary, of which about one is kept and the others are made again."""
    monkeypatch.setattr(vocabulary, "CPU_CHUNK", 1)
    monkeypatch.setattr(vocabulary, "MOST_KEPT", 2500)
    monkeypatch.setattr(ledger, "_TOKENS_AT_ONCE", 4)


def completion_batch(rows):
    return collate([TokenRow.completion(**row) for row in rows])


def choice_batch(rows, choices=None):
    return collate([TokenRow.multiple_choice(row) for row in rows], choices)


def assert_scores(model, batch, labels, losses):
    found = Scorer(AnswerLogits(model))(batch, labels)
    expected = tiny.plain_scores(losses, model)
    assert_close(torch.stack([found.loss, found.gradnorm], 1), expected, rtol=1e-4, atol=0)
    return found


def assert_exact_on_completions(model):
    rows = tiny.completions()
    losses = (tiny.completion_loss(model, row) for row in rows)
    assert_scores(model, completion_batch(rows), torch.zeros(len(rows), dtype=torch.long), losses)


def assert_exact_on_choices(model):
    rows = tiny.questions()
    expected = [tiny.log_likelihoods(model, row) for row in rows]
    losses = map(functional.cross_entropy, expected, ANSWERS)
    found = assert_scores(model, choice_batch(rows, 5), ANSWERS, losses)
    for logits, values in zip(found.logits, expected, strict=True):
        assert_close(logits[: len(values)], values.detach(), rtol=1e-5, atol=0)
        assert logits.softmax(0)[len(values) :].tolist() == [0] * (5 - len(values))


@pytest.mark.parametrize("family", [*FAST_FAMILIES, "bloom", "granite"])
def test_multiple_choice_is_exact(family):
    assert_exact_on_choices(tiny.causal_model(family))


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen2", "gemma2", "opt"])
def test_completions_are_exact(family):
    assert_exact_on_completions(tiny.causal_model(family))


@pytest.mark.parametrize("family", ["llama", "phi"])
def test_a_head_of_its_own_is_exact(family):
    assert_exact_on_choices(tiny.causal_model(family, "eager", tie_word_embeddings=False))


@pytest.mark.parametrize("window", [3, 9])
def test_a_sliding_window_holds_whether_or_not_a_choice_outgrows_it(window):
    assert_exact_on_choices(tiny.causal_model("gemma3_text", sliding_window=window))


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3", "gemma"])
def test_lora_is_exact_with_gradient_checkpointing_on(family):
    model = tiny.causal_model(family)
    model.gradient_checkpointing_enable()
    assert_exact_on_choices(tiny.with_lora(model))


def test_a_model_in_training_with_gradient_checkpointing_is_exact_and_stays_so():
    model = tiny.causal_model("llama").train()
    model.gradient_checkpointing_enable()
    assert_exact_on_completions(model)
    assert model.training
    assert model.is_gradient_checkpointing


@pytest.mark.usefixtures("either_library")
@pytest.mark.parametrize("adapt", [lambda model: model, tiny.with_lora], ids=["whole", "lora"])
def test_the_kernels_for_large_models_are_exact(adapt):
    assert_exact_on_completions(adapt(tiny.causal_model("gpt2")))


@pytest.mark.parametrize(
    ("settings", "is_fused"),
    [
        ({"use_rslora": True, "lora_dropout": 0.5}, True),
        ({"lora_bias": True, "target_modules": ["q_proj"]}, False),
        ({"bias": "all", "target_modules": ["q_proj"]}, False),
    ],
)
def test_only_a_plain_adapter_is_fused_and_all_are_exact(settings, is_fused):
    model = tiny.with_lora(tiny.causal_model("qwen2"), **settings)
    layer = model.get_submodule("base_model.model.model.layers.0.self_attn.q_proj")
    with survey.fused(model):
        assert ("forward" in vars(layer)) == is_fused
    assert_exact_on_completions(model)
    assert "forward" not in vars(layer)


@pytest.mark.parametrize("frozen", ["lora_A", "lora_B", "layers.0"])
def test_an_adapter_that_is_partly_frozen_is_exact(frozen):
    model = tiny.with_lora(tiny.causal_model("llama"))
    for name, parameter in model.named_parameters():
        parameter.requires_grad &= frozen not in name
    assert_exact_on_completions(model)


def test_an_adapter_on_the_head_is_exact():
    model = tiny.causal_model("llama", tie_word_embeddings=False)
    assert_exact_on_completions(tiny.with_lora(model, target_modules=["q_proj", "lm_head"]))


def test_prompt_tuning_does_not_shift_the_answers():
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    assert_exact_on_choices(peft.get_peft_model(tiny.causal_model("llama"), config).eval())


def test_an_answer_that_is_all_but_certain_keeps_its_digits():
    model = tiny.causal_model("phi", tie_word_embeddings=False)
    model.lm_head.bias.data[7] = 20
    rows = [{"input_ids": [*tiny.words(n), 7], "labels": [-100] * n + [7]} for n in (2, 3, 4)]
    found = Scorer(AnswerLogits(model))(completion_batch(rows), torch.zeros(3, dtype=torch.long))
    model.double()
    losses = (-tiny.log_likelihoods(model, [(row["input_ids"][:-1], [7])])[0] for row in rows)
    expected = tiny.plain_scores(losses, model)
    assert expected[:, 0].max() < 1e-5
    assert_close(torch.stack([found.loss, found.gradnorm], 1), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("adapt", [lambda model: model, tiny.with_lora], ids=["whole", "lora"])
def test_bfloat16_is_close(adapt):
    model = AnswerLogits(adapt(tiny.causal_model("llama")))
    batch = completion_batch(tiny.completions())
    labels = torch.zeros(6, dtype=torch.long)
    rough, exact = (Scorer(model, precision=x)(batch, labels) for x in ("bfloat16", "float32"))
    assert_close(rough.gradnorm, exact.gradnorm, rtol=0.15, atol=0)


@pytest.mark.parametrize("family", ["gemma2", "phi"])
def test_training_gets_the_gradient_of_the_plain_losses(family):
    model, rows, questions = tiny.causal_model(family), tiny.completions(), tiny.questions()
    model.gradient_checkpointing_enable()
    answers = AnswerLogits(model).train()
    found = -answers(**completion_batch(rows))[:, 0].sum()
    found += functional.cross_entropy(answers(**choice_batch(questions)), ANSWERS, reduction="sum")
    plain = sum(tiny.completion_loss(model, row) for row in rows)
    for choices, answer in zip(questions, ANSWERS, strict=True):
        plain += functional.cross_entropy(tiny.log_likelihoods(model, choices), answer)
    assert_close(tiny.gradient(found, model), tiny.gradient(plain, model), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_the_way_for_a_gpu_is_exact_and_never_waits_for_it(family, monkeypatch):
    class NoReading(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            assert function.overloadpacket.__name__ not in ("_local_scalar_dense", "nonzero")
            return function(*args, **(kwargs or {}))

    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr(vocabulary, "GPU_CHUNK", 1)
    model = tiny.causal_model(family)
    assert_exact_on_completions(model)
    scorer, batch = Scorer(AnswerLogits(model)), completion_batch(tiny.completions())
    expected = scorer(batch, labels := torch.zeros(6, dtype=torch.long))
    with NoReading():
        found = scorer(batch, labels)
    assert_close(found.gradnorm, expected.gradnorm)


def test_a_head_that_is_computed_from_its_parameter_is_exact():
    class Model(torch.nn.Linear):
        def forward(self, states, targets):
            return vocabulary.token_log_probs(states, self.weight.tanh(), self.bias, targets, None)

    model, labels = Model(4, tiny.WORDS), torch.tensor([0, 1, 0])
    states, targets = torch.randn(3, 2, 4), torch.randint(tiny.WORDS, (3, 2))
    logits = (functional.linear(x, model.weight.tanh(), model.bias) for x in states)
    sums = (x.log_softmax(1)[[0, 1], ids] for x, ids in zip(logits, targets, strict=True))
    expected = tiny.plain_scores(map(functional.cross_entropy, sums, labels), model)
    found = Scorer(model)({"states": states, "targets": targets}, labels)
    assert_close(found.gradnorm, expected[:, 1], rtol=1e-4, atol=0)


def long_rows(answer):
    ids = (tiny.words(size) for size in (30, 20, 19, 18))
    return [{"input_ids": x, "labels": [-100] * (len(x) - answer) + x[-answer:]} for x in ids]


@pytest.mark.parametrize("answer", [1, 6])
@pytest.mark.parametrize("family", ["llama", "gpt2", "mixtral"])
def test_a_known_family_is_checked_on_short_rows_and_each_batch_runs_once(family, answer):
    model, rows, shapes = tiny.causal_model(family), long_rows(answer), []
    expected = tiny.plain_scores((tiny.completion_loss(model, row) for row in rows), model)
    model.get_input_embeddings().register_forward_pre_hook(lambda _, x: shapes.append(x[0].shape))
    scorer, labels = Scorer(AnswerLogits(model)), torch.zeros(3, dtype=torch.long)
    found = [scorer(completion_batch(x), labels[: len(x)]).gradnorm for x in (rows[:1], rows[1:])]
    assert_close(torch.cat(found), expected[:, 1], rtol=1e-4, atol=0)
    assert [shape for shape in shapes if shape[1] > 8] == [(1, 29), (3, 19)]


def test_short_rows_show_a_rule_that_is_wrong(monkeypatch):
    right = linear.Outer.squares
    monkeypatch.setattr(linear.Outer, "squares", lambda term: 1.02 * right(term))
    with pytest.warns(HardBenchWarning, match="plain autograd"):
        assert_exact_on_long_rows(tiny.causal_model("llama"))


def test_another_family_is_checked_on_its_real_rows_which_may_interact_when_long():
    model = tiny.causal_model("opt")
    model.get_input_embeddings().register_forward_hook(
        lambda _layer, _ids, y: y + (y.shape[1] > 10) * (y.detach().mean(0) - y.detach())
    )
    with pytest.warns(HardBenchWarning, match="interact"):
        assert_exact_on_long_rows(model)


def assert_exact_on_long_rows(model):
    rows = long_rows(6)
    losses = (tiny.completion_loss(model, row) for row in rows)
    assert_scores(model, completion_batch(rows), torch.zeros(4, dtype=torch.long), losses)


def test_a_question_goes_through_the_model_once():
    model, shapes = tiny.causal_model("llama"), []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, x: shapes.append(x[0].shape))
    AnswerLogits(model)(**choice_batch([[([4, 5, 6], [7, 8]), ([4, 5, 6], [9, 8, 7])]]))
    assert shapes == [(1, 3 + 1 + 2)]


def test_no_tensor_holds_every_answer_tokens_logits():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            self.size = max(self.size, result.numel() if torch.is_tensor(result) else 0)
            return result

    model = tiny.causal_model("llama", vocab_size=1000)
    batch = completion_batch([{"input_ids": (x := tiny.words(30)), "labels": x} for _ in range(3)])
    scorer, labels = Scorer(AnswerLogits(model)), torch.zeros(3, dtype=torch.long)
    scorer(batch, labels)
    with Largest() as largest:
        scorer(batch, labels)
    assert largest.size <= model.lm_head.weight.numel()


@pytest.mark.parametrize("choices", [[], [([4], [])], [([], [4]), ([5], [4])]])
def test_a_question_with_nothing_to_score_is_refused(choices):
    with pytest.raises(ValueError, match="no choice, or an empty"):
        TokenRow.multiple_choice(choices)


@pytest.mark.usefixtures("either_library")
@pytest.mark.parametrize("family", ["llama", "opt"])
def test_losses_alone_need_no_trainable_weight_and_keep_no_graph(family):
    model, rows, graphs = tiny.causal_model(family), tiny.completions(), []
    expected = [tiny.completion_loss(model, row).item() for row in rows]
    model.base_model.register_forward_hook(lambda *_: graphs.append(torch.is_grad_enabled()))
    found = LossScorer(AnswerLogits(model))(completion_batch(rows), torch.zeros(6, dtype=int))
    assert found.loss.tolist() == pytest.approx(expected, rel=1e-5)
    assert found.gradnorm is None
    assert not any(graphs)
    scores = hard_bench.score(model.requires_grad_(False), rows, loss_only=True)
    assert list(scores) == ["loss", "tokens"]
    assert scores["loss"] == pytest.approx(expected, rel=1e-5)


def chats():
    """Rows of several sequences: each rewrites the answer of the one before, or shares nothing."""

    def turn(prompt, answer):
        return [*prompt, *answer], [-100] * len(prompt) + answer

    start, second, third = tiny.words(4), [20, 21, 22], [30, 31]
    return [
        [turn(start, [7, 8, 9]), turn(start + second, [10]), turn(start + second + third, [7, 8])],
        [turn(start, [7, 8])],
        [turn(second, [7]), turn(third, tiny.words(6))],
        [turn(start, [7, 8, 9]), turn(start, [7, 8])],
    ]


def assert_exact_on_chats(model):
    def pooled(row):
        counts = [sum(label != -100 for label in labels) for _, labels in row]
        losses = [tiny.completion_loss(model, {"input_ids": x, "labels": y}) for x, y in row]
        return sum(n * loss for n, loss in zip(counts, losses, strict=True)) / sum(counts)

    rows = chats()
    batch = collate([TokenRow.completions(row) for row in rows])
    assert_scores(model, batch, torch.zeros(len(rows), dtype=torch.long), map(pooled, rows))


@pytest.mark.parametrize("family", ["llama", "opt"])
def test_a_row_of_several_sequences_pools_their_answers(family):
    assert_exact_on_chats(tiny.causal_model(family))
    # The last token of a prompt is read again, since it predicts the answer's first.
    assert [TokenRow.completions(row).length for row in chats()] == [6 + 3 + 3, 5, 3 + 7, 6 + 2]


LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [2.0, 4, 8, 16]}
LONGROPE |= {"original_max_position_embeddings": 7, "factor": 4.0}


@pytest.mark.parametrize(
    ("family", "rope", "settings"),
    [
        ("phi3", LONGROPE, {"original_max_position_embeddings": 7, "max_position_embeddings": 28}),
        ("llama", {"rope_type": "dynamic", "factor": 8.0}, {"max_position_embeddings": 6}),
    ],
)
def test_rotations_that_depend_on_length_are_each_sequences_own(family, rope, settings):
    model = tiny.causal_model(family, rope_parameters={**rope, "rope_theta": 10.0}, **settings)
    rotary = model.model.rotary_emb

    def as_newly_loaded(_module, _args, options):
        if "labels" in options:
            rotary.forward(torch.ones(1), torch.zeros(1, 1, dtype=torch.long))

    model.register_forward_pre_hook(as_newly_loaded, with_kwargs=True)
    assert_exact_on_completions(model)
    assert_exact_on_chats(model)
