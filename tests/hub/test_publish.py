import io
import json
import re
import runpy
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
from hub_server import Repo
from huggingface_hub import DatasetCard
from launching import ROOT, run
from own_datasets import write_csv
from reviewing import give
from tiny_models import text_model

import hard_bench
from hard_bench import HardBenchError
from hard_bench.catalog import TASKS
from hard_bench.hub.folder import render_card
from hard_bench.review.store import ReviewStore
from hard_bench.sources import open_source

REPO = "lab/hard-bench"
LOAD_ELSEWHERE = """
import json, datasets
datasets.config.USE_PARQUET_EXPORT = False
text = datasets.load_dataset("lab/hard-bench", "mnli_loss")
images = datasets.load_dataset("lab/hard-bench", "cifar10_gradnorm", streaming=True)["train"]
first = next(iter(images))
print(json.dumps({
    "text": {name: rows.to_list() for name, rows in text.items()},
    "labels": images.features["label"].names,
    "pixels": first["img"].tobytes().hex(),
}))
"""


@pytest.fixture
def built(cli, standin, hub):
    standin("mnli")
    cli("build", "mnli")


def test_what_is_published_loads_on_another_machine(cli, built, standin, hub, tmp_path):
    task = standin("cifar10")
    cli("build", "cifar10")
    cli("publish", REPO)
    loaded = run(sys.executable, "-c", LOAD_ELSEWHERE, env={"HF_HOME": str(tmp_path / "other")})
    assert json.loads(loaded.stdout) == {
        "text": {name: rows.to_list() for name, rows in hard_bench.load("mnli_loss").items()},
        "labels": list(task.labels),
        "pixels": hard_bench.load("cifar10_gradnorm")["train"][0]["img"].tobytes().hex(),
    }
    theirs = hard_bench.load("mnli_random", shots=2, repo=REPO)["train"]
    assert theirs.to_list() == hard_bench.load("mnli_random", shots=2)["train"].to_list()


def test_one_commit_holds_the_splits_and_nothing_else(cli, built, hub, workspace):
    for stray in ("notes.txt", "data/mnli/private.parquet", "runs/x/run.json"):
        (workspace.root / stray).parent.mkdir(parents=True, exist_ok=True)
        (workspace.root / stray).write_text("mine")
    cli("publish", REPO)
    repo, record = hub.repos[REPO], workspace.record("mnli")
    data = {file.path for file in record.split_files()}
    assert repo.commits == 1
    assert set(repo.files) == {".gitattributes", "README.md", "splits/mnli.json", *data}
    card = repo.files["README.md"].decode()
    assert "config_name: mnli_scores" not in card
    assert TASKS["mnli"].paper.loss.blob_id in card and f'load_dataset("{REPO}"' in card
    with pytest.raises(HardBenchError, match="authors' scores have no licence"):
        hard_bench.load("mnli_scores", repo=REPO)
    with pytest.raises(HardBenchError, match=r"has no splits/rte\.json"):
        hard_bench.load("rte_loss", repo=REPO)


def test_repeating_changes_nothing_and_a_rebuild_replaces_its_files(cli, built, hub):
    cli("publish", REPO)
    before = dict(hub.repos[REPO].files)
    assert "up to date" in cli("publish", REPO).out
    assert hub.repos[REPO].commits == 1
    assert len(hard_bench.load("mnli_loss", repo=REPO)["train"]) == 48
    cli("build", "mnli", "--k", 2)
    assert "5 files uploaded, 3 outdated removed" in cli("publish", REPO).out
    assert len(hub.repos[REPO].files) == len(before)
    assert len(hard_bench.load("mnli_loss", repo=REPO)["train"]) == 6


