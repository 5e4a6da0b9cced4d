import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hard_bench import HardBenchError
from hard_bench.training import memory
from hard_bench.training.batches import feed
from hard_bench.training.memory import Halving, token_budget

CPU = torch.device("cpu")


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.integers(1, 40), st.integers(1, 40))
def test_halving_covers_every_row_in_order_and_does_not_fail_twice_over(count, fitting):
    def work(rows, inputs):
        if len(rows) > fitting:
            failures.append(len(rows))
            raise torch.OutOfMemoryError
        assert inputs["x"][:, 0].tolist() == rows.tolist() and inputs["shared"].shape == (1, 3)
        return rows

    rows, halving, failures = np.arange(count), Halving(), []
    inputs = {"x": torch.arange(count)[:, None].expand(-1, 3), "shared": torch.zeros(1, 3)}
    assert np.concatenate(halving(work, rows, inputs)).tolist() == rows.tolist()
    assert bool(failures) == (count > fitting)
    failures.clear()
    halving(work, rows, inputs)
    assert not failures


def test_the_cpus_own_failure_to_allocate_is_halved_down_to_one_row():
    def work(rows, _):
        tried.append(len(rows))
        torch.empty(2**60, dtype=torch.uint8)

    tried = []
    with pytest.raises(HardBenchError, match="Even one example"):
        Halving()(work, np.arange(4), {"x": torch.zeros(4)})
    assert tried == [4, 2, 1]


def test_another_error_is_not_taken_for_a_lack_of_memory():
    with pytest.raises(RuntimeError, match="must match"):
        Halving()(lambda _, x: x["x"] + torch.zeros(3), np.arange(4), {"x": torch.zeros(4)})


@pytest.mark.parametrize(
    ("width", "longest", "room", "tokens"),
    [
        (25, 10, 10**6, 2000),
        (25, 10, -5, 1),
        (25, 10, 10**12, 16384),
        (1024, 10, 10**12, 3072),
        (2048, 10, 10**12, 2048),
        (3072, 10, 10**12, 1365),
        (8200, 10, 10**12, 511),
        (25, 9000, 10**12, 16384),
    ],
)
def test_a_batch_has_the_fastest_size_that_memory_holds(monkeypatch, width, longest, room, tokens):
    # Autograd keeps the layer's input and the result of tanh: 8 bytes a token, times the width.
    model = torch.nn.Sequential(torch.nn.Linear(width, width), torch.nn.Tanh())
    lengths = np.array([3, longest, 4])
    inputs = SimpleNamespace(
        lengths=lengths, batch=lambda rows: {"input": torch.zeros(1, lengths[rows].item(), width)}
    )
    monkeypatch.setattr(memory, "memory_at_hand", lambda _: 4 * (width + 1) * width + room)
    monkeypatch.setattr(memory, "_MOST_BYTES_PER_CPU_BATCH", 2**26)
    assert token_budget(model, inputs, CPU) == tokens


def test_a_lean_model_has_smaller_batches(monkeypatch):
    # As above, a token keeps 8 bytes times the width.
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh())
    monkeypatch.setattr(memory, "_MOST_BYTES_PER_LEAN_BATCH", 8 * 64 * 30)
    rows = SimpleNamespace(lengths=np.array([9]), batch=lambda _: {"input": torch.zeros(1, 9, 64)})
    assert token_budget(model, rows, CPU) == 16384
    assert token_budget(model, rows, CPU, lean=True) == 30


def test_images_are_decoded_while_the_model_works_but_only_a_few_batches_ahead():
    def batch(rows):
        if rows[0] == 9:
            raise HardBenchError("unreadable")
        decoded.append(rows[0])
        if rows[0] == 2:
            third.set()
        return {"x": torch.from_numpy(rows)}

    decoded, third = [], threading.Event()
    fed = feed(SimpleNamespace(decodes=True, batch=batch), np.arange(10)[:, None], CPU)
    assert next(fed)[1]["x"] == 0
    assert third.wait(60) and decoded == [0, 1, 2]
    assert [next(fed)[1]["x"] for _ in range(8)] == list(range(1, 9))
    with pytest.raises(HardBenchError, match="unreadable"):
        next(fed)


def test_measuring_a_model_leaves_what_it_caches_fit_for_a_backward_pass():
    class Caching(torch.nn.Linear):
        cached = None

        def forward(self, pixels):
            if self.cached is None:
                self.cached = self.weight.square()
            return pixels @ self.cached.T

    model, inputs = Caching(3, 2, bias=False), {"pixels": torch.ones(1, 3)}
    memory.bytes_kept(model, inputs, torch.device("cpu"))
    model(**inputs).sum().backward()
    assert torch.equal(model.weight.grad, 2 * model.weight)
