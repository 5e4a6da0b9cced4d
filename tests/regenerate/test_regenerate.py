import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from datasets import load_dataset
from tiny_models import text_model

import hard_bench
from hard_bench import HardBenchError
from hard_bench.kinds import image_examples
from hard_bench.labels.judges import SampledJudge
from hard_bench.models.loading import load_classifier
from hard_bench.records.workspace import Workspace
from hard_bench.regenerate import predictor
from hard_bench.regenerate.score_rows import Scoring, score_rows
from hard_bench.scoring import BatchScores
from hard_bench.sources import open_source


@pytest.fixture
def model(tmp_path):
    return text_model(tmp_path / "model")


def scores(task="rte"):
    return hard_bench.load(f"{task}_scores")["train"].to_pandas()


@pytest.mark.parametrize("excluded", [None, "word_embeddings"])
def test_the_scores_are_the_saved_predictors_by_plain_autograd(
    cli, standin, workspace, model, excluded
):
    standin("rte", train_rows=21, k=4)
    cli("regenerate", "rte", "--predictor", model, *(["--exclude", excluded] if excluded else []))
    auto, folder = transformers.AutoModelForSequenceClassification, workspace.predictor_dir("rte")
    network, tokenizer = (
        auto.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    assert not torch.equal(network.classifier.weight, auto.from_pretrained(model).classifier.weight)
    parameters = [
        p for name, p in network.named_parameters() if not excluded or excluded not in name
    ]
    expected = []
    for row in pq.read_table(standin.mirror / "glue/rte/train.parquet").to_pylist():
        inputs = tokenizer(row["sentence1"], row["sentence2"], return_tensors="pt")
        loss = network(**inputs, labels=torch.tensor([row["label"]])).loss
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, parameters)])
        expected.append([loss.item(), gradient.double().norm().item()])
    found = scores()
    np.testing.assert_allclose(found[["loss", "gradnorm"]], expected, rtol=1e-4)
    hardest = found.groupby("label")["gradnorm"].nlargest(4).index.get_level_values(1)
    assert set(load_dataset("hard-bench", "rte_gradnorm")["train"]["row"]) == set(hardest)


def test_the_local_edition_joins_the_papers_and_build_switches(cli, standin, workspace, model):
    standin("rte")
    cli("build", "rte")
    paper, kept = workspace.record("rte"), workspace.scores_path("rte", "paper").read_bytes()
    output = cli("regenerate", "--predictor", model, "--k", 8, "--json")
    local = workspace.record("rte")
    assert "the local edition is now active" in output.err
    assert workspace.scores_path("rte", "paper").read_bytes() == kept
    figures = json.loads(output.out)[0]
    shared = set(paper.splits["loss"].rows[:16]) & set(local.splits["loss"].rows)
    assert figures["paper_overlap"] == len(shared) / 16
    theirs = pq.read_table(workspace.scores_path("rte", "paper")).to_pandas()["loss"].rank()
    assert figures["paper_rank_correlation"] == pytest.approx(theirs.corr(scores()["loss"].rank()))
    assert figures["chance_overlap"] == pytest.approx(8 / 40)
    assert "local, k=8, paper kept" in cli("list").out

    for flags, expected in [
        ([], local),
        (["--edition", "paper"], paper),
        (["--edition", "local"], local),
    ]:
        cli("build", "rte", *flags)
        cli("verify")
        assert workspace.record("rte") == expected
        rows = load_dataset("hard-bench", "rte_loss")["train"]["row"][:]
        assert tuple(rows) == expected.splits["loss"].rows


def test_local_scores_are_never_joined_to_other_rows_or_rebuilt_when_changed(
    cli, standin, workspace, model
):
    standin("rte")
    cli("regenerate", "rte", "--predictor", model)
    path = workspace.scores_path("rte", "local")
    intact, table = path.read_bytes(), pq.read_table(path)
    pq.write_table(table.set_column(2, "loss", table["gradnorm"]), path)
    assert "scores changed after they were written" in cli("build", "rte", status=2).err
    assert "Copy " in cli("verify", status=1).out
    path.write_bytes(intact)
    source = standin.mirror / "glue/rte/train.parquet"
    pq.write_table(pq.read_table(source).take(np.roll(np.arange(80), 1)), source)
    assert "hard-bench regenerate rte" in cli("build", "rte", status=2).err


