"""Hub datasets, from a stand-in server. `datasets` takes its address once, hence the process."""

import io
import json
import sys

import pytest
from datasets import ClassLabel, Dataset, Features, Value
from hub_server import Repo, serve
from launching import needs_datasets_5, run
from own_datasets import delimited, imported, text_rows

from hard_bench import HardBenchError

ROWS = text_rows(30)
CASES = {
    "subset": ("lab/two", {"subset": "b"}),
    "no subset": ("lab/two", {}),
    "wrong subset": ("lab/two", {"subset": "c"}),
    "named test": ("lab/two", {"subset": "b", "test": "extra"}),
    "csv": ("lab/csv", {}),
    "absent": ("lab/absent", {}),
}
IMPORT = """
import json, sys, datasets
datasets.config.USE_PARQUET_EXPORT = False
from hard_bench import HardBenchError
from hard_bench.sources.own.importing import OwnOptions, import_data
results = {}
for case, (repo, options) in json.loads(sys.argv[1]).items():
    try:
        data = import_data(repo, "mine", OwnOptions(**options))
        tables = {split: table.to_pydict() for split, table in data.tables.items()}
        results[case] = {"task": data.task.model_dump(), **tables}
    except HardBenchError as error:
        results[case] = str(error)
print(json.dumps({**results, "torch": "torch" in sys.modules}))
"""


def parquet(rows, labels):
    features = Features({"sentence": Value("string"), "label": ClassLabel(names=["pos", "neg"])})
    buffer = io.BytesIO()
    columns = {"sentence": [text for text, _ in rows], "label": labels}
    Dataset.from_dict(columns, features).to_parquet(buffer)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    splits = {
        "train": parquet(ROWS[:20], [0, 1] * 10),
        "test": parquet(ROWS[20:24], [-1] * 4),
        "validation": parquet(ROWS[24:28], [1, 1, 1, 0]),
        "extra": parquet(ROWS[28:], [0, 1]),
    }
    files = [{"split": split, "path": f"{split}.parquet"} for split in splits]
    configs = [{"config_name": name, "data_files": files} for name in "ab"]
    two = {f"{split}.parquet": content for split, content in splits.items()}
    two["README.md"] = f"---\n{json.dumps({'configs': configs})}\n---\n".encode()
    words = [["NA", "None"], *text_rows(30, labels=["None", "Some"])]
    with serve() as hub:
        hub.repos["lab/two"] = Repo(two)
        hub.repos["lab/csv"] = Repo({"rows.csv": delimited([["text", "label"], *words]).encode()})
        home = str(tmp_path_factory.mktemp("hf"))
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_HOME": home}
        done = run(sys.executable, "-c", IMPORT, json.dumps(CASES), env=env)
        return {**json.loads(done.stdout), "commit": hub.repos["lab/two"].sha}


def test_a_subset_keeps_its_label_order_and_takes_the_labelled_split_for_testing(results):
    data = results["subset"]
    assert data["task"]["labels"] == ["pos", "neg"]
    assert data["task"]["source"] == f"lab/two (b) at commit {results['commit'][:12]}"
    assert data["train"] == {"sentence": [text for text, _ in ROWS[:20]], "label": [0, 1] * 10}
    assert data["task"]["tests"]["test"]["name"] == "validation"
    assert data["test"]["label"] == [1, 1, 1, 0]
    assert results["named test"]["test"]["label"] == [0, 1]


def test_a_csv_on_the_hub_keeps_words_that_look_missing(results):
    data = results["csv"]
    assert data["task"]["labels"] == ["None", "Some"]
    assert "NA" in data["train"]["text"] + data["test"]["text"]
    assert data["task"]["tests"]["test"]["name"] == "held-out"


def test_mistakes_name_their_fix(results):
    assert "several subsets. Choose one of a, b, for example: --subset a" in results["no subset"]
    assert "has no subset c" in results["wrong subset"]
    assert "no file or folder lab/absent, and the Hub shows no dataset" in results["absent"]
    with pytest.raises(HardBenchError, match="cannot be read from the Hub"):
        imported("lab/two")


@needs_datasets_5
def test_importing_needs_no_torch(results):
    assert results["torch"] is False
