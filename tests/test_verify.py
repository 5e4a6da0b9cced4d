import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hard_bench.catalog import TASKS
from hard_bench.verify import variance_explained


@pytest.fixture
def built(cli, standin, workspace):
    standin("rte")
    cli("build", "rte")
    cli("verify")
    return workspace.record("rte")


def failure(cli):
    *passed, last = json.loads(cli("verify", "--json", status=1).out)
    assert all(finding["status"] == "ok" for finding in passed)
    return last["link"], last["detail"]


def rewrite(path, change):
    pq.write_table(change(pq.read_table(path)), path)


@pytest.mark.parametrize("share", [0.0, 0.1, 0.7, 0.999])
def test_a_changed_byte_in_the_scores(cli, built, workspace, share):
    path = workspace.scores_path("rte", "paper")
    content = bytearray(path.read_bytes())
    content[int(share * len(content))] ^= 1
    path.write_bytes(content)
    link, detail = failure(cli)
    assert link == "scores" and str(path) in detail
    cli("build", "rte")
    cli("verify")


def test_a_changed_byte_in_the_authors_file(cli, built, standin):
    path = standin.mirror / "paper_scores" / TASKS["rte"].paper.gradnorm.name
    path.write_bytes(path.read_bytes().replace(b"1", b"2", 1))
    link, detail = failure(cli)
    assert link == "scores" and "not the file that the authors published" in detail


@pytest.mark.parametrize("split", ["train", "validation"])
def test_a_reordered_source(cli, built, standin, split):
    path = standin.mirror / f"glue/rte/{split}.parquet"
    rewrite(path, lambda table: table.take(np.roll(np.arange(len(table)), 1)))
    link, detail = failure(cli)
    assert link == "source" and "in another order" in detail


def test_a_source_out_of_reach_is_not_passed(cli, built, standin):
    (standin.mirror / "glue/rte/train.parquet").unlink()
    assert "not checked" in cli("verify", status=1).out


def test_a_changed_selection(cli, built, workspace):
    fields = built.model_dump(mode="json")
    fields["splits"]["gradnorm"]["rows"].reverse()
    workspace.record_path("rte").write_text(json.dumps(fields))
    assert failure(cli) == (
        "selection",
        "rte_gradnorm is not what the scores select. Rebuild it with: hard-bench build rte",
    )


@pytest.mark.parametrize(
    ("change", "link"),
    [
        (lambda record: record["origin"].update(predictor="another"), "scores"),
        (lambda record: record.update(scores_fingerprint="0"), "scores"),
        (lambda record: record["splits"]["random"].update(label_counts=[1, 31]), "selection"),
        (lambda record: record["splits"]["gradnorm"].update(k=3), "selection"),
        (lambda record: record["splits"].pop("random"), "record"),
    ],
)
def test_a_false_record(cli, built, workspace, change, link):
    fields = built.model_dump(mode="json")
    change(fields)
    workspace.record_path("rte").write_text(json.dumps(fields))
    assert failure(cli)[0] == link


def with_one_text_changed(table):
    texts = table["sentence2"].to_pylist()
    texts[5] += "!"
    return table.set_column(1, "sentence2", pa.array(texts))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.slice(1), "has 31 rows, not 32"),
        (with_one_text_changed, "Row 5 of"),
        (lambda table: table.drop_columns("row"), "lacks a column"),
        (lambda table: table.drop_columns("idx"), "has changed since it was built"),
    ],
)
def test_a_changed_parquet_file(cli, built, workspace, change, cause):
    rewrite(workspace.root / built.splits["loss"].file.path, change)
    link, detail = failure(cli)
    assert link == "parquet" and cause in detail
    cli("build", "rte")
    cli("verify")


def test_a_card_that_lists_another_file(cli, built, workspace):
    loss, random = (built.splits[name].file.path for name in ("loss", "random"))
    workspace.card_path.write_text(workspace.card_path.read_text().replace(loss, random))
    assert failure(cli)[0] == "card"


def test_a_damaged_record_is_named_and_can_be_rebuilt(cli, built, workspace):
    workspace.record_path("rte").write_text("{")
    assert failure(cli)[0] == "record"
    cli("build", "rte")
    cli("verify")


def test_nothing_to_verify_is_no_success(cli):
    assert "holds no task" in cli("verify", status=2).err


def test_variance_explained_is_a_regressions_r_squared():
    from sklearn.linear_model import LinearRegression

    rng = np.random.default_rng(0)
    labels = rng.integers(0, 5, 200)
    scores, classes = rng.normal(size=200) + 0.3 * labels, np.eye(5)[labels]
    found, shuffled = variance_explained(scores, labels)
    assert found == pytest.approx(LinearRegression().fit(classes, scores).score(classes, scores))
    shuffles = [variance_explained(rng.permutation(scores), labels)[0] for _ in range(2000)]
    assert shuffled == pytest.approx(np.mean(shuffles), rel=0.05)
