"""The forms in which a large predictor is held: bfloat16, quantised, and as adapters."""

import re
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import peft
import pytest
import torch
import transformers
from datasets import Dataset
from language_tasks import chats, language_model, write_rows
from safetensors.torch import load_file
from tiny_models import text_model

from hard_bench.catalog import TASKS
from hard_bench.models import weights
from hard_bench.models.adapters import add_lora
from hard_bench.models.loading import load_classifier
from hard_bench.models.weights import WeightOptions
from hard_bench.records.recipe import Recipe
from hard_bench.records.scores import Scores
from hard_bench.sources import open_source
from hard_bench.splits.tasks import find_task
from hard_bench.training import loop, memory
from hard_bench.training.loop import Job, fit

LORA = ("--lora", "--epochs", 1, "--learning-rate", 0.01)
TEXTS = Dataset.from_dict({"sentence": ["a good film", "a bad film , a very bad film " * 2]})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return language_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture
def regenerate(cli, model):
    write_rows("chats.jsonl", chats(15))

    def run(*flags, predictor=model, status=0):
        words = ("chats.jsonl", "--k", 2, "--predictor", predictor, *flags)
        return cli("regenerate", *words, status=status).err

    return run


def assert_scores_are_autograds(workspace, model, network, tolerance):
    """Holds the stored scores to the network's own logits, and to plain autograd."""
    stored = Scores.read(workspace.scores_path("chats", "local"))
    trainable = [each for each in network.parameters() if each.requires_grad]
    task = find_task(workspace, "chats")
    rows = load_classifier(model, task, 0).encode(open_source(task).train).rows
    for number in range(4):
        tokens, places, answer = (
            torch.tensor(each.tolist())
            for each in (rows[number].tokens, rows[number].answer_places, rows[number].answer_ids)
        )
        logits = network(input_ids=tokens[None]).logits[0, places]
        loss = torch.nn.functional.cross_entropy(logits, answer)
        norm = torch.cat([x.flatten() for x in torch.autograd.grad(loss, trainable)]).norm()
        found = [stored.values(name)[number] for name in ("loss", "gradnorm")]
        assert found == pytest.approx([loss.item(), norm.item()], tolerance)


@pytest.mark.parametrize(
    ("training", "dtype"),
    [("none", torch.bfloat16), ("lora", torch.bfloat16), ("full", torch.float32)],
)
def test_weights_are_in_bfloat16_unless_they_are_trained(tmp_path, training, dtype):
    options = WeightOptions("bfloat16", training=training)
    classifier = load_classifier(text_model(tmp_path), TASKS["sst2"], 0, weights=options)
    assert {each.dtype for each in classifier.parameters()} == {dtype}
    if training == "lora":
        add_lora(classifier, 2, 0)
        assert {x.dtype for x in classifier.parameters() if x.requires_grad} == {torch.float32}
        job = Job(classifier.encode(TEXTS), np.arange(2), 2, _recipe(precision="bfloat16"), 0)
        assert loop.may_skip_parameters(classifier, job, torch.device("cpu")) is False
        first, *_, last = fit(classifier, job).epoch_losses
        assert last < first


def _recipe(**changes):
    return Recipe(epochs=8, batch_size=2, learning_rate=0.02).overridden(**changes)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 5e-2)])
def test_a_lora_predictor_is_kept_as_adapters_and_scored_over_every_weight(
    regenerate, workspace, model, precision, tolerance
):
    regenerate(*LORA, "--precision", precision)
    kept = workspace.predictor_dir("chats")
    (file,) = kept.glob("*.safetensors")
    assert all("lora_" in name for name in load_file(file))
    merged = peft.AutoPeftModelForCausalLM.from_pretrained(kept).merge_and_unload()
    assert_scores_are_autograds(workspace, model, merged.requires_grad_(True), tolerance)