def test_equal_rows_tie_exactly_and_the_lower_row_wins(cli, standin, model):
    standin("sst2", k=2)
    path = standin.mirror / "glue/sst2/train.parquet"
    table = pq.read_table(path)
    texts = ["the lamp" if label else "a river" for label in table["label"].to_pylist()]
    pq.write_table(table.set_column(0, "sentence", pa.array(texts)), path)
    cli("regenerate", "sst2", "--predictor", model)
    first_rows = scores("sst2").groupby("label").head(2)["row"]
    assert set(hard_bench.load("sst2_loss")["train"]["row"]) == set(first_rows)


@pytest.mark.parametrize("processes", [2, 3])
def test_the_processes_score_each_row_exactly_once(standin, model, tmp_path, processes):
    def scorer(inputs, labels):
        return BatchScores(labels, labels, labels)

    scorer.names = ("loss", "gradnorm")
    source = open_source(standin("rte", train_rows=101))
    encoded = load_classifier(model, source.task, 0).encode(source.train)
    for index in range(processes):
        process = SimpleNamespace(
            device=torch.device("cpu"),
            process_index=index,
            num_processes=processes,
            is_main_process=not index,
        )
        with pytest.raises(HardBenchError, match="gone or damaged"):
            score_rows(Scoring(scorer, {}, 80), encoded, source, tmp_path / str(index), process)
    scored = np.concatenate([np.load(path)["rows"] for path in tmp_path.glob("*/*.npz")])
    assert sorted(scored) == list(range(101))


def test_a_run_depends_on_its_own_seed_alone(cli, standin, model):
    def fingerprint(seed, home):
        cli("regenerate", "rte", "--predictor", model, "--seed", seed, "--home", home)
        return Workspace(Path(home)).record("rte").scores_fingerprint

    standin("rte", train_rows=12)
    first, other = fingerprint(0, "first"), fingerprint(1, "other")
    state = torch.manual_seed(9).get_state()
    assert fingerprint(0, "again") == first != other
    assert torch.equal(torch.get_rng_state(), state)


def test_a_decoders_scores_do_not_depend_on_the_batch(cli, standin, tmp_path, monkeypatch):
    standin("rte", train_rows=12)
    model = text_model(tmp_path / "decoder", "gpt2")
    transformers.AutoTokenizer.from_pretrained(model, padding_side="left").save_pretrained(model)
    cli("regenerate", "rte", "--predictor", model)
    together = scores()
    Path("hard-bench/scores/rte/local.parquet").unlink()
    monkeypatch.setattr(predictor, "token_budget", lambda *_: 1)
    cli("regenerate", "rte", "--predictor", model)
    np.testing.assert_allclose(scores(), together, rtol=1e-4, atol=1e-6)


def test_a_label_with_no_rows_or_one_is_a_warning(cli, standin, model, workspace):
    standin("mnli", train_rows=9, k=2)
    path = standin.mirror / "glue/mnli/train.parquet"
    pq.write_table(pq.read_table(path).set_column(2, "label", pa.array([0] * 8 + [2])), path)
    flags = ("--epochs", 3, "--predictors", 2, "--score", "aum")
    messages = cli("regenerate", "mnli", "--predictor", model, *flags).err
    assert "'neutral' has 0, 'contradiction' has 1" in messages
    assert list(workspace.record("mnli").splits["aum"].label_counts) == [2, 0, 1]


def test_replaced_scores_are_kept_and_a_group_leaves_out_what_is_absent(
    cli, standin, model, workspace
):
    standin("rte")
    first = cli("regenerate", "glue", "--predictor", model, "--epochs", 0).err
    assert "Left out sst2" in first and "untrained" not in first and "replaces" not in first
    kept = workspace.scores_path("rte", "local").read_bytes()
    second = cli(
        "regenerate", "--predictor", model, "--epochs", 0, "--no-pretrained", "--seed", 1
    ).err
    assert "has untrained weights" in second and "replaces its local scores." in second
    assert workspace.scores_path("rte", "previous").read_bytes() == kept
    cli("build", "glue", "--edition", "local")


def test_a_predictor_of_other_labels_is_not_taken_as_it_is(cli, standin, model):
    standin("rte")
    transformers.AutoConfig.from_pretrained(model, id2label={0: "A", 1: "B"}).save_pretrained(model)
    error = cli("regenerate", "rte", "--predictor", model, "--epochs", 0, status=2).err
    assert "other labels (A, B)" in error


def test_a_nan_score_names_its_row_and_changes_no_split(cli, standin, workspace, model):
    standin("sst2")
    cli("build", "sst2")
    network = transformers.AutoModelForSequenceClassification.from_pretrained(model)
    river = transformers.AutoTokenizer.from_pretrained(model).convert_tokens_to_ids("river")
    network.get_input_embeddings().weight.data[river] = torch.nan
    network.save_pretrained(model)
    texts = pq.read_table(standin.mirror / "glue/sst2/train.parquet")["sentence"].to_pylist()
    first = next(row for row, text in enumerate(texts) if "river" in text)
    error = cli("regenerate", "--predictor", model, "--epochs", 0, status=2).err
    assert f"The score of row {first} and" in error
    assert workspace.record("sst2").edition == "paper"


