"""What a review and `export --clean` do for a dataset in which 8% of the labels were flipped.

python benchmarks/cleaning.py {sst2,flowers} FOLDER [--rows N] [--judge MODEL] [--seed N]

It runs the commands of docs/tutorials/your-own-data.md in FOLDER, and goes on from what is already
there. No person reviews anything: this script knows the flips, and gives its verdicts as a model's.

flowers needs $HARD_BENCH_DATA/flowers/{train,test}.parquet, with TensorFlow's flower_photos as
`image`, `label` and `file` (<class>/<name>.jpg).
"""

import argparse
import io
import json
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from measuring import print_table
from PIL import Image
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize

from hard_bench import cli
from hard_bench.catalog import TASKS
from hard_bench.sources import open_source
from hard_bench.sources.locations import mirror

FLIPPED_SHARE = 0.08
# Not the judges, whose mistakes a learner would otherwise share.
TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_ENCODER = "mobilenetv3_small_100.lamb_in1k"


@dataclass(frozen=True)
class Data:
    source: str
    # The column that names a row, in the export and in the review's sheet.
    key: str
    sheet_key: str
    # Both have `input` and `truth`, and the user's rows also their noisy `label`, by key.
    rows: pd.DataFrame
    test: pd.DataFrame


def with_flips(rows, seed):
    rng, names = np.random.default_rng(seed), sorted(set(rows.truth))
    labels = rows.truth.to_list()
    for row in rng.choice(len(rows), round(FLIPPED_SHARE * len(rows)), replace=False):
        labels[row] = rng.choice([name for name in names if name != labels[row]])
    return rows.assign(label=labels)


def sst2(size, seed):
    source = open_source(TASKS["sst2"])
    train, test = (
        pd.DataFrame(
            {"input": list(s["sentence"]), "truth": np.take(source.task.labels, s["label"])}
        )
        for s in (source.train, source.tests["test"])
    )
    rows = with_flips(train.sample(size, random_state=seed), seed)
    rows.index = pd.Index([f"r{position:05}" for position in rows.index], name="id")
    rows[["input", "label"]].rename(columns={"input": "text"}).to_csv("reviews.csv")
    return Data("reviews.csv", "id", "own_id", rows, test)


def flowers(size, seed):
    if mirror() is None:
        sys.exit(__doc__)
    train, test = (
        pd.DataFrame(
            {
                "input": [image["bytes"] for image in table.image],
                "truth": table.file.str.partition("/")[0],
                "name": table.file.str.replace("/", "-"),
            }
        )
        for table in (pd.read_parquet(mirror() / f"flowers/{s}.parquet") for s in ("train", "test"))
    )
    rows = with_flips(train.sample(size, random_state=seed), seed)
    rows.index = pd.Index(rows.label + "/" + rows.name, name="file")
    for file, content in rows.input.items():
        path = Path("flowers", file)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return Data("./flowers", "file", "in_file", rows.sort_index(), test)


def run(step, *arguments):
    """Runs a command unless it has run before, and notes its CPU seconds."""
    path = Path("seconds.json")
    seconds = json.loads(path.read_text()) if path.is_file() else {}
    if step not in seconds:
        before, sys.argv = time.process_time(), ["hard-bench", *arguments]
        try:
            cli.main()
        except SystemExit as ending:
            if ending.code:
                raise
        seconds[step] = round(time.process_time() - before)
        path.write_text(json.dumps(seconds))


def review(data, task, judge):
    """Fills in the sheet of suspects as a reviewer who is never wrong."""
    who = ["--reviewer", "script that knows the flips", "--as-model"]
    run("suspects", "review", task, *judge, "--export", "sheet.csv", *who)
    sheet = pd.read_csv("sheet.csv", dtype=str, keep_default_na=False)
    known = data.rows.loc[sheet[data.sheet_key]]
    is_wrong = (known.label != known.truth).to_numpy()
    sheet["verdict"] = np.where(is_wrong, "wrong", "correct")
    sheet["right_label"] = np.where(is_wrong, known.truth, "")
    sheet.to_csv("filled.csv", index=False)
    run("import", "review", task, "--import", "filled.csv")


def print_suspects(data, exported):
    flipped = (data.rows.label != data.rows.truth).to_numpy()
    suspect, held_out = exported.hb_suspect.to_numpy(bool), (exported.hb_split == "test").to_numpy()
    in_loss = exported.hb_selected_by.str.split().map(lambda names: "loss" in names).to_numpy()
    everything = np.ones_like(flipped)
    print_table(
        ["Rows", "Count", "Flipped", "Precision", "Recall"],
        [
            [
                title,
                chosen.sum(),
                (chosen & flipped).sum(),
                f"{flipped[chosen].mean():.1%}",
                f"{chosen[flipped & among].mean():.1%}",
            ]
            for title, chosen, among in [
                ("All", everything, everything),
                ("Suspects", suspect, everything),
                ("Suspects among the held-out rows", suspect & held_out, held_out),
                ("The loss split", in_loss, everything),
            ]
        ],
    )


