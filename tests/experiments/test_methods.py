"""`train --method`, and the other baselines, each against an answer that is worked out apart."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from simulated_runs import stored_runs
from sklearn.linear_model import LogisticRegression
from tiny_models import image_model, text_model
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import hard_bench
from hard_bench.catalog import TASKS
from hard_bench.models.adapters import add_lora
from hard_bench.models.loading import load_classifier
from hard_bench.records.runs import Run
from hard_bench.selection import FULL
from hard_bench.sources import open_source

ONE_RUN = ("--splits", "loss", "--seeds", 1)


@pytest.fixture
def bert(tmp_path):
    return text_model(tmp_path / "bert", dropout=0, initializer_range=0.3)


@pytest.fixture
def train(cli, standin, bert):
    standin("sst2")
    return lambda *flags, **options: cli("train", "sst2", "--model", bert, *flags, **options)


def only_probabilities(workspace):
    (run,) = stored_runs(workspace.runs_dir)
    return run.predictions["test", "original"].probabilities


def tokens(folder, rows):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return dict(tokenizer(rows["sentence"][:], padding=True, return_tensors="pt"))


def test_lora_equals_low_rank_updates_trained_with_plain_autograd(train, bert, workspace):
    flags = ("--epochs", 5, "--learning-rate", 0.01, "--lora-rank", 2, "--save-model")
    train("--method", "lora", *ONE_RUN, *flags)

    # Only the random start of each first factor is taken from the code under test.
    start = load_classifier(bert, TASKS["sst2"], 0)
    add_lora(start, 2, 0)
    drawn = dict(start.network.named_parameters())
    model = transformers.AutoModelForSequenceClassification.from_pretrained(bert)
    weights = dict(model.named_parameters())
    factors = {
        f"{name}.weight": (
            drawn[f"{name}.lora_A.default.weight"],
            torch.zeros(layer.out_features, 2, requires_grad=True),
        )
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear) and ".encoder." in name
    }
    head = [*model.classifier.parameters(), *model.bert.pooler.parameters()]
    optimizer = torch.optim.Adam([*head, *(each for pair in factors.values() for each in pair)])

    def logits(rows):
        merged = {name: weights[name] + 2 * b @ a for name, (a, b) in factors.items()}
        return torch.func.functional_call(model, merged, kwargs=tokens(bert, rows)).logits

    data = hard_bench.load("sst2_loss")
    labels = torch.tensor(data["train"]["label"][:])
    for step in range(5):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / 5)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits(data["train"]), labels).backward()
        optimizer.step()
    expected = logits(data["test"]).softmax(dim=1).detach()
    np.testing.assert_allclose(only_probabilities(workspace), expected, atol=1e-4)

    (folder,) = (workspace.root / "models").iterdir()
    saved = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    found = saved(**tokens(bert, data["test"])).logits.softmax(dim=1).detach()
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["gpt2", "t5", "vit", "timm"])
def test_lora_changes_layers_by_a_low_rank_and_leaves_the_norms(tmp_path, kind):
    task = TASKS["cifar10" if kind in ("vit", "timm") else "sst2"]
    if kind == "timm":
        classifier = load_classifier("test_resnet", task, 0, pretrained=False)
    else:
        folder = image_model(tmp_path) if kind == "vit" else text_model(tmp_path, kind)
        classifier = load_classifier(folder, task, 0)
    classifier.save(tmp_path / "before")
    add_lora(classifier, 1, 0)
    for parameter in classifier.parameters():
        parameter.data += parameter.requires_grad * torch.rand_like(parameter)
    classifier.save(tmp_path / "after")
    before, after = (load_file(tmp_path / n / "model.safetensors") for n in ("before", "after"))
    assert before.keys() == after.keys()
    changes = {k: after[k] - before[k] for k in before if not torch.equal(after[k], before[k])}
    in_head = {k for k in changes if k.startswith(("score", "classif", "fc"))}
    assert in_head and len(changes) > len(in_head) + 3
    for key in changes.keys() - in_head:
        assert torch.linalg.matrix_rank(changes[key].flatten(1), rtol=1e-4) == 1


def test_the_probe_is_logistic_regression_on_the_mean_of_the_tokens(train, bert, workspace):
    train("--method", "probe", *ONE_RUN, "--perturb")
    model, data = transformers.AutoModel.from_pretrained(bert), hard_bench.load("sst2_loss")

    def features(rows):
        alone = (model(**tokens(bert, rows.select([at]))) for at in range(len(rows)))
        return torch.cat([each.last_hidden_state.mean(dim=1) for each in alone]).detach().numpy()

    seen, asked = features(data["train"]), features(data["test"])
    mean, deviation = seen.mean(axis=0), seen.std(axis=0)
    probe = LogisticRegression(tol=1e-8).fit((seen - mean) / deviation, data["train"]["label"][:])
    expected = probe.predict_proba((asked - mean) / deviation)
    np.testing.assert_allclose(only_probabilities(workspace), expected, atol=5e-3)


def test_zero_shot_on_images_gives_clips_own_probabilities(cli, standin, workspace, tmp_path):
    task = standin("cifar10")
    words = ["<unk>", "<pad>", "a", "photo", "of", ".", *task.labels, "</s>"]
    core = Tokenizer(models.WordLevel({word: id_ for id_, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer, end = pre_tokenizers.Whitespace(), len(words) - 1
    core.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", end)])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = transformers.CLIPConfig(
        text_config={**sizes, "vocab_size": len(words), "bos_token_id": 0, "eos_token_id": end},
        vision_config={**sizes, "num_attention_heads": 2, "image_size": 16, "patch_size": 8},
    )
    torch.manual_seed(0)
    clip = transformers.CLIPModel(config).eval()
    processor = transformers.CLIPImageProcessor(size=16, crop_size=16)
    for part in (clip, tokenizer, processor):
        part.save_pretrained(tmp_path / "clip")

    cli("train", "cifar10", "--method", "zero-shot", "--model", tmp_path / "clip", *ONE_RUN)
    captions = tokenizer([f"a photo of a {label}." for label in task.labels], return_tensors="pt")
    pixels = processor(open_source(task).tests["test"]["img"][:], return_tensors="pt")
    expected = clip(captions["input_ids"], **pixels).logits_per_image.softmax(dim=1).detach()
    np.testing.assert_allclose(only_probabilities(workspace), expected, atol=1e-5)


def test_the_majority_is_the_whole_training_sets_and_has_no_gap(cli, standin, workspace):
    standin("mnli", train_rows=121, test_rows=13)
    command = ("train", "mnli", "--method", "majority")
    rows = json.loads(cli(*command, "--json").out)["splits"]
    assert {(row["accuracy"], row["gap"]) for row in rows} == {(5 / 13, None)}
    printed = cli(*command).out
    assert printed.count(" any ") == 2 and "gap" not in printed


def test_no_epochs_tests_a_model_as_it_is_and_says_if_its_head_is_new(
    train, cli, bert, standin, workspace
):
    done = train("--epochs", 0, *ONE_RUN, "--perturb")
    assert "lost to robustness" in done.out and "no trained head" not in done.err
    model = transformers.AutoModelForSequenceClassification.from_pretrained(bert)
    logits = model(**tokens(bert, hard_bench.load("sst2_loss")["test"])).logits
    np.testing.assert_allclose(only_probabilities(workspace), logits.softmax(1).detach(), atol=1e-5)
    standin("mnli")
    assert "no trained head" in cli("train", "mnli", "--model", bert, "--epochs", 0, *ONE_RUN).err


def test_no_epochs_refuses_a_head_for_other_labels(cli, standin, tmp_path):
    standin("sst2")
    model = text_model(tmp_path / "model", id2label={0: "POS", 1: "NEG"})
    assert "POS, NEG" in cli("train", "sst2", "--model", model, "--epochs", 0, status=2).err


@pytest.mark.parametrize(("flags", "fits"), [(["--epochs", 0], 1), (["--method", "probe"], 3)])
def test_work_that_no_seed_affects_is_done_once(train, workspace, flags, fits):
    train(*flags, "--splits", "loss,random", "--seeds", 2)
    runs = stored_runs(workspace.runs_dir)
    assert len({run.spec.name for run in runs}) == 4
    assert len({run.record.date for run in runs}) == fits


def test_the_full_set_is_trained_on_once_whatever_the_shots(train, workspace):
    flags = ("--splits", "full,random", "--seeds", 1, "--epochs", 1)
    assert " all " in train(*flags, "--shots", "2,4").out
    assert train(*flags, "--shots", 8).err.count("finished before") == 1
    sizes = []
    hard_bench.experiment(
        "sst2",
        lambda train: sizes.append(len(train)) or (lambda test: [0] * len(test)),
        splits="full",
        seeds=1,
    )
    assert sizes == [80]
    assert [run.spec.selection for run in stored_runs(workspace.runs_dir)].count(FULL) == 1


def test_every_method_is_a_row_of_the_reports_table(train, cli):
    flags = ("--splits", "loss,random,full", "--seeds", 2, "--epochs", 1)
    printed = json.loads(train("--method", "finetune,lora,probe,majority", *flags, "--json").out)
    reported = json.loads(cli("report", "--json").out)
    assert not reported["left_out"]
    assert sorted(row["accuracy"] for row in reported["methods"]["rows"]) == pytest.approx(
        sorted(row["accuracy"] for row in printed["splits"])
    )


def test_a_split_that_reverses_the_models_order_is_named_before_the_table(train, workspace):
    command = ("--method", "finetune,lora,probe", "--splits", "loss,random", "--seeds", 1)
    train(*command, "--epochs", 1)
    # The stored answers are replaced by ones whose order is known.
    for run in stored_runs(workspace.runs_dir):
        part = run.predictions["test", "original"]
        skill = 1 + ["train", "lora", "probe"].index(run.spec.method)
        is_wrong = np.arange(len(part.rows)) < (
            skill if run.spec.selection == "loss" else 4 - skill
        )
        answers = replace(part, probabilities=np.eye(2)[part.labels ^ is_wrong])
        Run(run.record, {("test", "original"): answers}).write(workspace.runs_dir)
    first = train(*command, "--epochs", 1).out.splitlines()[0]
    assert "Kendall's τ is -1.00" in first
    assert json.loads(train(*command, "--epochs", 1, "--json").out)["rankings"][0]["tau"] == -1


@pytest.mark.parametrize("method", ["finetune", "probe"])
def test_a_run_whose_predictions_were_cut_is_done_again(train, workspace, method):
    first = train("--method", method, *ONE_RUN, "--shots", 2)
    (path,) = workspace.runs_dir.glob("*/predictions.parquet")
    path.write_bytes(path.read_bytes()[:100])
    again = train("--method", method, *ONE_RUN, "--shots", 2)
    assert again.out == first.out and "damaged" in again.err
    assert Run.read(path.parent).predictions


def test_memory_is_the_models_own_whatever_else_the_process_holds(train, bert, workspace):
    train("--method", "finetune,lora", "--lora-rank", 1, *ONE_RUN, "--epochs", 1, "--batch-size", 1)
    peaks = {
        run.spec.method: run.record.own_cost.peak_memory_bytes
        for run in stored_runs(workspace.runs_dir)
    }
    weights = sum(each.nbytes for each in load_file(f"{bert}/model.safetensors").values())
    assert weights < peaks["lora"] < peaks["train"]
    assert 4 * weights < peaks["train"] < 8 * weights


def test_tensorboard_gets_each_runs_figures_once(train, workspace):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for _ in range(2):
        done = train(*ONE_RUN, "--epochs", 3, "--log-with", "tensorboard", "--json")
    (run,), (row,) = stored_runs(workspace.runs_dir), json.loads(done.out)["splits"]
    events = EventAccumulator(str(workspace.root / "logs/tensorboard" / run.spec.name)).Reload()
    losses = [event.value for event in events.Scalars("train/loss")]
    assert losses == pytest.approx(run.record.details["epoch_loss"])
    (last,) = events.Scalars("test/accuracy")
    assert (last.step, last.value) == (3, pytest.approx(row["accuracy"]))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method", "prompt"], "zero-shot"),
        (["--method", "probe,zero-shot"], "causal"),
        (["--method", "probe", "--epochs", 0], "--epochs"),
        (["--method", "lora", "--no-pretrained"], "--no-pretrained"),
        (["--lora-rank", 4], "--method lora"),
        (["--log-with", "board"], "tensorboard"),
        (["--log-with", "swanlab"], "pip install swanlab"),
    ],
)
def test_a_mistake_is_named_before_any_run(train, workspace, flags, message):
    assert message in train(*flags, status=2).err
    assert not workspace.runs_dir.exists()
