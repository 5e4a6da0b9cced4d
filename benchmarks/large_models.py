"""Measures the memory that `regenerate` needs for a language model. Linux only.

    python benchmarks/large_models.py small        # SmolLM2 in float32, on 100 rows
    python benchmarks/large_models.py sharded      # Two processes with --shard, beside one without
    python benchmarks/large_models.py 7b           # Llama 2 7B's shape in bfloat16: a 13.5 GB file

Each runs the real command with --epochs 0, on generated rows. It exits with 1 if it misses its
target. docs/guides/large-models.md has the figures.
"""

import argparse
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from measuring import print_table, resident_bytes

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Each is one token, for SmolLM2 too.
WORDS = "the a red green blue cat dog bird runs sleeps eats and then under over house tree".split()  # noqa: SIM905


def llama_config(layers: int = 32, narrower: int = 1) -> Any:
    """Llama 2 7B's shape, with every width divided by `narrower`."""
    from transformers import LlamaConfig

    return LlamaConfig(
        vocab_size=32000 // narrower,
        hidden_size=4096 // narrower,
        intermediate_size=11008 // narrower,
        num_attention_heads=max(32 // narrower, 1),
        num_hidden_layers=layers,
        max_position_embeddings=4096,
        dtype="bfloat16",
    )


def write_model(folder: Path, config: Any) -> None:
    """Writes a checkpoint of random bfloat16 weights, with a file for each layer."""
    import torch
    import transformers
    from safetensors.torch import save_file
    from tokenizers import Tokenizer, models, pre_tokenizers

    with torch.device("meta"):
        empty = transformers.AutoModelForCausalLM.from_config(config)
    files: dict[str, dict[str, torch.Size]] = {}
    for name, weight in empty.named_parameters():
        file = ".".join(name.split(".")[:3]) + ".safetensors"
        files.setdefault(file, {})[name] = weight.shape
    folder.mkdir(parents=True, exist_ok=True)
    generator = torch.Generator().manual_seed(0)

    def drawn(shape: torch.Size) -> torch.Tensor:
        scale = len(shape) == 1
        return torch.empty(shape).normal_(float(scale), 0.02, generator=generator).bfloat16()

    for file, shapes in files.items():
        save_file({name: drawn(shape) for name, shape in shapes.items()}, folder / file)
    index = {name: file for file, shapes in files.items() for name in shapes}
    text = json.dumps({"metadata": {}, "weight_map": index})
    (folder / "model.safetensors.index.json").write_text(text)
    ids = {word: number for number, word in enumerate(["<unk>", "<s>", "</s>", *WORDS])}
    core = Tokenizer(models.WordLevel(ids, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    ends = {"bos_token": "<s>", "eos_token": "</s>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **ends).save_pretrained(folder)
    # Last, as it marks the folder as whole.
    config.save_pretrained(folder)


def write_rows(path: Path, count: int, longest: int) -> Path:
    """Prompts and answers of random words. Together they have a fifth of `longest`, up to all."""
    rng = random.Random(0)

    def words(most: int) -> str:
        return " ".join(rng.choices(WORDS, k=rng.randint(most // 5, most)))

    rows = (
        {"prompt": words(longest // 4), "completion": " " + words(longest * 3 // 4)}
        for _ in range(count)
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def regenerate(rows: Path, home: Path, *flags: object, processes: int = 1) -> list[dict[str, Any]]:
    """Runs the command, and gives each process's figures. The first also has the scores."""
    from hard_bench.records.scores import Scores
    from hard_bench.records.workspace import Workspace

    launcher: list[object] = [sys.executable]
    if processes > 1:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        launcher += ["-m", "accelerate.commands.launch", "--multi_gpu"]
        launcher += ["--num_processes", processes, "--main_process_port", port]
    command = [rows, "--no-test", "--epochs", 0, "--k", 1, "--home", home, *flags]
    words = [*launcher, __file__, "--watch", home, *command]
    subprocess.run(list(map(str, words)), check=True, stdout=sys.stderr)
    figures = [json.loads(Path(f"{home}-{rank}.json").read_text()) for rank in range(processes)]
    scores = Scores.read(Workspace(home).scores_path(rows.stem, "local"))
    figures[0] |= {name: scores.values(name) for name in ("loss", "gradnorm")}
    return figures


def _watched_command(home: str, arguments: list[str]) -> None:
    """What `regenerate.py` runs. It notes its peak memory, and the weights that it stores."""
    from hard_bench.cli import regenerate_main
    from hard_bench.models import from_transformers
    from hard_bench.training.sharding import held_bytes

    figures, load, began = {}, from_transformers.load_causal_lm, time.monotonic()

    def watched_load(request: Any) -> Any:
        before, model = resident_bytes("RssAnon"), load(request)
        # The system's figure, at the first load, beside the model's own.
        figures.setdefault("loaded", resident_bytes("RssAnon") - before)
        figures.update(held=held_bytes(model), weights=sum(x.nbytes for x in model.parameters()))
        return model

    from_transformers.load_causal_lm = watched_load
    sys.argv = ["regenerate.py", *arguments]
    try:
        regenerate_main()
    finally:
        figures.update(peak=resident_bytes(), seconds=time.monotonic() - began)
        Path(f"{home}-{os.environ.get('RANK', 0)}.json").write_text(json.dumps(figures))


def small(folder: Path, options: argparse.Namespace) -> bool:
    rows = write_rows(folder / "rows.jsonl", options.rows or 100, 320)
    (run,) = regenerate(rows, folder / "one", "--predictor", options.predictor or SMALL_MODEL)
    return _report_peak(run, 2.0)


def seven_billion(folder: Path, options: argparse.Namespace) -> bool:
    model = options.keep_model or folder / "model"
    if not (model / "config.json").is_file():
        write_model(model, llama_config(options.layers))
    rows = write_rows(folder / "rows.jsonl", options.rows or 4, 64)
    (run,) = regenerate(rows, folder / "one", "--predictor", model, "--precision", "bfloat16")
    print(f"Losses: {run['loss']}\nGradient norms: {run['gradnorm']}")
    return _report_peak(run, 18.0)


def sharded(folder: Path, options: argparse.Namespace) -> bool:
    if not (model := options.predictor):
        write_model(model := folder / "model", llama_config(options.layers, narrower=8))
    rows = write_rows(folder / "rows.jsonl", options.rows or 25, 64)
    (one,) = regenerate(rows, folder / "one", "--predictor", model)
    two = regenerate(rows, folder / "two", "--predictor", model, "--shard", processes=2)
    runs = {"One process": one, "The first of two": two[0], "The second of two": two[1]}
    print_table(
        ["Run", "Weights stored", "Memory that loading took", "Peak"],
        [
            [name, f"{run['held'] / run['weights']:.0%}", _gb(run["loaded"]), _gb(run["peak"])]
            for name, run in runs.items()
        ],
    )
    errors = {name: abs(two[0][name] / one[name] - 1).max() for name in ("loss", "gradnorm")}
    print("\nLargest relative difference:", ", ".join(f"{k} {x:.1e}" for k, x in errors.items()))
    return all(error <= 1e-4 for error in errors.values())


def _report_peak(run: dict[str, Any], target: float) -> bool:
    cells = [len(run["loss"]), _gb(run["weights"]), _gb(run["peak"]), f"{target} GB"]
    print_table(["Rows", "Weights", "Peak", "Target", "Seconds"], [[*cells, round(run["seconds"])]])
    return run["peak"] <= target * 1e9


def _gb(size: float) -> str:
    return f"{size / 1e9:.2f} GB"


def main() -> int:
    if sys.argv[1:2] == ["--watch"]:
        _watched_command(sys.argv[2], sys.argv[3:])
    cases = {"small": small, "sharded": sharded, "7b": seven_billion}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=cases)
    parser.add_argument("--rows", type=int, help="default: 100, 25 and 4, by the case")
    parser.add_argument("--layers", type=int, default=32, help="of a generated model")
    parser.add_argument("--predictor", help="another model, for small or sharded")
    parser.add_argument("--keep-model", type=Path, help="a folder in which 7b's model is kept")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return 0 if cases[options.case](Path(folder), options) else 1


if __name__ == "__main__":
    sys.exit(main())
