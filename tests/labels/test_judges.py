import json
import warnings

import numpy as np
import pytest
import torch
import transformers
from reviewing import text_task
from standins import WORDS
from tiny_models import image_model, text_model

from hard_bench import HardBenchError, HardBenchWarning
from hard_bench.catalog import TASKS
from hard_bench.labels import pretrained_features
from hard_bench.labels.judges import (
    SampledJudge,
    duplicate_groups,
    find_judge,
    read_probabilities,
    training_sample,
)
from hard_bench.labels.pretrained_features import CachedFeatures, Extractor
from hard_bench.labels.suspects import ensure_suspects, judge_rows
from hard_bench.models.names import locate
from hard_bench.sources import open_source


@pytest.fixture
def make(standin, monkeypatch):
    return lambda *arguments, **more: text_task(standin, monkeypatch, *arguments, **more)


def load_extractor(name, task):
    return Extractor(locate(name, task), task)


def sentences(count, seed=0):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, rng.integers(4, 14))) for _ in range(count)]


@pytest.mark.parametrize("kind", ["bert", "gpt2", "t5"])
def test_a_texts_features_are_the_mean_of_its_tokens_alone(make, tmp_path, kind):
    texts, folder = sentences(40), text_model(tmp_path / "model", kind)
    source = make(texts, [0, 1] * 20)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModel.from_pretrained(folder).eval()
    network = network.encoder if kind == "t5" else network
    with torch.no_grad():
        alone = [network(**tokenizer(text, return_tensors="pt"))[0][0].mean(0) for text in texts]
    found = load_extractor(folder, source.task)(source.train)
    np.testing.assert_allclose(found, torch.stack(alone), atol=1e-5)


def test_a_pairs_features_show_whether_its_texts_differ(make, tmp_path):
    one, other = sentences(2)
    source = make([(one, one), (one, other)], [0, 1], name="rte")
    found = load_extractor(text_model(tmp_path / "model"), source.task)(source.train)
    difference = found.reshape(2, 4, -1)[:, 2]
    assert difference[0].max() < 1e-5 < difference[1].max()


def test_a_judge_that_is_a_classifier_reads_a_pair_at_once_and_gives_three_depths(make, tmp_path):
    pairs = list(zip(sentences(6), sentences(6, seed=1), strict=True))
    source, folder = make(pairs, [0, 1] * 3, name="rte"), tmp_path / "model"
    config = transformers.AutoConfig.from_pretrained(text_model(folder), num_hidden_layers=4)
    config.num_labels = 3
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModel.from_pretrained(folder, output_hidden_states=True).eval()
    with torch.no_grad():
        states = [network(**tokenizer(*pair, return_tensors="pt")).hidden_states for pair in pairs]
    expected = [[each[layer][0].mean(0).numpy() for each in states] for layer in (0, 2, 4)]
    # The second time, they come from the cache.
    for _ in range(2):
        found = CachedFeatures(source, locate(str(folder)), tmp_path / "cache", is_deep=True)
        np.testing.assert_allclose(found(np.arange(6)), expected, atol=1e-5)


def test_images_are_encoded_in_float32_on_any_cpu_but_not_by_a_text_model(
    standin, tmp_path, monkeypatch
):
    import timm
    from timm.models._hub import save_for_hf

    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True, raising=False)
    source = open_source(standin("cifar10", train_rows=20))
    network, folder = timm.create_model("test_resnet").eval(), tmp_path / "network"
    folder.mkdir()
    save_for_hf(network, folder, safe_serialization=True)
    transform = pretrained_features._transform(network, source.task)
    images = torch.stack([transform(row["img"]) for row in source.train])
    expected = network.forward_head(network.forward_features(images), pre_logits=True).detach()
    found = load_extractor(str(folder), source.task)(source.train)
    assert np.linalg.norm(found - expected.numpy()) < 1e-5 * np.linalg.norm(found)
    deep = Extractor(locate(str(folder), source.task), source.task, is_deep=True)
    early, middle, last = next(deep.in_parts(source.train))
    assert early.shape[1] < middle.shape[1] and np.allclose(last, found, atol=1e-5)
    vit = image_model(tmp_path / "vit")
    assert load_extractor(vit, source.task)(source.train).shape == (20, 16)
    with pytest.raises(HardBenchError, match="cannot read cifar10's images"):
        load_extractor(text_model(tmp_path / "bert"), source.task)