def test_a_dry_run_contacts_nobody(cli, built, hub, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    assert "splits/mnli.json" in cli("publish", REPO, "--dry-run").out
    assert hub.requests == []


def test_a_repository_is_private_unless_public_is_asked_for(cli, built, hub, monkeypatch):
    cli("publish", REPO)
    cli("publish", "lab/open", "--public")
    assert hub.repos[REPO].private and not hub.repos["lab/open"].private
    cli("build", "mnli", "--k", 2)
    for flags in ([], ["--private"]):
        assert "add --public" in cli("publish", "lab/open", *flags, status=2).err
    assert "is private" in cli("publish", REPO, "--public", status=2).err
    assert hub.repos[REPO].private and [each.commits for each in hub.repos.values()] == [1, 1]
    monkeypatch.delenv("HF_TOKEN")
    assert len(hard_bench.load("mnli_loss", repo="lab/open")) == 3
    with pytest.raises(HardBenchError, match="if it is private"):
        hard_bench.load("mnli_loss", repo=REPO)


def readable(files):
    """Every name and text in some files. Parquet is unpacked, as compression hides a word."""
    texts = list(files)
    for path, content in files.items():
        if path.endswith(".parquet"):
            table = pq.read_table(io.BytesIO(content))
            texts += [str(table.to_pylist()), str(table.schema.metadata)]
        else:
            texts.append(content.decode())
    return "\n".join(texts)


def test_own_data_is_sent_only_when_it_is_named(cli, standin, hub, workspace, tmp_path):
    write_csv("patients.csv", [(f"secret {row}", "ab"[row % 2]) for row in range(60)])
    cli("regenerate", "patients.csv", "--predictor", text_model(tmp_path / "model"), "--epochs", 0)
    assert "patients" in cli("publish", REPO, status=2).err and not hub.repos
    standin("mnli")
    # As the predictor of that data is named.
    cli("regenerate", "mnli", "--predictor", text_model(tmp_path / "patients"), "--epochs", 0)
    np.save("Old_Patients-2.npy", 0.1 + 0.7 * np.eye(3)[open_source(TASKS["mnli"]).labels])
    cli("build", "mnli", "--learnable", "--drop-suspects", "--judge", "Old_Patients-2.npy")
    for names in ([], ["all"]):
        cli("publish", REPO, *names)
        sent = readable(hub.repos[REPO].files)
        assert not any(word in sent for word in ("atients", "secret", str(tmp_path)))
    ours, theirs = (hard_bench.load("mnli_scores", repo=repo)["train"] for repo in (None, REPO))
    assert theirs.to_list() == ours.to_list()
    assert sum("scores" in path for path in hub.repos[REPO].files) == 1
    cli("publish", REPO, "patients")
    assert "secret" in hard_bench.load("patients_loss", repo=REPO)["train"][0]["text"]


def test_reviewers_are_numbered_in_every_file(cli, built, standin, hub, workspace):
    def given(repo):
        rows = hard_bench.load("mnli_verdicts", repo=repo)["train"]
        return [(row["reviewer"], row["row"], row["verdict"]) for row in rows]

    store = ReviewStore(workspace, open_source(TASKS["mnli"]), "loss")
    first, second = workspace.record("mnli").splits["loss"].rows[:2]
    for verdict in [("Zofia", first, "wrong"), ("Anselm", second, "correct")]:
        give(store, *verdict)
    give(store, "Zofia", second, "correct")
    cli("publish", REPO)
    files, numbers = hub.repos[REPO].files, {"Zofia": "reviewer 1", "Anselm": "reviewer 2"}
    assert not any(name in readable(files) for name in numbers)
    assert given(REPO) == [(numbers[name], *rest) for name, *rest in given(None)]
    assert b"reviewer 1 (person, 2 rows), reviewer 2 (person, 1 row)" in files["README.md"]
    assert first not in hard_bench.load("mnli_loss_reviewed", repo=REPO)["train"]["row"]
    assert "up to date" in cli("publish", REPO).out
    cli("verify")

    # As an earlier release published it. Its names must not reach a new card.
    files["splits/mnli.json"] = workspace.record_path("mnli").read_bytes()
    standin("rte")
    cli("build", "rte")
    cli("publish", REPO, "rte")
    assert b"mnli_verdicts" in files["README.md"] and b"Zofia" not in files["README.md"]


def test_a_commit_is_tried_again_when_the_hub_has_too_many_requests(cli, built, hub, monkeypatch):
    waits = []
    monkeypatch.setattr("hard_bench.hub.publish.time", SimpleNamespace(sleep=waits.append))
    hub.busy = [{}] * 6
    assert "Too many requests" in cli("publish", REPO, status=2).err
    assert len(waits) == 5 and hub.repos[REPO].commits == 0
    hub.busy = [{"Retry-After": "7"}, {"RateLimit": '"api";r=0;t=40'}]
    cli("publish", REPO)
    assert waits[5:] == [7, 41] and hub.repos[REPO].commits == 1


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data/train.csv": b"a,b"}, "holds another dataset"),
        ({"splits/mnli.json": b"[1]", "data/mnli/train.csv": b"a,b"}, "holds another dataset"),
        ({"splits/mnli.json": b'{"format_version": 2}'}, "format version 2"),
    ],
)
def test_another_dataset_or_a_newer_one_is_not_overwritten(cli, built, hub, files, message):
    hub.repos[REPO] = Repo({"README.md": b"theirs", **files}, private=True)
    assert message in cli("publish", REPO, status=2).err
    assert hub.repos[REPO].commits == 0