def test_training_on_from_the_kept_predictor_keeps_a_whole_model(regenerate, workspace, model):
    kept = workspace.predictor_dir("chats")
    regenerate(*LORA)
    # The first replaces adapters, and the second a whole model. Neither can be a base.
    for _ in range(2):
        regenerate(*LORA, predictor=kept)
        assert not (kept / "adapter_config.json").exists()
    network = transformers.AutoModelForCausalLM.from_pretrained(kept)
    assert_scores_are_autograds(workspace, model, network, 1e-4)


def saved_adapter(model, folder, **options):
    """Saves LoRA adapters that change the model, and gives the model with them merged in."""
    network = transformers.AutoModelForCausalLM.from_pretrained(model)
    config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False, **options)
    adapted = peft.get_peft_model(network, config)
    adapted.save_pretrained(folder)
    return adapted.merge_and_unload().requires_grad_(True).eval()


def test_an_adapter_with_no_task_type_is_read_with_no_copy_of_its_base(
    regenerate, workspace, model, monkeypatch
):
    merged = saved_adapter(model, "adapter")
    monkeypatch.setattr("hard_bench.models.loading.merged_checkpoint", Mock(side_effect=OSError))
    regenerate("--epochs", 0, predictor="./adapter")
    assert_scores_are_autograds(workspace, model, merged, 1e-4)


def test_an_adapter_that_cannot_be_merged_in_memory_is_refused_before_its_base_is_read(
    regenerate, workspace, model, monkeypatch
):
    merged = saved_adapter(model, "adapter", task_type="CAUSAL_LM", modules_to_save=["norm"])
    with monkeypatch.context() as patch:
        patch.setattr(weights, "memory_at_hand", lambda device: 1000)
        patch.setattr(transformers.PreTrainedModel, "from_pretrained", read := Mock())
        assert "merge_and_unload" in regenerate("--epochs", 0, predictor="./adapter", status=2)
    read.assert_not_called()
    regenerate("--epochs", 0, predictor="./adapter")
    assert_scores_are_autograds(workspace, model, merged, 1e-4)


def test_a_checkpoint_has_no_frozen_weight_and_recomputing_changes_nothing(tmp_path, monkeypatch):
    folder, path = text_model(tmp_path), Path("checkpoint.safetensors")
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)

    def trained(epochs, checkpoint):
        classifier = load_classifier(folder, TASKS["sst2"], 0)
        add_lora(classifier, 2, 0)
        inputs, recipe = classifier.encode(TEXTS), _recipe(epochs=epochs)
        fit(classifier, Job(inputs, np.arange(2), 2, recipe, 0, checkpoint=checkpoint))
        return classifier

    unbroken = trained(3, None)
    trained(2, path)
    stored = {key.split("/")[1] for key in load_file(path)} - dict(unbroken.named_buffers()).keys()
    assert stored == {name for name, each in unbroken.named_parameters() if each.requires_grad}
    monkeypatch.setattr(memory, "memory_at_hand", lambda _: 0)
    monkeypatch.setattr(memory, "checkpoint", recompute := Mock(wraps=memory.checkpoint))
    resumed = trained(3, path)
    assert recompute.called
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict())


@pytest.mark.parametrize(("bits", "tolerance"), [("4bit", 1e-4), ("8bit", 5e-2)])
def test_a_quantised_base_gives_its_adapters_norms(regenerate, workspace, model, bits, tolerance):
    functional = pytest.importorskip("bitsandbytes").functional
    regenerate(*LORA, "--quantize", bits)
    network = transformers.AutoModelForCausalLM.from_pretrained(model)
    for weight in (each for each in network.model.layers.parameters() if each.ndim == 2):
        if bits == "4bit":
            rounded = functional.quantize_4bit(weight.data, quant_type="nf4")
            weight.data = functional.dequantize_4bit(*rounded)
    kept = workspace.predictor_dir("chats")
    adapted = peft.PeftModel.from_pretrained(network, kept, is_trainable=True)
    assert_scores_are_autograds(workspace, model, adapted, tolerance)


