"""How many tokens of a row a model reads, and how the rest is counted."""

import pytest
import torch
import transformers
from datasets import Dataset
from tiny_models import text_model

from hard_bench.catalog import TASKS
from hard_bench.kinds import kind_of, token_limit
from hard_bench.kinds.tokens import length_limit
from hard_bench.models.names import locate

OWN = TASKS["sst2"].model_copy(update={"family": "own"})
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 9}


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return text_model(tmp_path_factory.mktemp("bert"))


def test_only_the_papers_texts_have_a_default_limit():
    assert [token_limit(task, None) for task in (TASKS["sst2"], OWN)] == [256, None]
    assert [token_limit(task, 9) for task in (TASKS["sst2"], OWN, TASKS["digits"])] == [9, 9, None]


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta", "mpnet", "gpt2"])
def test_the_limit_is_the_longest_input_that_the_model_takes(bert, family):
    config = transformers.AutoConfig.for_model(family, max_position_embeddings=40, **SIZES)
    model = transformers.AutoModel.from_config(config)
    limit = length_limit(None, transformers.AutoTokenizer.from_pretrained(bert), config)
    model(torch.full((1, limit), 5))
    with pytest.raises((IndexError, RuntimeError)):
        model(torch.full((1, limit + 1), 5))


@pytest.mark.parametrize(
    ("config", "lengths", "cut"),
    [
        (transformers.BertConfig(max_position_embeddings=300), [299, 300, 300], [0, 0, 1]),
        (transformers.T5Config(), [299, 300, 301], [0, 0, 0]),
        (transformers.XLNetConfig(), [299, 300, 301], [0, 0, 0]),
    ],
)
def test_a_row_counts_as_cut_only_if_it_lost_a_token(bert, config, lengths, cut):
    rows = Dataset.from_dict({"sentence": [" ".join(["lamp"] * n) for n in (297, 298, 299)]})
    examples = kind_of(OWN).encoder(OWN, locate(str(bert)), config, None).encode(rows)
    assert (examples.lengths.tolist(), examples.cut_off.tolist()) == (lengths, cut)