def test_no_row_is_encoded_twice_after_a_crash_damage_or_an_edit(make, tmp_path, monkeypatch):
    def encode(self, examples):
        if len(seen) == fatal:
            raise KeyboardInterrupt
        seen.extend(examples["sentence"][:])
        return [np.array([[float(text)] for text in examples["sentence"][:]], dtype=np.float32)]

    def load(self, *_):
        self._network, self.classes = torch.nn.Identity(), 0
        return [lambda rows: rows]

    def features(numbers):
        source = make([str(number) for number in numbers], [0] * len(numbers))
        return CachedFeatures(source, model, tmp_path / "cache")(np.arange(len(numbers)))[0][:, 0]

    model = locate(text_model(tmp_path / "model"))
    monkeypatch.setattr(Extractor, "_load", load)
    monkeypatch.setattr(Extractor, "_features", encode)
    monkeypatch.setattr(pretrained_features, "_SAVED_AT_ONCE", 4)
    seen, fatal = [], 8
    with pytest.raises(KeyboardInterrupt):
        features(range(12))
    fatal, edited = None, [99, *range(11, 0, -1), 99]
    assert features(edited).tolist() == edited
    assert len(seen) == len(set(seen)) == 13
    for part in (tmp_path / "cache").rglob("*.npz"):
        part.write_bytes(part.read_bytes()[:-30])
    assert features(edited).tolist() == edited


def test_a_judge_never_learns_from_the_row_that_it_judges_or_a_copy(make, tmp_path, monkeypatch):
    # Each text has a word of its own and a random label, so only a leak could beat chance.
    monkeypatch.setattr("hard_bench.labels.judges._SAMPLE", 300)
    labels = np.tile(np.random.default_rng(0).integers(2, size=200), 3)
    source = make([f"word{row % 200}{'!' * (row // 200)}" for row in range(600)], labels)
    judge = SampledJudge(
        source, find_judge(source.task, "tfidf"), duplicate_groups(source), tmp_path
    )
    assert judge.accuracy < 0.6
    assert (judge.support(np.arange(600)) > 0.5).mean() < 0.6


@pytest.mark.parametrize(("classes", "warned"), [(2, 1), (3, 0), (0, 0)])
@pytest.mark.parametrize("library", ["transformers", "timm"])
def test_a_judge_that_may_have_been_trained_on_the_task_is_named(
    make, standin, tmp_path, library, classes, warned
):
    import timm
    from timm.models._hub import save_for_hf

    folder = tmp_path / "model"
    if library == "timm":
        source = open_source(standin("cifar10", train_rows=20))
        folder.mkdir()
        network = timm.create_model("test_resnet", num_classes=5 * classes)
        save_for_hf(network, folder, safe_serialization=True)
    else:
        source = make(sentences(4), [0, 1] * 2)
        text_model(folder, num_labels=classes or 2)
        if not classes:
            transformers.AutoModel.from_pretrained(folder).save_pretrained(folder)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", HardBenchWarning)
        CachedFeatures(source, locate(str(folder)), tmp_path / "cache")(np.arange(2))
    assert sum("vouch for wrong ones" in str(each.message) for each in caught) == warned