@torch.no_grad()
def text_features(texts):
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(TEXT_ENCODER)
    model, means = AutoModel.from_pretrained(TEXT_ENCODER).eval(), []
    order = np.argsort([len(text) for text in texts])
    for batch in np.array_split(order, len(texts) // 32):
        tokens = tokenizer([texts[i].strip() for i in batch], padding=True, return_tensors="pt")
        mask = tokens["attention_mask"][..., None]
        means.append((model(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1))
    return torch.cat(means).numpy()[np.argsort(order)]


@torch.no_grad()
def image_features(images):
    import timm

    model = timm.create_model(IMAGE_ENCODER, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    pixels = (transform(Image.open(io.BytesIO(image)).convert("RGB")) for image in images)
    return torch.cat([model(each[None]) for each in pixels]).numpy()


def learners(data):
    """By name, the features of the user's rows and then of the test rows."""
    inputs = [*data.rows.input, *data.test.input]
    is_text, path = isinstance(inputs[0], str), Path("features.npy")
    if not path.is_file():
        np.save(path, (text_features if is_text else image_features)(inputs))
    frozen = np.load(path)
    found = {TEXT_ENCODER if is_text else IMAGE_ENCODER: normalize(frozen - frozen.mean(0))}
    if is_text:
        words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit(data.rows.input)
        found["TF-IDF"] = words.transform(inputs)
    return found


def print_accuracies(data, exported, cleaned):
    """Of a logistic regression on every row, tested on rows that Hard-Bench never saw."""
    versions = {
        "With the flips": data.rows.label,
        "Suspects dropped, with no review": data.rows.label[~exported.hb_suspect.to_numpy(bool)],
        "Cleaned": cleaned.label,
        "With no flips": data.rows.truth,
    }
    draws = np.random.default_rng(0).integers(len(data.test), size=(2000, len(data.test)))
    table = []
    for name, features in learners(data).items():
        first = None
        for title, labels in versions.items():
            search = GridSearchCV(
                LogisticRegression(max_iter=500),
                {"C": [1, 3, 10, 30]},
                scoring="neg_log_loss",
                cv=3,
            )
            search.fit(features[data.rows.index.get_indexer(labels.index)], labels.to_list())
            right = search.predict(features[len(data.rows) :]) == data.test.truth.to_numpy()
            first = right if first is None else first
            gain = 100 * (right.astype(float) - first)
            low, high = np.percentile(gain[draws].mean(1), [2.5, 97.5])
            wrong = (labels != data.rows.truth[labels.index]).sum()
            interval = f"{gain.mean():+.1f} ({low:+.1f}, {high:+.1f})"
            table.append([name, title, len(labels), wrong, f"{100 * right.mean():.1f}", interval])
    print_table(["Features", "Labels", "Rows", "Wrong", "Accuracy", "Gain (95% interval)"], table)


def print_predictor(data, name):
    """How well the default predictor learned, by the true labels of the held-out rows."""
    from accelerate import Accelerator

    from hard_bench.models.loading import load_classifier
    from hard_bench.records.workspace import Workspace
    from hard_bench.splits.tasks import find_task
    from hard_bench.training.loop import predict

    workspace, path = Workspace.for_command(), Path("predicted.npy")
    task = find_task(workspace, name)
    held_out = open_source(task).tests["test"]
    if not path.is_file():
        model = load_classifier(str(workspace.predictor_dir(name)), task, seed=0)
        np.save(path, predict(model, model.encode(held_out), "float32", Accelerator()))
    guesses = np.take(task.labels, np.load(path).argmax(1))
    right = guesses == data.rows.truth[list(held_out[data.key])].to_numpy()
    print(f"\n{task.predictor.model} gets {right.mean():.1%} of {len(right)} held-out rows right.")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("dataset", choices=["sst2", "flowers"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--judge", action="append", default=[])
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(given.folder)
    data = {"sst2": sst2, "flowers": flowers}[given.dataset](given.rows, given.seed)
    task = Path(data.source).stem

    run("regenerate", "regenerate", data.source)
    print_predictor(data, task)
    review(data, task, [word for judge in given.judge for word in ("--judge", judge)])
    run("export", "export", task, "annotated.csv")
    run("clean", "export", task, "cleaned.csv", "--clean")
    exported, cleaned = (
        pd.read_csv(name, keep_default_na=False, index_col=data.key)
        for name in ("annotated.csv", "cleaned.csv")
    )
    # A row that the import left out has an empty cell.
    exported["hb_suspect"] = exported.hb_suspect.astype(str).str.lower() == "true"
    assert exported.index.equals(data.rows.index), "The export has other ids, or another order."
    print(f"\nThe export's {len(exported):,} ids and their order equal the input's.")
    print_suspects(data, exported)
    print_accuracies(data, exported, cleaned)
    print(f"\nCPU seconds: {Path('seconds.json').read_text()}")


if __name__ == "__main__":
    main()