def test_only_the_named_tasks_are_published_and_a_revision_is_kept_to(cli, built, standin, hub):
    standin("rte")
    cli("build", "rte")
    cli("publish", REPO, "rte")
    assert not any("mnli" in path for path in hub.repos[REPO].files)
    first = hub.repos[REPO].sha
    assert len(hard_bench.load("rte_loss", repo=REPO)["train"]) == 32
    hub.repos[REPO].files["data/rte/notes.txt"] = b"theirs"
    cli("build", "rte", "--k", 2)
    cli("publish", REPO, "rte")
    assert "data/rte/notes.txt" in hub.repos[REPO].files
    assert len(hard_bench.load("rte_loss", repo=REPO, revision=first)["train"]) == 32


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda hub, patch: patch.delenv("HF_TOKEN"), "needs a Hub token"),
        (lambda hub, patch: patch.setenv("HF_TOKEN", "hf_wrong"), "did not accept the token"),
        (lambda hub, patch: patch.setattr(hub, "read_only", True), "write access to lab"),
        (lambda hub, patch: patch.setattr(hub, "read_only", True), "Storage limit reached"),
        (lambda hub, patch: patch.setattr(hub, "drop_commits", True), "run the command again"),
    ],
)
def test_a_failure_is_one_clear_line_and_the_command_can_be_repeated(
    cli, built, hub, monkeypatch, fault, message
):
    with monkeypatch.context() as patch:
        fault(hub, patch)
        error = cli("publish", REPO, status=2).err
    assert message in error.splitlines()[-1] and error.count("Error") == 1
    cli("publish", REPO)
    assert hub.repos[REPO].commits == 1


def test_a_changed_file_is_not_published(cli, built, hub, workspace):
    (workspace.root / workspace.record("mnli").splits["loss"].file.path).write_bytes(b"x")
    assert "has changed" in cli("publish", REPO, status=2).err
    assert hub.repos == {}


def test_the_scripts_publish_their_families_into_one_repository(
    standin, hub, monkeypatch, tmp_path
):
    for family, name in (("glue", "rte"), ("cifar", "cifar100"), ("imagenet", "imagenet")):
        standin(name)
        arguments = ["--publish", REPO, "--home", str(tmp_path / family)]
        monkeypatch.setattr(sys, "argv", [family, *arguments])
        with pytest.raises(SystemExit, match="0"):
            runpy.run_path(str(ROOT / "dataset_scripts" / f"{family}.py"), run_name="__main__")
    files = hub.repos[REPO].files
    assert len(DatasetCard(files["README.md"].decode()).data["configs"]) == 9
    assert not any(b"JFIF" in content or b"JPEG" in content for content in files.values())
    assert hard_bench.load("imagenet_loss", repo=REPO)["train"][0]["image"].mode == "RGB"


def test_a_builder_serves_the_current_build(cli, standin):
    from hard_bench.dataset_scripts.glue import HardBenchGlue

    standin("mnli")
    for k in (4, 2):
        cli("build", "mnli", "--k", k)
        builder = HardBenchGlue("mnli_gradnorm")
        builder.download_and_prepare()
        data, expected = builder.as_dataset(), hard_bench.load("mnli_gradnorm")
        assert data["train"].features == expected["train"].features
        assert {n: r.to_list() for n, r in data.items()} == {
            n: r.to_list() for n, r in expected.items()
        }


def test_the_card_states_limits_and_keeps_names_as_text(cli, standin, workspace):
    standin("wnli")
    cli("build", "wnli")
    record = workspace.record("wnli")
    task = record.task.model_copy(update={"labels": ("<b>{{ 7 * 7 }}</b>", "a|b\n---\n*c*")})
    card = render_card([record.model_copy(update={"task": task})])
    assert r"| \<b\>{{ 7 \* 7 }}\</b\> 16, a\|b --- \*c\* 16 |" in card
    for fact in ("unchecked", "order unverified", "no more than chance", "CC BY 4.0", "Levesque"):
        assert fact in card


@pytest.mark.filterwarnings("ignore::hard_bench.HardBenchWarning")
@pytest.mark.parametrize("stored", ["version_1_own_data", "version_2"])
def test_an_earlier_releases_workspace_is_published_with_no_persons_name(
    cli, hub, workspace, stored
):
    shutil.copytree(ROOT / "tests/records" / stored, workspace.root)
    logs = [path.read_text() for path in workspace.root.rglob("*.jsonl")]
    names = set(re.findall(r'"(?:reviewer|writer)":"([^"]+)"', "".join(logs)))
    cli("publish", REPO, *workspace.task_names())
    sent = readable(hub.repos[REPO].files)
    assert names and not [name for name in names if re.search(rf"\b{name}\b", sent)]
    assert "channel" not in sent
