"""Which model `rounds` takes when none is named."""

import pytest
from tiny_models import image_model

from hard_bench.models import convnets
from hard_bench.models.presets import PRESETS
from hard_bench.records.rounds import stored_rounds

QUICK = ("--rounds", 1, "--seeds", 1, "--epochs", 1)


@pytest.fixture
def model_of_rounds(cli, standin, workspace, monkeypatch):
    """Regenerates with some flags, and gives the rounds' model and their messages."""
    standin("cifar10", train_rows=40)
    monkeypatch.setitem(PRESETS, "another", PRESETS["ffn"])
    monkeypatch.setitem(convnets._ARCHITECTURES, "another", convnets._ARCHITECTURES["ffn"])

    def run(*flags):
        cli("regenerate", "cifar10", *flags)
        messages = cli("rounds", "cifar10", *QUICK).err
        return stored_rounds(workspace, "cifar10").settings.model, messages

    return run


def test_rounds_take_the_model_that_regenerate_trained(model_of_rounds):
    model, messages = model_of_rounds("--predictor", "another")
    assert model == "another" and "--model" not in messages


def test_rounds_do_not_take_a_predictor_that_was_trained_elsewhere(model_of_rounds):
    model, messages = model_of_rounds("--predictor", "another", "--epochs", 0)
    assert model == "ffn" and "--restart --model" in messages


def test_rounds_take_the_folder_that_regenerate_trained(model_of_rounds, tmp_path):
    model, messages = model_of_rounds("--predictor", image_model(tmp_path / "my-vit"))
    assert model.startswith("my-vit@") and "--model" not in messages