def test_a_quantised_model_without_adapters_gives_only_losses(regenerate, workspace, model):
    pytest.importorskip("bitsandbytes")
    settings = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    network = transformers.AutoModelForCausalLM.from_pretrained(model, quantization_config=settings)
    network.save_pretrained(stored := shutil.copytree(model, "quantised"))
    losses = []
    for predictor, flags in ((model, ("--quantize", "4bit")), (stored, ())):
        assert "--lora" in regenerate(*flags, "--epochs", 1, predictor=predictor, status=2)
        assert "--loss-only" in regenerate(*flags, "--epochs", 0, predictor=predictor, status=2)
        regenerate(*flags, "--epochs", 0, "--loss-only", predictor=predictor)
        losses.append(Scores.read(workspace.scores_path("chats", "local")).values("loss"))
    assert losses[0] == pytest.approx(losses[1], 1e-5)


@pytest.mark.parametrize(
    ("gigabytes", "flags", "needed", "advice"),
    [
        (80, ("--epochs", 1), "107.8 GB", "--lora"),
        (24, ("--epochs", 1), "107.8 GB", "--lora --precision bfloat16"),
        (24, ("--epochs", 0), "27.0 GB", "--precision bfloat16"),
        (8, ("--epochs", 0), "27.0 GB", "--precision bfloat16 --quantize 4bit --loss-only"),
    ],
)
def test_a_model_that_cannot_fit_is_refused_unread_with_flags_that_fit(
    regenerate, model, monkeypatch, gigabytes, flags, advice, needed
):
    # Llama 2 7B, which has 6,738,415,616 weights. The folder has none of them.
    folder = shutil.copytree(model, "large", ignore=shutil.ignore_patterns("*.safetensors"))
    transformers.LlamaConfig().save_pretrained(folder)
    monkeypatch.setattr(weights, "memory_at_hand", lambda _: gigabytes * 1e9)
    refusal = regenerate(*flags, predictor=folder, status=2)
    assert needed in refusal and "--shard" in refusal
    assert re.search("Add (.*), for", refusal)[1] == advice
    assert "Cannot load the model" in regenerate(
        *flags, *advice.split(), predictor=folder, status=2
    )


def test_untrained_weights_are_those_that_change_with_the_seed(tmp_path):
    encoder = text_model(tmp_path / "encoder")
    cases = [(encoder, "sst2"), (encoder, "mnli"), ("ffn", "digits")]
    for number, (name, task) in enumerate(list(cases)):
        load_classifier(name, TASKS[task], 0).save(tmp_path / str(number))
        cases.append((str(tmp_path / str(number)), task))
    found = []
    for name, task in cases:
        first, second = (load_classifier(name, TASKS[task], seed) for seed in (0, 1))
        pairs = zip(first.parameters(), second.parameters(), strict=True)
        assert first.has_untrained_weights == any(not torch.equal(*pair) for pair in pairs)
        found.append(first.has_untrained_weights)
    assert set(found) == {True, False}


def test_a_short_text_is_classified_alike_beside_one_that_changes_the_rotations(tmp_path, seeded):
    folder = text_model(tmp_path, "gpt2")
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
    config = transformers.LlamaConfig(
        vocab_size=transformers.AutoConfig.from_pretrained(folder).vocab_size,
        **{"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 2},
        **{"num_hidden_layers": 1, "max_position_embeddings": 64, "initializer_range": 0.5},
        rope_parameters={**rope, "factor": 8.0, "original_max_position_embeddings": 8},
    )
    transformers.LlamaForSequenceClassification(config).save_pretrained(folder)
    classifier = load_classifier(folder, TASKS["sst2"], 0)
    examples = classifier.encode(TEXTS)
    assert examples.lengths[0] < 8 < examples.lengths[1]
    alone = classifier.network(**examples.batch(np.arange(1))).logits
    torch.testing.assert_close(classifier(**examples.batch(np.arange(2)))[:1], alone)
