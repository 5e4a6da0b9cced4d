"""Which rows the scores pick from instruction data with planted faults, and what those rows teach.

python benchmarks/instructions.py ALPACA.json FOLDER

It scores the rows with `hard-bench regenerate`, fine-tunes on each selection with TRL, and goes on
from what is already in FOLDER. Only rows with short answers are used, so that a CPU can do it.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from datasets import Dataset
from measuring import print_table
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed
from trl import SFTConfig, SFTTrainer

from hard_bench.results.estimates import LOSS, Outcomes, difference

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LONGEST_ANSWER, TEST_ROWS, SEEDS, STEPS = 160, 100, (0, 1, 2), 12
FAULTS = {"wrong facts": 0.05, "cut off": 0.05, "swapped": 0.10, "refusal": 0.05}
REFUSALS = (
    "I'm sorry, but I can't help with that request.",
    "As an AI language model, I am not able to do this task.",
    "Unfortunately I cannot answer that. Please ask me something else.",
)
# A number that does not count a list's items, and a name inside a sentence.
FACTS = (re.compile(r"(?<=\S )\d+"), re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}"))
SPLITS = ("loss", "gradnorm", "learnable")
SELECTIONS = ("random", "learnable", "longest", "highest loss")


def planted(path, tokenizer):
    """Training rows, of which a quarter have a fault, and clean test rows."""
    rng = np.random.default_rng(0)
    rows = pd.read_json(path).drop_duplicates(["instruction", "input"])
    rows = rows[[len(ids) <= LONGEST_ANSWER for ids in tokenizer(list(rows.output)).input_ids]]
    rows = rows.iloc[rng.permutation(len(rows))].assign(fault="none")
    test, train = rows[:TEST_ROWS], rows[TEST_ROWS:].reset_index(drop=True)
    pools = [sorted(set(fact.findall(" ".join(train.output)))) for fact in FACTS]

    def with_other_facts(text):
        for fact, pool in zip(FACTS, pools, strict=True):
            text = fact.sub(lambda old, pool=pool: rng.choice(np.setdiff1d(pool, old[0])), text)
        return text

    suits = {
        "wrong facts": train.output.map(lambda text: any(fact.search(text) for fact in FACTS)),
        "cut off": train.output.str.count(" ") >= 10,
    }
    for fault, share in FAULTS.items():
        free = train.index[(train.fault == "none") & suits.get(fault, True)]
        chosen = rng.choice(free, round(share * len(train)), replace=False)
        old = list(train.output[chosen])
        if fault == "swapped":
            new = old[1:] + old[:1]
        elif fault == "refusal":
            new = rng.choice(REFUSALS, len(old))
        elif fault == "cut off":
            new = [text[: len(text) // 2].rpartition(" ")[0] for text in old]
        else:
            new = list(map(with_other_facts, old))
        train.loc[chosen, "output"], train.loc[chosen, "fault"] = new, fault
    train["tokens"] = [len(ids) + 1 for ids in tokenizer(list(train.output)).input_ids]
    return train, test


def scored(train, folder):
    """Adds each row's scores, and whether it is in each split, by the commands of the guide."""
    source, home = folder / "alpaca.json", ("--home", str(folder / "hard-bench"))
    if not (folder / "scores.jsonl").is_file():
        train[["instruction", "input", "output"]].to_json(source, orient="records")
        flags = ("--predictor", MODEL, "--k", "10%", "--learnable", "--no-test")
        commands = [("regenerate", str(source), *flags)]
        for split in SPLITS:
            (folder / f"{split}.json").unlink(missing_ok=True)
            commands.append(("export", f"alpaca_{split}", str(folder / f"{split}.json")))
        for command in [*commands, ("export", "alpaca", str(folder / "scores.jsonl"))]:
            subprocess.run(
                [Path(sys.executable).with_name("hard-bench"), *command, *home], check=True
            )
    key = ["instruction", "input"]
    scores = pd.read_json(folder / "scores.jsonl", lines=True)
    train = train.merge(scores[[*key, "hb_loss", "hb_suspect"]], validate="1:1")
    for split in SPLITS:
        chosen = pd.read_json(folder / f"{split}.json").set_index(key).index
        train[split] = train.set_index(key).index.isin(chosen)
    return train


