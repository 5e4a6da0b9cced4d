"""What a GPU says and what PyTorch is set to, as far as a CPU can stand in for them."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from hard_bench import HardBenchError
from hard_bench.scoring import Scorer
from hard_bench.scoring.batch import exact_float32, require_precision
from hard_bench.training.memory import Halving
from hard_bench.training.precision import autocast
from hard_bench.training.processes import fastest_precision

CUDA = torch.device("cuda")
backends = torch.backends


@pytest.mark.parametrize(
    "words",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "GET was unable to find an engine to execute this computation",
        "MPS backend out of memory",
    ],
)
def test_a_gpus_other_words_for_a_lack_of_memory_halve_the_batch(words):
    def work(rows, _):
        if len(rows) > fitting:
            raise RuntimeError(words)
        return len(rows)

    fitting, batch = 2, (np.arange(4), {"x": torch.zeros(4)})
    assert Halving()(work, *batch) == [2, 2]
    # Some of these words have other causes too, so the user must get to see them.
    fitting = 0
    with pytest.raises(HardBenchError, match=words[:30]):
        Halving()(work, *batch)


@pytest.mark.parametrize(("generation", "has_it"), [(7, False), (8, True)])
def test_a_gpu_that_only_emulates_bfloat16_is_not_given_it(monkeypatch, generation, has_it):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "_check_bf16_tensor_supported", lambda _: True)
    properties = SimpleNamespace(major=generation)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    assert fastest_precision(CUDA) == ("bfloat16" if has_it else "float32")
    if not has_it:
        with pytest.raises(HardBenchError, match="float32"):
            require_precision("bfloat16", CUDA)


def test_a_model_runs_without_cudnns_attention_and_the_setting_is_restored():
    with autocast("bfloat16", torch.device("cpu")):
        assert not backends.cuda.cudnn_sdp_enabled() and backends.cuda.flash_sdp_enabled()
    assert backends.cuda.cudnn_sdp_enabled()


def settings():
    """All that PyTorch tells of rounding float32, by its newer names and its older ones."""
    newer = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    newer += [backends.mkldnn.matmul, backends.mkldnn.conv]
    older = []
    for read in (
        torch.get_float32_matmul_precision,
        lambda: backends.cuda.matmul.allow_tf32,
        lambda: backends.cudnn.allow_tf32,
    ):
        try:
            older.append(read())
        except RuntimeError:
            older.append("raises")
    return [each.fp32_precision for each in newer], older


@pytest.fixture
def default_precision():
    yield
    backends.fp32_precision = "none"
    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = True
    backends.cuda.matmul.fp32_precision = backends.mkldnn.matmul.fp32_precision = "none"


@pytest.mark.usefixtures("default_precision")
@pytest.mark.parametrize(
    "choose",
    [
        lambda: None,
        lambda: torch.set_float32_matmul_precision("high"),
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(backends, "fp32_precision", "tf32"),
    ],
    ids=["default", "high", "medium", "allow_tf32", "for products", "for all"],
)
def test_float32_is_exact_while_scoring_however_the_user_chose_tf32(choose):
    choose()
    before = settings()
    with exact_float32(CUDA):
        assert settings() == (["ieee"] * 5, ["highest", False, False])
    assert settings() == before


@pytest.mark.usefixtures("default_precision", "seeded")
def test_scores_on_a_cpu_do_not_follow_the_users_precision_for_products():
    model = nn.Sequential(nn.Linear(512, 512), nn.Linear(512, 3))
    batch, seen = ({"input": torch.randn(64, 512)}, torch.arange(64) % 3), set()
    exact = Scorer(model)(*batch).gradnorm
    torch.set_float32_matmul_precision("medium")
    model.register_forward_hook(lambda *_: seen.add(torch.get_float32_matmul_precision()))
    assert torch.equal(Scorer(model)(*batch).gradnorm, exact) and seen == {"highest"}
