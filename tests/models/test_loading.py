from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from datasets import Dataset
from safetensors.torch import load_file, save_file
from tiny_models import image_model, text_model

from hard_bench import HardBenchError
from hard_bench.catalog import TASKS
from hard_bench.models.loading import load_classifier
from hard_bench.models.names import locate, model_label
from hard_bench.models.presets import PRESETS, default_recipe
from hard_bench.sources import open_source

PAIRS = Dataset.from_dict(
    {"sentence1": ["the river sings", "", "a lamp " * 80], "sentence2": ["good", "", "ten boats"]}
)


def logits(classifier, rows, chosen):
    with torch.no_grad():
        return classifier(**classifier.encode(rows).batch(np.array(chosen)))


def size(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize("kind", ["bert", "gpt2", "t5"])
def test_a_rows_logits_do_not_depend_on_its_batch(tmp_path, kind):
    classifier = load_classifier(text_model(tmp_path, kind), TASKS["rte"], 0)
    alone = torch.cat([logits(classifier, PAIRS, [row]) for row in range(3)])
    torch.testing.assert_close(logits(classifier, PAIRS, [0, 1, 2]), alone)


def test_a_batch_is_what_the_tokenizer_gives(tmp_path):
    folder = text_model(tmp_path)
    batch = (
        load_classifier(folder, TASKS["rte"], 0, max_length=20).encode(PAIRS).batch(np.arange(3))
    )
    expected = transformers.AutoTokenizer.from_pretrained(folder)(
        *PAIRS[:].values(), padding=True, truncation=True, max_length=20
    )
    assert "token_type_ids" in expected
    assert {name: value.tolist() for name, value in batch.items()} == dict(expected)


def test_a_checkpoints_labels_are_matched_by_name(tmp_path):
    folder = text_model(tmp_path / "a", id2label={0: "Not Entailment", 1: "ENTAILMENT"})
    classifier = load_classifier(folder, TASKS["rte"], 0)
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    expected = theirs(**classifier.encode(PAIRS).batch(np.array([0]))).logits.flip(1)
    torch.testing.assert_close(logits(classifier, PAIRS, [0]), expected)
    classifier.save(tmp_path / "b")
    saved = load_classifier(str(tmp_path / "b"), TASKS["rte"], 0)
    torch.testing.assert_close(logits(saved, PAIRS, [0]), expected)


@pytest.mark.parametrize(
    ("theirs", "ours", "is_kept"),
    [
        (("POS", "NEG"), ("negative", "positive"), False),
        (("LABEL_0", "LABEL_1"), ("negative", "positive"), True),
        (("bad", "good"), ("0", "1"), True),
        (("tench", "goldfish"), ("n01440764", "n01443537"), True),
    ],
)
def test_a_head_for_other_labels_is_never_taken_in_id_order(tmp_path, theirs, ours, is_kept):
    folder = text_model(tmp_path, id2label=dict(enumerate(theirs)))
    task = TASKS["rte"].model_copy(update={"labels": ours})
    classifier, saved = load_classifier(folder, task, 0), load_file(tmp_path / "model.safetensors")
    changed = [k for k, v in classifier.network.state_dict().items() if not v.equal(saved[k])]
    assert changed == ([] if is_kept else ["classifier.weight", "classifier.bias"])
    assert tuple(classifier.network.config.id2label.values()) == ours
    if is_kept:
        classifier.require_own_labels(task)
    else:
        with pytest.raises(HardBenchError, match=r"POS, NEG.*--epochs 0.*config\.json"):
            classifier.require_own_labels(task)


def test_a_16_bit_checkpoint_with_another_head_is_loaded_in_32(tmp_path):
    folder = text_model(tmp_path)
    auto = transformers.AutoModelForSequenceClassification
    auto.from_pretrained(folder, dtype=torch.bfloat16).save_pretrained(folder)
    classifier = load_classifier(folder, TASKS["mnli"], 0)
    assert {parameter.dtype for parameter in classifier.parameters()} == {torch.float32}
    assert classifier.network.classifier.out_features == 3


def as_t5_preset(folder):
    return replace(locate(folder), name="t5")


def test_t5s_encoder_keeps_its_pretrained_weights_and_can_be_saved(tmp_path):
    folder = text_model(tmp_path / "a", "t5")
    classifier = load_classifier(as_t5_preset(folder), TASKS["rte"], 0)
    whole = transformers.T5Model.from_pretrained(folder)
    torch.testing.assert_close(classifier.network.encoder.state_dict(), whole.encoder.state_dict())
    assert not any("decoder" in name for name in classifier.state_dict())
    classifier.save(tmp_path / "b")
    saved = load_classifier(str(tmp_path / "b"), TASKS["rte"], 1)
    torch.testing.assert_close(logits(saved, PAIRS, [0, 2]), logits(classifier, PAIRS, [0, 2]))


@pytest.mark.parametrize("pretrained", [True, False])
def test_t5s_new_head_starts_at_the_librarys_scale(tmp_path, pretrained):
    folder = text_model(tmp_path, "t5")
    theirs = transformers.T5ForSequenceClassification.from_pretrained(folder)
    theirs.transformer.save_pretrained(folder)
    ours = load_classifier(as_t5_preset(folder), TASKS["rte"], 0, pretrained).network
    scales = [model.classification_head.dense.weight.std().item() for model in (ours, theirs)]
    assert scales[0] == pytest.approx(scales[1], rel=0.4)


@pytest.mark.parametrize("name", ["ffn", "resnet18", "test_resnet", "a ViT folder"])
def test_a_saved_image_model_gives_the_same_logits(standin, tmp_path, name):
    task = standin("cifar10", train_rows=10)
    rows = open_source(task).train
    name = image_model(tmp_path / "vit") if " " in name else name
    classifier = load_classifier(name, task, 0, pretrained=False)
    classifier.save(tmp_path / "saved")
    saved = load_classifier(str(tmp_path / "saved"), task, 1)
    assert logits(classifier, rows, [3, 1]).shape == (2, 10)
    torch.testing.assert_close(logits(saved, rows, [3, 1]), logits(classifier, rows, [3, 1]))


@pytest.mark.parametrize("in_memory", [True, False])
def test_large_images_are_prepared_as_torchvision_does(standin, monkeypatch, in_memory):
    from torchvision import transforms

    task = standin("imagenet", train_rows=4)
    rows = open_source(task).train
    if not in_memory:
        monkeypatch.setattr("hard_bench.kinds.image_examples.MOST_DECODED_BYTES", 0)
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    steps.append(transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    batch = load_classifier("ffn", task, 0).encode(rows).batch(np.array([2]))
    torch.testing.assert_close(
        batch["pixel_values"][0], transforms.Compose(steps)(rows[2]["image"])
    )


def test_an_unreadable_image_is_named(standin):
    task = standin("imagenet", train_rows=4)
    path = max((standin.mirror / "imagenet/train").glob("*/*"))
    path.write_bytes(b"not an image")
    with pytest.raises(HardBenchError, match=path.name):
        load_classifier("ffn", task, 0).encode(open_source(task).train)


# torchvision's and timm's published counts. The FFN's are worked out from the paper's layers.
@pytest.mark.parametrize(
    ("name", "task", "parameters"),
    [
        ("ffn", "cifar10", 456 + 2_416 + 320_800 + 80_100 + 1_010),
        ("ffn", "imagenet", 168 + 880 + 5_410_000 + 2_001_000 + 1_001_000),
        ("vgg16", "imagenet", 138_365_992),
        ("resnet18", "imagenet", 11_689_512),
        ("densenet121", "imagenet", 7_978_856),
        ("efficientnetv2", "imagenet", 21_458_488),
    ],
)
def test_a_preset_has_its_published_size(name, task, parameters):
    with torch.device("meta"):
        assert size(load_classifier(name, TASKS[task], 0, pretrained=False)) == parameters


def test_the_presets_have_the_papers_settings():
    def settings(model, task, shots):
        recipe = default_recipe(model, TASKS[task], shots, None)
        return recipe.optimizer, recipe.learning_rate, recipe.batch_size, recipe.epochs

    assert len(PRESETS) == 11
    assert [settings("t5", "rte", shots)[3] for shots in (100, 101, 1000, 1001)] == [50, 20, 20, 10]
    assert settings("vgg16", "cifar10", 500) == ("adam", 1e-4, 32, 50)
    assert settings("vgg16", "imagenet", 100) == ("sgd", 0.01, 256, 30)
    assert settings("efficientnetv2", "cifar100", 50) == ("adamw", 1e-3, 32, 15)
    assert settings("ffn", "digits", 10) == ("adam", 1e-3, 32, 30)


def test_initial_weights_depend_on_the_seed_alone():
    state = torch.get_rng_state()
    first, other, again = (load_classifier("ffn", TASKS["digits"], seed) for seed in (1, 2, 1))
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(first.network[0].weight, again.network[0].weight)
    assert not torch.equal(first.network[0].weight, other.network[0].weight)


def test_a_folders_label_follows_its_content(tmp_path):
    before = model_label(text_model(tmp_path / "mine"))
    assert before.startswith("mine@")
    assert model_label(text_model(tmp_path / "mine", "gpt2")) != before


def test_a_wrong_model_is_one_clear_error(tmp_path):
    untokenized = tmp_path / "untokenized"
    text_model(untokenized)
    for path in untokenized.glob("tokenizer*"):
        path.unlink()
    (tmp_path / "empty").mkdir()
    for name, task, message in [
        ("ffn", "sst2", "ffn reads images"),
        ("./missing", "sst2", "no folder ./missing"),
        (str(tmp_path / "empty"), "sst2", "holds no config.json"),
        ("nobody/nothing", "sst2", "Cannot load the model nobody/nothing"),
        (str(untokenized), "sst2", "has no tokenizer"),
        (text_model(tmp_path / "text"), "cifar10", "cannot classify cifar10's images"),
    ]:
        with pytest.raises(HardBenchError, match=message):
            load_classifier(name, TASKS[task], 0)


def test_a_checkpoint_whose_weights_do_not_load_is_not_taken_for_pretrained(tmp_path):
    folder, path = text_model(tmp_path), tmp_path / "model.safetensors"
    weights = load_file(path)
    save_file({key: value for key, value in weights.items() if "word_emb" not in key}, path)
    with pytest.raises(HardBenchError, match="lacks 1 of"):
        load_classifier(folder, TASKS["rte"], 0)
    save_file({f"module.{key}": value.clone() for key, value in weights.items()}, path)
    with pytest.raises(HardBenchError, match="unwrapped model"):
        load_classifier(folder, TASKS["rte"], 0)


def test_a_folder_and_a_preset_of_one_name_are_never_confused():
    saved = load_classifier("ffn", TASKS["digits"], 1)
    saved.save(Path("ffn"))
    for name, same in (("./ffn", True), ("ffn", False)):
        loaded = load_classifier(name, TASKS["digits"], 2)
        assert torch.equal(loaded.network[0].weight, saved.network[0].weight) == same
    text_model("gpt2")
    with pytest.raises(HardBenchError, match="would take the folder gpt2"):
        load_classifier("gpt2", TASKS["rte"], 0)