def selected(train, name, seed, budget):
    """A tenth of the rows, or as many as have the answer tokens of the learnable rows."""
    if name == "learnable":
        return train[train.learnable]
    if name == "random":
        ranked = train.sample(frac=1, random_state=seed)
    else:
        by = "tokens" if name == "longest" else "hb_loss"
        ranked = train.sort_values(by, ascending=False, kind="stable")
    if budget == "rows":
        return ranked[: round(len(train) / 10)]
    return ranked[
        : (ranked.tokens.cumsum() - train.tokens[train.learnable].sum()).abs().argmin() + 1
    ]


def as_chat(row):
    prompt = f"{row.instruction}\n\n{row.input}".strip()
    return {
        "prompt": [{"role": "user", "content": prompt}],
        "completion": [{"role": "assistant", "content": row.output}],
    }


def fine_tuned(rows, seed, tokenizer, folder):
    set_seed(seed)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    if rows is None:
        return model
    settings = SFTConfig(
        str(folder / "trainer"),
        num_train_epochs=1,
        learning_rate=1e-3,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=max(1, round(len(rows) / STEPS)),
        gradient_checkpointing=False,
        bf16=False,
        save_strategy="no",
        disable_tqdm=True,
        seed=seed,
    )
    trainer = SFTTrainer(
        model,
        settings,
        train_dataset=Dataset.from_list(list(map(as_chat, rows.itertuples()))),
        processing_class=tokenizer,
        peft_config=LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"),
    )
    trainer.train()
    return trainer.model.merge_and_unload()


@torch.inference_mode()
def answer_loss(model, tokenizer, row):
    """The mean cross-entropy of a row's answer and of the token that ends it."""
    prompt = tokenizer.apply_chat_template(as_chat(row)["prompt"], add_generation_prompt=True)
    answer = [*tokenizer(row.output).input_ids, tokenizer.eos_token_id]
    ids = torch.tensor([prompt.input_ids + answer[:-1]])
    logits = model.eval()(ids, logits_to_keep=len(answer)).logits[0]
    return torch.nn.functional.cross_entropy(logits, torch.tensor(answer)).item()


def losses_after(rows, seed, test, tokenizer, folder):
    """Each test row's loss after training on these rows. It is kept under their hash."""
    key = "untrained" if rows is None else pd.util.hash_pandas_object(rows.output).sum()
    path = folder / f"losses-{key}-{seed}.json"
    if not path.is_file():
        model = fine_tuned(rows, seed, tokenizer, folder)
        path.write_text(json.dumps([answer_loss(model, tokenizer, r) for r in test.itertuples()]))
    return json.loads(path.read_text())


def print_faults(train):
    sets = {"all": train, "suspects": train[train.hb_suspect.astype(bool)]}
    sets |= {split: train[train[split]] for split in SPLITS}
    sets |= {name: selected(train, name, 0, "rows") for name in ("highest loss", "longest")}
    print_table(
        ["Rows", "Count", "Median tokens", *FAULTS],
        (
            [name, len(rows), rows.tokens.median(), *((rows.fault == f).sum() for f in FAULTS)]
            for name, rows in sets.items()
        ),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("alpaca", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    folder, tokenizer = arguments.folder, AutoTokenizer.from_pretrained(MODEL)
    folder.mkdir(parents=True, exist_ok=True)
    train, test = planted(arguments.alpaca, tokenizer)
    train = scored(train, folder)
    print_faults(train)
    lines = [
        [
            "none",
            "untrained",
            0,
            0,
            f"{np.mean(losses_after(None, 0, test, tokenizer, folder)):.3f}",
            "",
        ]
    ]
    for budget in ("rows", "tokens"):
        outcomes = {}
        for name in SELECTIONS:
            chosen = {seed: selected(train, name, seed, budget) for seed in SEEDS}
            losses = [losses_after(rows, s, test, tokenizer, folder) for s, rows in chosen.items()]
            outcomes[name] = own = Outcomes(np.array(losses), LOSS)
            gap = difference(own, outcomes["random"])
            sizes = np.mean([(len(rows), rows.tokens.sum()) for rows in chosen.values()], axis=0)
            loss = f"{own.mean:.3f} ± {own.by_seed.std(ddof=1):.3f}"
            gap = f"{gap.value:+.3f} ({gap.low:+.3f}, {gap.high:+.3f})" if name != "random" else ""
            lines.append([budget, name, *sizes.round().astype(int), loss, gap])
            print(*lines[-1], file=sys.stderr)
    print_table(["Equal", "Selection", "Rows", "Answer tokens", "Test loss", "Minus random"], lines)


if __name__ == "__main__":
    main()
