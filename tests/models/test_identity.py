"""A model's identity follows its weights, whatever its name."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tiny_models import cached_on_hub, text_model

from hard_bench import HardBenchError
from hard_bench.catalog import TASKS
from hard_bench.models.loading import load_classifier
from hard_bench.models.names import locate


def test_a_hub_name_that_moves_is_another_model_and_each_loads_its_own_weights():
    found = {}
    for commit, spread in (("1" * 40, 0.1), ("2" * 40, 0.2)):
        cached_on_hub("someone/bert", commit, text_model(commit, initializer_range=spread))
        found[commit] = locate("someone/bert")
    old, new = found.values()
    assert new.is_same(new.label, new.identity)
    assert not new.is_same(old.label, old.identity) and not new.is_same(old.label, None)
    for commit, checkpoint in found.items():
        loaded = load_classifier(checkpoint, TASKS["rte"], 0)
        saved = load_file(Path(commit, "model.safetensors"))["classifier.weight"]
        assert loaded.checkpoint.identity == f"commit:{commit}"
        assert torch.equal(loaded.network.classifier.weight, saved)


def test_a_folder_is_known_by_its_files_and_not_by_its_path_or_by_products():
    before = locate(text_model("a"))
    shutil.copytree("a", "b")
    Path("b/eval").mkdir()
    Path("b/eval/results_2025-01-01T00-00-00.1.json").write_text("{}")
    assert locate("b").identity == before.identity
    Path("b/eval/tokenizer.json").write_text("{}")
    assert locate("b").identity != before.identity
    text_model("a", initializer_range=0.3)
    with pytest.raises(HardBenchError, match="has changed since"):
        load_classifier(before, TASKS["rte"], 0)


def test_an_adapter_is_another_model_on_another_base():
    Path("adapter").mkdir()
    config = {"base_model_name_or_path": text_model("base")}
    Path("adapter/adapter_config.json").write_text(json.dumps(config))
    before = locate("adapter")
    text_model("base", initializer_range=0.3)
    assert not locate("adapter").is_same(before.label, before.identity)
    assert not locate("adapter").is_same(before.label, None)
