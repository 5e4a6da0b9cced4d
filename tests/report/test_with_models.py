import json

import pytest
import torch
import transformers
from tiny_models import text_model

from hard_bench.splits.build import build_task


def test_the_toxic_share_is_the_named_classifiers(standin, workspace, cli, tmp_path):
    from hard_bench import load

    build_task(workspace, standin("sst2"))
    folder = text_model(tmp_path / "judge", id2label={0: "Rude", 1: "fine"}, initializer_range=1.0)
    assert "Rude, fine. Name" in cli("report", "--toxicity", folder, status=2).err
    output = cli("report", "--json", "--toxicity", folder, "--toxic-label", "rude").out
    found = json.loads(output)["tasks"][0]["hard_set"]["toxicity"]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for selection in ("random", "loss"):
        texts = load(f"sst2_{selection}")["train"]["sentence"]
        with torch.no_grad():
            rude = [model(**tokenizer(t, return_tensors="pt")).logits.argmax() == 0 for t in texts]
        assert 0 < sum(rude) < len(rude)
        (row,) = (row for row in found["tables"]["toxic text"] if row["split"] == selection)
        assert row["share_of_rows"] == pytest.approx(sum(rude) / len(rude))
    assert str(tmp_path) not in found["model"]

    def stored():
        return json.loads(cli("report", "--json").out)["tasks"][0]["hard_set"]["toxicity"]

    assert stored() == found
    cli("build", "sst2", "--k", 2)
    assert stored()["status"] == "not measured"


def test_a_model_with_no_trained_head_judges_nothing(cli, tmp_path):
    folder = text_model(tmp_path / "judge")
    transformers.AutoModel.from_pretrained(folder).save_pretrained(folder)
    assert "classifier.weight" in cli("report", "--toxicity", folder, status=2).err
    assert "Cannot load the model" in cli("report", "--toxicity", "no/such", status=2).err
