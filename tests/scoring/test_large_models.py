"""What lets a large model be scored: recomputed blocks, no whole gradient, and few bits."""

import gc
import weakref

import pytest
import tiny_causal_models as tiny
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import hard_bench
from hard_bench.errors import HardBenchError
from hard_bench.scoring import scorer
from hard_bench.training import precision

pytestmark = [
    pytest.mark.filterwarnings("error::hard_bench.errors.HardBenchWarning"),
    pytest.mark.usefixtures("seeded"),
]


def assert_as_autograd(model, rtol=1e-4):
    rows = tiny.completions()
    expected = tiny.plain_scores((tiny.completion_loss(model, row) for row in rows), model)
    found = hard_bench.score(model, rows)
    assert_close(torch.tensor(found["gradnorm"]).float(), expected[:, 1], rtol=rtol, atol=0)


def with_routed_lora(model):
    stacked = ["experts.gate_up_proj", "experts.down_proj"]
    return tiny.with_lora(model, target_modules=["q_proj"], target_parameters=stacked)


@pytest.mark.parametrize(
    ("family", "adapt"),
    [("gemma2", None), ("gpt2", tiny.with_lora), ("gpt_oss", None), ("mixtral", with_routed_lora)],
)
def test_recomputed_blocks_give_the_very_same_scores(family, adapt, monkeypatch):
    model, rows = tiny.causal_model(family), tiny.completions()
    model = adapt(model) if adapt else model
    kept = hard_bench.score(model, rows)
    monkeypatch.setattr(scorer, "activation_room", lambda *_: 0)
    assert hard_bench.score(model, rows)["gradnorm"].tolist() == kept["gradnorm"].tolist()
    assert_as_autograd(model)


@pytest.mark.parametrize("batch_size", [1, 6])
@pytest.mark.parametrize(("room", "most"), [(0, 1), (10**9, 4)])
def test_with_no_room_one_blocks_activations_live_at_a_time(batch_size, room, most, monkeypatch):
    monkeypatch.setattr(scorer, "activation_room", lambda *_: room)
    model, seen, alive = tiny.causal_model("llama", num_hidden_layers=4), [], []

    def note(_layer, inputs):
        seen.append(weakref.ref(inputs[0].untyped_storage()))
        alive.append(sum(each() is not None for each in seen))

    for block in model.model.layers:
        block.mlp.down_proj.register_forward_pre_hook(note)
    gc.disable()
    try:
        hard_bench.score(model, tiny.completions(), batch_size=batch_size)
    finally:
        gc.enable()
    assert max(alive) == most
    assert all(each() is None for each in seen)


def test_the_checks_hold_one_parameters_gradient_at_a_time():
    model, seen, alive = tiny.causal_model("llama"), [], []

    def note(gradient):
        alive.append(sum(each() is not None for each in seen))
        seen.append(weakref.ref(gradient.untyped_storage()))

    for parameter in model.parameters():
        parameter.register_hook(note)
    hard_bench.score(model, tiny.completions())
    assert len(seen) >= len(list(model.parameters()))
    assert max(alive) <= 1


@pytest.mark.parametrize("family", ["llama", "gpt2", "mixtral"])
def test_bfloat16_weights_are_close_and_multiplied_in_float32_where_that_is_faster(
    family, monkeypatch
):
    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if "mm" in function.__name__ or "attention" in function.__name__:
                assert args[0].dtype != torch.bfloat16, function
            return function(*args, **(kwargs or {}))

    monkeypatch.setattr(precision, "lacks_bfloat16", lambda _: True)
    monkeypatch.setattr(scorer, "activation_room", lambda *_: 0)
    model = tiny.causal_model(family, vocab_size=600).bfloat16()
    twin = tiny.causal_model(family, vocab_size=600)
    twin.load_state_dict(model.state_dict())
    rows = tiny.completions()
    expected = tiny.plain_scores((tiny.completion_loss(twin, row) for row in rows), twin)
    with Products():
        found = hard_bench.score(model, rows, precision="bfloat16", batch_size=6)
    assert_close(torch.tensor(found["gradnorm"]).float(), expected[:, 1], rtol=0.1, atol=0)


def quantised(method, folder):
    """A model whose blocks' weights have 4 or 8 bits."""
    import transformers as hf

    model = tiny.causal_model("llama", hidden_size=64, intermediate_size=64)
    if method.startswith("Int8"):
        library = pytest.importorskip("torchao.quantization")
        library.quantize_(model.model.layers, getattr(library, method)())
        return model
    pytest.importorskip("bitsandbytes")
    model.save_pretrained(folder)
    config = hf.BitsAndBytesConfig(**{method: True})
    return hf.AutoModelForCausalLM.from_pretrained(folder, quantization_config=config)


@pytest.mark.parametrize("method", ["load_in_4bit", "load_in_8bit", "Int8WeightOnlyConfig"])
def test_a_quantised_model_gives_losses_and_its_adapters_norms_but_no_part_of_its_own(
    method, tmp_path
):
    model, rows = quantised(method, tmp_path), tiny.completions()
    with pytest.raises(HardBenchError, match=r"q_proj are quantised.*loss_only"):
        hard_bench.score(model, rows)
    expected = [tiny.completion_loss(model, row).item() for row in rows]
    losses = hard_bench.score(model, rows, loss_only=True)["loss"]
    assert losses == pytest.approx(expected, rel=1e-2)
    assert_as_autograd(tiny.with_lora(model), rtol=0.1 if "8bit" in method else 1e-4)


def test_a_layer_that_rounds_its_input_is_refused_even_with_an_adapter(tmp_path):
    model = tiny.with_lora(quantised("Int8DynamicActivationInt8WeightConfig", tmp_path))
    with pytest.raises(HardBenchError, match=r"No true gradient.*loss_only"):
        hard_bench.score(model, tiny.completions())


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2", "mixtral"])
def test_rows_that_come_alone_get_no_weights_gradient_after_the_first(family):
    model, made = tiny.causal_model(family), []
    rows = [{"input_ids": (ids := tiny.words(size)), "labels": ids} for size in (5, 9, 7)]
    expected = tiny.plain_scores((tiny.completion_loss(model, row) for row in rows), model)
    model.get_input_embeddings().weight.register_hook(made.append)
    found = hard_bench.score(model, rows, batch_size=1)["gradnorm"]
    assert found == pytest.approx(expected[:, 1].tolist(), rel=1e-4)
    assert len(made) == 1