def test_images_of_the_right_size_are_decoded_once(cli, standin, monkeypatch):
    source, rows = open_source(standin("cifar10", train_rows=10), keep_pixels=True), np.arange(10)
    ffn = load_classifier("ffn", source.task, 0)
    expected = ffn.encode(source.train).batch(rows)["pixel_values"]
    monkeypatch.delattr(image_examples, "decode")
    found = ffn.encode_train(source.train, source.train_pixels).batch(rows)["pixel_values"]
    assert torch.equal(found, expected) and found.stride() == expected.stride()
    cli("regenerate", "cifar10")


@pytest.mark.parametrize(("size", "resize"), [(16, 16), (32, 36)])
def test_images_that_need_resizing_are_not_taken_as_they_are(standin, size, resize):
    task = standin("cifar10", train_rows=4)
    form = task.image.model_copy(update={"size": size, "resize": resize})
    other = task.model_copy(update={"image": form})
    ffn, rows = load_classifier("ffn", other, 0), np.arange(4)
    for source in (open_source(each, keep_pixels=True) for each in (task, other)):
        found, expected = (
            ffn.encode_train(source.train, source.train_pixels),
            ffn.encode(source.train),
        )
        assert torch.equal(found.batch(rows)["pixel_values"], expected.batch(rows)["pixel_values"])


def test_a_users_texts_are_read_up_to_the_models_own_limit_and_cuts_are_counted(cli, tmp_path):
    model, config = tmp_path / "long", {"max_position_embeddings": 320, "initializer_range": 1.0}
    longer = transformers.AutoConfig.from_pretrained(text_model(model), **config)
    network = transformers.AutoModelForSequenceClassification.from_config(longer).eval()
    network.save_pretrained(model)
    lines = [f"{'lamp ' * (280 + row)}river,{'ab'[row % 2]}" for row in range(40)]
    Path("long.csv").write_text("\n".join(["text,label", *lines]))
    Path("test.csv").write_text("text,label\nlamp,a\nriver,b")
    flags = ("--test", "test.csv", "--predictor", model, "--epochs", 0)
    # With two special tokens, rows 38 and 39 have 321 and 322.
    note = "The limit of 320 tokens cuts off 2 of 40 training rows."
    assert note in cli("regenerate", "long.csv", *flags).err
    assert note in Path("hard-bench/README.md").read_text()
    tokenizer, expected = transformers.AutoTokenizer.from_pretrained(model), []
    for row, line in enumerate(lines):
        inputs = tokenizer(line[:-2], truncation=True, max_length=320, return_tensors="pt")
        expected.append(network(**inputs, labels=torch.tensor([row % 2])).loss.item())
    np.testing.assert_allclose(scores("long")["loss"], expected, atol=1e-3)


def test_learnable_in_an_empty_folder_fits_its_judge_once(cli, workspace, monkeypatch):
    def counting(judge, *arguments):
        fitted.append(judge)
        start(judge, *arguments)

    fitted, start = [], SampledJudge.__init__
    monkeypatch.setattr(SampledJudge, "__init__", counting)
    config = transformers.ResNetConfig(embedding_size=32, hidden_sizes=[64], depths=[1])
    transformers.ResNetModel(config).save_pretrained("judge")
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained("judge")
    cli("regenerate", "digits", "--learnable", "--judge", "./judge", "--batch-size", 500)
    assert "learnable" in workspace.record("digits").splits
    assert len(fitted) == 2  # The judge, and the split's own predictor.


def test_image_folders_are_scored_by_the_large_ffn(cli, standin):
    standin("imagenet", train_rows=12)
    cli("regenerate", "imagenet")
    assert len(hard_bench.load("imagenet_gradnorm")["train"]) == 8
    assert "order verified" in cli("verify").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nope"], "There is no task 'nope'"),
        (["digits", "--k", 0], "--k"),
        (["digits", "--learning-rate", "nan"], "above 0"),
        (["digits", "--exclude", "nothing"], "nothing"),
        (["digits", "sst2", "--predictor", "ffn"], "ffn reads images"),
    ],
)
def test_a_mistake_stops_the_job_before_it_trains(cli, workspace, arguments, message):
    assert message in cli("regenerate", *arguments, status=2).err
    assert not (workspace.root / "unfinished").exists()
