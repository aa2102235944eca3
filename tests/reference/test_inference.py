"""zf-train eval, predict and sample, against transformers."""

import json
from collections import Counter

import pytest
import torch
from transformers import (
    AutoTokenizer,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from locations import BIN, shared
from runs import TOLERANCE, json_lines_from, load_model, write_records
from small_models import CONFIGS, FAMILIES, POSITIONS, draw_records, save_model
from test_classify import WITH_CLASSIFIER
from test_lora import adapt
from test_nf4 import round_to_nf4
from torch_training import evaluate

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The last prompt's answer meets the model's last position.
LENGTHS = [1, 37, 4, 150, 9, 2, POSITIONS - 5]


def run(subcommand, model, records, folder, *options):
    data = write_records(folder / "records.jsonl", records)
    return json_lines_from(BIN / "zf-train", subcommand, "--model", model, "--data", data, *options)


def draw_prompts(name, lengths=LENGTHS):
    return [{"input_ids": record["input_ids"]} for record in draw_records(name, lengths)]


def generate(model, ids, most, **settings):
    prompt = torch.tensor([ids])
    whole = model.generate(
        input_ids=prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=most, **settings
    )
    return whole[0, len(ids) :].tolist()


def assert_greedy_answers(model, prompts, found):
    expected = [
        generate(model, each["input_ids"], min(20, POSITIONS - len(each["input_ids"])))
        for each in prompts
    ]
    assert [answer["output_ids"] for answer in found] == expected


@pytest.mark.parametrize("name", CONFIGS)
def test_greedy_answers_are_transformers_token_for_token(name, tmp_path):
    """Three at a time, so that prompts join a batch that is under way, and reuse its rows."""
    folder, prompts = save_model(name, tmp_path / "model"), draw_prompts(name)
    found = run("sample", folder, prompts, tmp_path, "--max-tokens", 20, "--global-batch", 3)
    assert_greedy_answers(load_model(folder), prompts, found)


@pytest.mark.parametrize(
    ("name", "quantize"), [("gpt2", "none"), ("qwen3-biases-sliding", "none"), ("llama3", "nf4")]
)
def test_so_are_those_of_an_adapter_without_its_dropout(name, quantize, tmp_path):
    base, prompts = load_model(save_model(name, tmp_path / "base")), draw_prompts(name)
    base = round_to_nf4(base) if quantize == "nf4" else base
    model = adapt(base, tmp_path / "adapter", lora_dropout=0.5)
    options = ["--max-tokens", 20, "--global-batch", 3, "--quantize", quantize]
    found = run("sample", tmp_path / "adapter", prompts, tmp_path, *options)
    assert_greedy_answers(model, prompts, found)


def test_the_generation_config_gives_the_end_tokens_and_the_penalty(tmp_path):
    folder, prompts = save_model("qwen2", tmp_path / "model"), draw_prompts("qwen2")
    ends = list(range(0, 600, 20))
    settings = {"eos_token_id": ends, "repetition_penalty": 1.7}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    found = run("sample", folder, prompts, tmp_path, "--max-tokens", 20)
    assert_greedy_answers(load_model(folder), prompts, found)
    stopped = [answer["stopped"] for answer in found]
    assert stopped == [answer["output_ids"][-1] in ends for answer in found]
    assert set(stopped) == {True, False}


@pytest.mark.parametrize(("top_k", "top_p"), [(0, 1), (9, 1), (0, 0.6), (12, 0.8)])
def test_tokens_are_drawn_as_often_as_transformers_would(top_k, top_p, tmp_path):
    draws, temperature = 4000, 0.4
    folder, [prompt] = save_model("gpt2", tmp_path / "model"), draw_prompts("gpt2", [3])
    options = ["--temperature", temperature, "--top-k", top_k, "--top-p", top_p, "--max-tokens", 1]
    found = run("sample", folder, [prompt] * draws, tmp_path, *options)
    counts = Counter(answer["output_ids"][0] for answer in found)

    scores = load_model(folder)(torch.tensor([prompt["input_ids"]])).logits[:, -1].detach()
    for warper in (
        TemperatureLogitsWarper(temperature),
        TopKLogitsWarper(top_k or scores.shape[1]),
        TopPLogitsWarper(top_p),
    ):
        scores = warper(None, scores)
    expected = scores[0].softmax(0) * draws
    assert set(expected.ge(20).nonzero()[:, 0].tolist()) <= counts.keys()
    assert all(expected[token] > 0 for token in counts)
    common = expected >= 5
    seen = torch.tensor([counts[token] for token in range(len(expected))])
    chi_squared = ((seen - expected) ** 2 / expected)[common].sum()
    assert chi_squared < common.sum() + 5 * (2 * common.sum()) ** 0.5


@pytest.mark.parametrize("name", ["gpt2", "mistral", "granite-biases-tied"])
def test_eval_gives_transformers_loss_and_accuracy(name, tmp_path):
    folder, records = save_model(name, tmp_path / "model"), draw_records(name, [5, 150, 37, 9, 300])
    [found] = run("eval", folder, records, tmp_path, "--global-batch", 2)
    expected = evaluate(load_model(folder), records, 0)
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=TOLERANCE)


@pytest.mark.parametrize("family", [family for family in FAMILIES if family in WITH_CLASSIFIER])
def test_predictions_are_transformers_in_file_order(family, tmp_path):
    name = next(name for name, config in CONFIGS.items() if config["model_type"] == family)
    labels = dict(enumerate(["spam", "ham", "eggs"]))
    folder = save_model(name, tmp_path / "model", id2label=labels, pad_token_id=600)
    prompts, model = draw_prompts(name), load_model(folder)
    prompts[1]["input_ids"] += [600, 600]
    found = run("predict", folder, prompts, tmp_path, "--global-batch", 4)
    for prediction, prompt in zip(found, prompts, strict=True):
        scores = model(torch.tensor([prompt["input_ids"]])).logits[0].softmax(0).tolist()
        expected = dict(zip(labels.values(), scores, strict=True))
        assert prediction["scores"] == pytest.approx(expected, abs=TOLERANCE)
        assert prediction["label"] == max(expected, key=expected.get)


def test_a_chat_model_answers_real_instructions_as_under_transformers(tmp_path):
    try:
        tokenizer = AutoTokenizer.from_pretrained(CHAT_MODEL)
    except OSError:
        pytest.skip(f"{CHAT_MODEL} is not cached and cannot be downloaded")
    records = json.loads(shared("instruct/dolly_alpaca_1000.json").read_text())[:1]
    records.append({"instruction": "Say yes \N{PARROT}", "input": "One word."})
    options = ["--precision", "fp32", "--max-tokens", 12]
    found, model = run("sample", CHAT_MODEL, records, tmp_path, *options), load_model(CHAT_MODEL)
    for answer, record in zip(found, records, strict=True):
        question = "\n\n".join(filter(None, [record["instruction"], record["input"]]))
        chat = [{"role": "user", "content": question}]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        assert answer["output_ids"] == generate(model, ids, 12)
        assert answer["text"] == tokenizer.decode(answer["output_ids"], skip_special_tokens=True)
