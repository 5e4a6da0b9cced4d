"""Folders that other tools wrote: adapters, and checkpoints for other kinds of problem."""

import json
import shutil
import sys

import numpy as np
import peft
import pytest
import torch
import transformers
from datasets import Dataset
from tiny_models import text_model

from hard_bench import HardBenchError
from hard_bench.catalog import TASKS
from hard_bench.models.adapters import add_lora
from hard_bench.models.loading import load_classifier
from hard_bench.scoring.scorer import Scorer

ROWS = Dataset.from_dict({"premise": ["the river sings"], "hypothesis": ["ten green boats"]})


def adapter(folder, base, model_class, task_type, **options):
    """Saves an adapter that changes its base model, and returns the two as peft joins them."""
    torch.manual_seed(1)
    network = model_class.from_pretrained(base, ignore_mismatched_sizes=True, **options)
    adapted = peft.get_peft_model(
        network, peft.LoraConfig(task_type=task_type, init_lora_weights=False)
    )
    adapted.save_pretrained(folder)
    return adapted.eval()


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize(
    ("kind", "model_class", "task_type"),
    [
        ("gpt2", transformers.AutoModelForCausalLM, "CAUSAL_LM"),
        ("bert", transformers.AutoModel, "FEATURE_EXTRACTION"),
        ("bert", transformers.AutoModelForSequenceClassification, None),
    ],
)
def test_an_adapter_for_any_problem_changes_the_backbone(tmp_path, kind, model_class, task_type):
    base = text_model(tmp_path / "base", kind)
    theirs = adapter(tmp_path / "adapter", base, model_class, task_type).get_base_model()
    ours, plain = (
        load_classifier(name, TASKS["mnli"], 0) for name in (str(tmp_path / "adapter"), base)
    )
    batch = ours.encode(ROWS).batch(np.arange(1))
    expected, found, unadapted = (
        each.base_model(**batch).last_hidden_state for each in (theirs, ours.network, plain.network)
    )
    torch.testing.assert_close(found, expected)
    assert not torch.allclose(found, unadapted, atol=1e-5)
    assert all(parameter.requires_grad for parameter in ours.parameters())


def test_a_classifiers_adapter_keeps_its_head_and_is_saved_as_a_whole_model(tmp_path, monkeypatch):
    base, folder = text_model(tmp_path / "base"), tmp_path / "adapter"
    model_class = transformers.AutoModelForSequenceClassification
    theirs = adapter(folder, base, model_class, "SEQ_CLS", num_labels=3)
    ours = load_classifier(str(folder), TASKS["mnli"], 0)
    batch = ours.encode(ROWS).batch(np.arange(1))
    torch.testing.assert_close(ours(**batch), theirs(**batch).logits)
    ours.save(tmp_path / "saved")
    aside = shutil.move(base, tmp_path / "aside")
    saved = model_class.from_pretrained(tmp_path / "saved")
    torch.testing.assert_close(saved(**batch).logits, theirs(**batch).logits)

    moved = str(folder.rename(tmp_path / "moved"))
    with pytest.raises(HardBenchError, match="base_model_name_or_path"):
        load_classifier(moved, TASKS["mnli"], 0)
    shutil.move(aside, base)
    (tmp_path / "moved" / "adapter_model.safetensors").unlink()
    with pytest.raises(HardBenchError, match="has no adapter_model"):
        load_classifier(moved, TASKS["mnli"], 0)
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(HardBenchError, match=r"hard-bench\[lora\]"):
        load_classifier(moved, TASKS["mnli"], 0)


@pytest.mark.parametrize(
    ("problem", "outputs"), [("regression", 1), ("multi_label_classification", 3)]
)
def test_a_checkpoint_for_another_problem_is_saved_as_a_classifier(tmp_path, problem, outputs):
    options = {"problem_type": problem, "num_labels": outputs, "finetuning_task": "stsb"}
    classifier = load_classifier(text_model(tmp_path / "old", **options), TASKS["mnli"], 0)
    classifier.save(tmp_path / "new")
    assert "stsb" not in json.loads((tmp_path / "new" / "config.json").read_text()).values()
    saved = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "new")
    label = torch.tensor([2])
    output = saved(**classifier.encode(ROWS).batch(np.arange(1)), labels=label)
    torch.testing.assert_close(output.loss, torch.nn.functional.cross_entropy(output.logits, label))


@pytest.mark.filterwarnings("ignore::hard_bench.HardBenchWarning")
def test_lora_reaches_fused_experts_and_they_are_scored_and_saved(tmp_path, seeded):
    folder = text_model(tmp_path / "base", "gpt2")
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    vocabulary = transformers.AutoConfig.from_pretrained(folder).vocab_size
    config = transformers.MixtralConfig(
        vocab_size=vocabulary, num_local_experts=2, **sizes, **heads
    )
    transformers.MixtralForCausalLM(config).save_pretrained(folder)
    classifier = load_classifier(folder, TASKS["mnli"], 0)
    before = classifier.network.model.layers[0].mlp.experts.down_proj.detach().clone()
    add_lora(classifier, 1, 0)
    trained = [parameter for parameter in classifier.parameters() if parameter.requires_grad]
    for parameter in trained:
        parameter.data += torch.randn_like(parameter) / 4
    batch = classifier.encode(ROWS).batch(np.array([0, 0]))
    labels, logits = torch.tensor([0, 2]), classifier(**batch)
    losses = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
    gradients = [torch.autograd.grad(loss, trained, retain_graph=True) for loss in losses]
    norms = [torch.cat([part.flatten() for part in each]).norm().item() for each in gradients]
    assert Scorer(classifier)(batch, labels).gradnorm.tolist() == pytest.approx(norms, 1e-3)

    classifier.save(tmp_path / "saved")
    saved = load_classifier(str(tmp_path / "saved"), TASKS["mnli"], 0)
    torch.testing.assert_close(saved(**batch), logits)
    change = saved.network.model.layers[0].mlp.experts.down_proj - before
    assert torch.linalg.matrix_rank(change, rtol=1e-4).tolist() == [1, 1]
