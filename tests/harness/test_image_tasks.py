"""The image tasks, through the harness's multimodal back end."""

import json
import re
from pathlib import Path

import pytest
import torch
import transformers
from language_tasks import language_model
from lm_eval.models.hf_vlms import HFMultimodalLM

import hard_bench
from hard_bench import HardBenchError
from hard_bench.harness.answers import named_probabilities

TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {% for part in m.content %}"
    "{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}{{ '\n' }}{% endfor %}"
    "assistant:"
)


@pytest.fixture(scope="module")
def vision_model(tmp_path_factory):
    folder = language_model(tmp_path_factory.mktemp("models") / "vision")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"pad_token": "<pad>", "extra_special_tokens": ["<image>"]})
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    small |= {"num_attention_heads": 2}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(image_size=16, patch_size=8, **small),
        text_config=transformers.LlamaConfig(vocab_size=len(tokenizer), **small),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        vision_feature_layer=-1,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.LlavaForConditionalGeneration(config).save_pretrained(folder)
    transformers.LlavaProcessor(
        transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16),
        tokenizer,
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=TEMPLATE,
    ).save_pretrained(folder)
    return folder


@pytest.fixture
def ask(evaluate, vision_model, monkeypatch):
    monkeypatch.setenv("HARD_BENCH_HOME", "hard-bench")
    model = {"model": "hf-multimodal", "model_args": {"pretrained": vision_model}}
    return lambda *tasks, **flags: evaluate(*tasks, **model, bootstrap_iters=0, **flags)


@pytest.mark.parametrize(
    ("name", "form", "chat"), [("cifar10", "", False), ("cifar100", "_random", True)]
)
def test_the_model_gets_each_demonstrations_image_beside_its_label(
    name, form, chat, standin, ask, monkeypatch
):
    task, given = standin(name), []
    encode = HFMultimodalLM.tok_batch_multimodal_encode

    def watched(self, prompts, images, **options):
        given.extend(zip(prompts, images, strict=True))
        return encode(self, prompts, images, **options)

    monkeypatch.setattr(HFMultimodalLM, "tok_batch_multimodal_encode", watched)
    ask(f"hardbench_{name}{form}", limit=2, batch_size=2, apply_chat_template=chat)
    data = hard_bench.load(f"{name}{form or '_loss'}")
    words = [label.replace("_", " ") for label in task.labels]
    word_of = {row["img"].tobytes(): words[row["label"]] for row in data["train"]}
    for prompt, (*shown, _) in given:
        answers = re.findall(r"Answer:(?:\nassistant:)? (.+)\n", prompt)
        assert answers == [word_of[image.tobytes()] for image in shown]
        assert len(set(answers)) == prompt.count("<image>") - 1 == 10
        assert ", ".join(words) in prompt
    asked = {images[-1].tobytes() for _, images in given}
    assert asked == {image.tobytes() for image in data["test"][:2]["img"]}


def test_more_pictures_than_the_context_holds_are_refused(standin, evaluate, vision_model, ask):
    standin("cifar10")
    flags = {"model": "hf-multimodal", "limit": 2, "bootstrap_iters": 0}
    flags["model_args"] = {"pretrained": vision_model, "max_length": 256}
    with pytest.raises(HardBenchError, match="--num_fewshot") as refusal:
        evaluate("hardbench_cifar10", **flags)
    fitting = int(re.search(r"--num_fewshot (\d+)", str(refusal.value))[1])
    samples = evaluate("hardbench_cifar10", num_fewshot=fitting, **flags)["samples"]
    processor = transformers.AutoProcessor.from_pretrained(vision_model)
    for sample in samples["hardbench_cifar10"]:
        ((prompt, _, media),) = sample["arguments"]
        images = [torch.zeros(3, 16, 16)] * len(media["visual"])
        assert len(processor(images=images, text=prompt)["input_ids"][0]) + 16 <= 256


def test_compare_and_the_report_count_the_labels_that_were_named(
    standin, ask, command, monkeypatch
):
    task = standin("cifar10")
    labels = hard_bench.load("cifar10_loss", home="hard-bench")["test"]["label"]

    def answer(self, requests):
        """Right for half of the questions, and of the others, two name nothing."""
        names = [task.labels[(labels[n] + (n >= 6)) % 10] for n in range(10)]
        return [f"It is a {name.title()}." for name in names] + ["No idea."] * 2

    monkeypatch.setattr(HFMultimodalLM, "generate_until", answer)
    forms = ("hardbench_cifar10", "hardbench_cifar10_random", "hardbench_cifar10_easiest")
    for name in forms:
        own = ask(name, out="out", num_fewshot=2)["results"][name]
        assert (own["acc,none"], own["no_label,none"]) == pytest.approx((1 / 2, 1 / 6))
    (found,) = json.loads(command("compare", "out", "--json"))["models"][0]["tasks"]
    assert [side["accuracy"] for side in found["selections"].values()] == [0.5] * 3
    (result,) = json.loads(command("report", "--json"))["tasks"][0]["results"]
    assert (result["chance"], len(result["curve"][0]["selections"])) == (0.1, 3)
    assert result["parts"]["robustness"]["status"] == "does not apply"
    command("leaderboard")

    with pytest.raises(HardBenchError, match="no `perturb` option"):
        ask(forms[0], metadata={"perturb": True})
    Path("mine").mkdir()
    command("register", "--to", "mine")
    assert not Path("mine/hardbench_cifar10_hardtest.yaml").exists()


@pytest.mark.parametrize(
    ("reply", "named"),
    [
        (" Woman.", "woman"),
        ("Two foxes beside a man", "fox"),
        ("a pickup_truck", "pickup truck"),
        ("A PICKUP", "pickup"),
        ("a mango, or a human", None),
        ("", None),
    ],
)
def test_the_first_whole_label_in_a_reply_counts(reply, named):
    words = ["man", "woman", "pickup", "pickup truck", "fox"]
    assert named_probabilities(reply, words) == [float(word == named) for word in [*words, None]]