def test_a_folder_that_is_named_like_a_preset_is_known_by_its_content(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bert").mkdir()
    names = []
    for content, given in [("{}", "bert"), ("{ }", "bert"), ("{ }", str(tmp_path / "bert"))]:
        (tmp_path / "bert/config.json").write_text(content)
        names.append(find_judge(TASKS["sst2"], given).name)
    assert names[0] != names[1] == names[2]


@pytest.mark.parametrize(("gpu", "device"), [("cuda", "cuda"), ("mps", "mps"), (None, "cpu")])
def test_judges_and_probes_use_the_gpu_that_there_is(tmp_path, monkeypatch, gpu, device):
    model, moved = text_model(tmp_path / "model"), []
    with monkeypatch.context() as patch:
        patch.setattr(torch.accelerator, "current_accelerator", lambda check_available: gpu)
        patch.setattr(Extractor, "_load", lambda self, *_: None)
        patch.setattr(Extractor, "_network", torch.nn.Identity(), raising=False)
        patch.setattr(torch.nn.Identity, "to", lambda self, to: moved.append(to) or self)
        load_extractor(model, TASKS["sst2"])
    assert list(map(torch.device, moved)) == [torch.device(device)]


def test_the_rows_that_a_judge_cuts_are_counted_once(make, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pretrained_features, "_SAVED_AT_ONCE", 2)
    source = make([f"{WORDS[0]} " * words for words in (900, 3, 3, 900, 900)], [0, 1, 0, 1, 0])
    load_extractor(text_model(tmp_path / "model"), source.task)(source.train)
    assert capsys.readouterr().err.count("only part of 3 rows") == 1


def test_a_judges_sample_is_even_over_the_labels_as_far_as_they_go():
    labels = np.repeat([0, 1, 2], [5000, 3000, 100])
    groups = np.random.default_rng(0).integers(2**63, size=len(labels)).astype(np.uint64)
    assert np.bincount(labels[training_sample(labels, groups)]).tolist() == [960, 960, 80]


TEXTS, POSITIVE = ["Good, really", "bad", "fine", "awful"], [0.9, 0.25, 0.6, 0.0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("order.csv", "negative,positive\n.1,.9\n.75,.25\n.4,.6\n1,0\n"),
        (
            "row.csv",
            "\ufeffRow;Positive;Negative\r\n3;0;1\r\n0;0,9;0,1\r\n2;0,6;0,4\r\n1;0,25;0,75",
        ),
        (
            "text.jsonl",
            "\n".join(
                json.dumps({"sentence": text, "positive": p, "negative": 1 - p})
                for text, p in [("unused", 0.5), *zip(TEXTS, POSITIVE, strict=True)][::-1]
            ),
        ),
    ],
    ids=["order", "row", "text"],
)
def test_a_files_lines_are_joined_by_row_by_text_or_in_order(make, tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    found = read_probabilities(tmp_path / name, make(TEXTS, [1, 0, 1, 0]))
    np.testing.assert_allclose(found, [[1 - p, p] for p in POSITIVE])


def test_copies_and_texts_that_differ_in_punctuation_each_get_their_own_line(make, tmp_path):
    lines = [(":(", 0.1), ("ok", 0.2), (":)", 0.9), ("ok", 0.7), ("FINE", 0.6), ("bad", 0.3)]
    path = tmp_path / "judge.csv"
    path.write_text(
        "sentence,positive,negative\n" + "".join(f"{t},{p},{1 - p}\n" for t, p in lines)
    )
    source = make([":)", ":(", "ok", "ok", "fine!", "bad", "bad"], [1, 0, 1, 0, 1, 0, 0])
    found = read_probabilities(path, source)[:, 1]
    np.testing.assert_allclose(found, [0.9, 0.1, 0.2, 0.7, 0.6, 0.3, 0.3])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("negative,pos\n" + ".5,.5\n" * 4, "no column positive"),
        ("negative,positive\n" + ".5,.5\n" * 3, "4 training rows"),
        ("negative,positive\n" + ".5,.5\n" * 3 + "-2,3\n", "row 3 are no probabilities"),
        ("negative,positive\n" + ".5,.5\n" * 3 + "nan,1\n", "row 3 are no probabilities"),
        ("negative,positive\n.5,.5\nhigh,.5\n.5,.5\n.5,.5\n", "line 3"),
        ("row,negative,positive\n1,0,1\n2,0,1\n3,0,1\n4,0,1\n", "rows of sst2: 0"),
        ("row,negative,positive\n0,0,1\n1,0,1\n1,0,1\n2,0,1\n3,0,1\n", "twice"),
        ("row,negative,positive\n" + "".join(f"{n},0,1\n" for n in range(5)), "counts other rows"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(make, tmp_path, content, cause):
    (tmp_path / "judge.csv").write_text(content)
    with pytest.raises(HardBenchError, match=cause):
        read_probabilities(tmp_path / "judge.csv", make(TEXTS, [1, 0, 1, 0]))


def test_suspects_follow_the_chosen_judges_and_stand_until_others_are_chosen(
    workspace, make, tmp_path
):
    labels, path = np.array([0, 1] * 50), tmp_path / "mine.npy"
    source = make([f"a {['dull', 'fine'][row % 2]} film {row}" for row in range(100)], labels)
    np.save(path, np.eye(2)[labels ^ np.isin(np.arange(100), [7, 20])])
    assert not ensure_suspects(workspace, source).flagged.any()
    found = ensure_suspects(workspace, source, [str(path)])
    assert np.flatnonzero(found.flagged).tolist() == [7, 20]
    assert "mine.npy@" in found.method and str(tmp_path) not in found.method
    assert ensure_suspects(workspace, source).header == found.header
    with pytest.raises(HardBenchError, match="only sst2's training rows"):
        judge_rows(workspace, source, found.header)

    words = ensure_suspects(workspace, source, ["tfidf"])
    both = ensure_suspects(workspace, source, ["tfidf", str(path)])
    assert both.suspicion[7] == pytest.approx((words.suspicion[7] + 1) / 2)
    with pytest.raises(HardBenchError, match="takes tfidf"):
        ensure_suspects(workspace, source, ["pixels"])


@pytest.mark.filterwarnings("ignore:.*(suspect|vouch)")
def test_edited_rows_keep_their_model_as_judge_but_not_a_file(workspace, make, tmp_path):
    texts, labels = sentences(41), [0, 1] * 20
    first, edited = make(texts[:40], labels), make(texts[1:], labels)
    chosen = ensure_suspects(workspace, first, [text_model(tmp_path / "model")]).header
    assert ensure_suspects(workspace, edited).header.features == chosen.features != "tfidf"

    np.save(tmp_path / "mine.npy", np.eye(2)[labels])
    ensure_suspects(workspace, first, [str(tmp_path / "mine.npy")])
    assert ensure_suspects(workspace, edited).header.features == "tfidf"
