"""Pretrained BERT and RoBERTa: their tokenizers and their logits, against transformers."""

import json
import random
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer, processors
from transformers import AutoTokenizer

from locations import BIN, ROOT
from runs import TOLERANCE, json_lines_from, load_model, write_records
from test_inference import run
from test_tokenizer import awkward_texts, random_texts, tokenize

BERT, ROBERTA = "google-bert/bert-base-uncased", "FacebookAI/roberta-base"
WORDS = (ROOT / "examples" / "lighthouse.txt").read_text().split()
SMALL_FILES = ["config.json", "tokenizer*.json", "vocab.*", "merges.txt"]


def copy_of(name, folder, without=(), **settings):
    """Everything but the weights."""
    try:
        cached = Path(snapshot_download(name, allow_patterns=SMALL_FILES))
    except OSError:
        pytest.skip(f"{name} is not cached and cannot be downloaded")
    shutil.copytree(cached, folder, ignore=shutil.ignore_patterns("*.safetensors", *without))
    path = folder / "tokenizer_config.json"
    if settings:
        path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    return folder


def draw_pairs(count):
    draw = random.Random(0)
    texts = [" ".join(draw.sample(WORDS, draw.randrange(1, 16))) for _ in range(2 * count)]
    return [{"text": texts[i], "text_pair": texts[-1 - i], "label": i % 2} for i in range(count)]


@pytest.mark.parametrize(
    ("name", "without", "settings"),
    [
        (BERT, [], {}),
        (BERT, [], {"do_lower_case": False, "strip_accents": True}),
        (BERT, ["tokenizer*"], {}),
        (BERT, ["tokenizer.json"], {"strip_accents": False, "tokenize_chinese_chars": False}),
        (ROBERTA, [], {"add_prefix_space": True}),
        (ROBERTA, ["tokenizer*"], {}),
    ],
    ids=str,
)
def test_any_text_gets_transformers_ids(name, without, settings, tmp_path):
    folder = copy_of(name, tmp_path / "model", without, **settings)
    texts = [*awkward_texts()[:600], *random_texts(), " ".join(WORDS * 3), "a" * 100, "a" * 101]
    texts += ["a [MASK] b[SEP]c [cls] [UNK]", "a <mask> b</s>c <pad>", "##ing unaffable\u2603x"]
    # These letters became marks in Unicode 9, after the tables of the tokenizers package.
    texts = [text.replace("\u1885", "").replace("\u1886", "") for text in texts]
    model_type = json.loads((folder / "config.json").read_text())["model_type"]
    found = tokenize(folder, texts, model_type)
    expected = AutoTokenizer.from_pretrained(folder)(texts, verbose=False)["input_ids"]
    wrong = [
        ascii(text[:100])
        for text, ids, reference in zip(texts, found, expected, strict=True)
        if not ids["framed"] == ids["in_pieces"] == reference
    ]
    assert not wrong


def printed_records(folder, records, seq_len):
    (folder / "ds.json").write_text("{}")
    command = [BIN / "zf-train", "--config", folder / "ds.json", "--model", folder]
    command += ["--data", write_records(folder / "data.jsonl", records), "--seq-len", seq_len]
    return json_lines_from(*command, "--print-tokens")


@pytest.mark.parametrize("name", [BERT, ROBERTA])
def test_texts_and_pairs_are_framed_typed_and_cut_as_in_transformers(name, tmp_path):
    folder, pairs = copy_of(name, tmp_path / "model"), draw_pairs(100)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    singles = [{"text": pair["text"], "label": pair["label"]} for pair in pairs]
    for records, seq_len in [(pairs, 17), (pairs, 18), (singles, 9)]:
        settings = {"truncation": True, "max_length": seq_len, "return_attention_mask": False}
        assert printed_records(folder, records, seq_len) == [
            dict(tokenizer(each["text"], each.get("text_pair"), **settings), labels=each["label"])
            for each in records
        ]


def test_a_template_may_give_a_pair_any_form(tmp_path):
    folder = copy_of(BERT, tmp_path / "model", tokenizer_class="PreTrainedTokenizerFast")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A", "[CLS]:1 $B [SEP] [SEP]:1 $A:1", [("[CLS]", 101), ("[SEP]", 102)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(16)
    pairs = draw_pairs(30)
    expected = tokenizer.encode_batch([(pair["text"], pair["text_pair"]) for pair in pairs])
    found = printed_records(folder, pairs, 16)
    assert [(each["input_ids"], each["token_type_ids"]) for each in found] == [
        (each.ids, each.type_ids) for each in expected
    ]

    sizes = {
        "model_type": "bert",
        "num_hidden_layers": 1,
        "hidden_size": 12,
        "intermediate_size": 4,
    }
    (folder / "config.json").write_text(json.dumps(sizes))
    command = [BIN / "zf-train", folder, "--from-scratch", "--data", folder / "data.jsonl"]
    json_lines_from(*command, "--steps", 1, "--output", tmp_path / "output")
    assert "token_type_ids" in AutoTokenizer.from_pretrained(tmp_path / "output")("a", "b")


@pytest.mark.parametrize("name", [BERT, ROBERTA])
def test_the_published_weights_give_transformers_logits(name, tmp_path):
    """transformers reads the body as it is published, and takes only the new head from zf."""
    copy_of(name, tmp_path / "tokenizer")
    pairs, output = draw_pairs(2), tmp_path / "output"
    config = {"zf": {"freeze": ["embeddings", "encoder"]}, "bf16": {"enabled": False}}
    (tmp_path / "ds.json").write_text(json.dumps(config))
    command = [BIN / "zf-train", "--config", tmp_path / "ds.json", "--model", name, "--lr", 0]
    data = write_records(tmp_path / "pairs.jsonl", pairs)
    json_lines_from(*command, "--data", data, "--steps", 1, "--seq-len", 64, "--output", output)

    saved = load_model(output)
    model = type(saved).from_pretrained(name).eval()
    model.classifier = saved.classifier
    texts = [[pair[key] for pair in pairs] for key in ("text", "text_pair")]
    inputs = AutoTokenizer.from_pretrained(output)(*texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        logits = model(**inputs).logits
    scores = [row["scores"] for row in run("predict", output, pairs, tmp_path)]
    shutil.rmtree(output)
    found = torch.tensor([each["1"] / each["0"] for each in scores], dtype=torch.float64).log()
    assert found.tolist() == pytest.approx((logits[:, 1] - logits[:, 0]).tolist(), rel=TOLERANCE)
