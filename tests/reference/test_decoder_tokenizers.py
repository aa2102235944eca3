"""The newer decoders' tokenizers, in the forms that are published, against AutoTokenizer."""

import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Regex, Tokenizer, pre_tokenizers
from transformers import AutoTokenizer, GemmaTokenizer, GPTNeoXTokenizer, Qwen3_5Tokenizer

import vocabularies
from locations import shared
from test_tokenizer import awkward_texts, then_bytes, tokenize, trained

TEXTS = [" Hi  there,\n\n1. twoWords/\n<bos>DON'T e\u0301\u0915\u094d\u0915\u093f 12345"]
TEXTS += awkward_texts()[:700]

# gpt-oss and Phi-4-mini split so, and Mistral's tekken does without the contractions.
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LEAD, CONTRACTION = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
REST = r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def by_case(ending, digits):
    words = f"{LEAD}{UPPER}*{LOWER}+{ending}|{LEAD}{UPPER}+{LOWER}*{ending}"
    return then_bytes(pre_tokenizers.Split(Regex(f"{words}|{digits}{REST}"), "isolated"))


def of_class(kind, tokenizer):
    model = json.loads(tokenizer.to_str())["model"]
    return kind(vocab=model["vocab"], merges=list(map(tuple, model["merges"]))).backend_tokenizer


def llama2():
    return Tokenizer.from_str(vocabularies.read_json(shared("tokenizers/llama2/tokenizer.json")))


def unsplit():
    """Its tokens cross every border, so any other split gives other ids."""
    return trained(then_bytes())


def split_by(pre_tokenizer):
    tokenizer = unsplit()
    tokenizer.pre_tokenizer = pre_tokenizer
    return tokenizer


# The class that a family's folders name, and what their tokenizer.json holds.
FORMS = {
    "gemma3_text": ("GemmaTokenizer", lambda: of_class(GemmaTokenizer, llama2())),
    "phi3": ("LlamaTokenizer", llama2),
    "ministral3": ("LlamaTokenizerFast", lambda: split_by(by_case("", r"\p{N}"))),
    "gpt_oss": ("PreTrainedTokenizerFast", lambda: split_by(by_case(CONTRACTION, r"\p{N}{1,3}"))),
    "qwen3_5": ("Qwen2Tokenizer", lambda: of_class(Qwen3_5Tokenizer, unsplit())),
    "gpt_neox": ("GPTNeoXTokenizer", lambda: of_class(GPTNeoXTokenizer, unsplit())),
    "granite": ("GPT2Tokenizer", lambda: split_by(then_bytes(pre_tokenizers.Digits(True)))),
}


def assert_ids_agree(folder, model_type, texts=TEXTS):
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    reference = AutoTokenizer.from_pretrained(folder)
    found = tokenize(folder, texts, model_type)
    bare = reference(texts, add_special_tokens=False)["input_ids"]
    assert [ids["chat"] for ids in found] == bare
    assert [ids["framed"] for ids in found] == reference(texts)["input_ids"]


@pytest.mark.parametrize("model_type", FORMS)
def test_a_familys_form_gets_the_ids_of_transformers(model_type, tmp_path):
    name, make = FORMS[model_type]
    make().save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": name}))
    assert_ids_agree(tmp_path, model_type)


def test_opt_has_only_a_vocabulary_and_merges_and_begins_with_its_end_token(tmp_path):
    tokenizer = unsplit()
    tokenizer.add_special_tokens(["</s>"])
    tokenizer.model.save(str(tmp_path))
    vocab = tmp_path / "vocab.json"
    vocab.write_text(json.dumps(tokenizer.get_vocab()))
    settings = dict.fromkeys(["bos_token", "eos_token", "unk_token"], "</s>")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings | {"add_bos_token": True}))
    assert_ids_agree(tmp_path, "opt")
    assert tokenize(tmp_path, ["a"], "opt")[0]["framed"][0] == tokenizer.token_to_id("</s>")


@pytest.mark.parametrize(
    ("name", "model_type"),
    [
        ("EleutherAI/pythia-70m", "gpt_neox"),
        ("allenai/OLMo-2-0425-1B-Instruct", "olmo2"),
    ],
)
def test_a_published_tokenizer_gets_the_ids_of_transformers(name, model_type, tmp_path):
    for file in "tokenizer.json", "tokenizer_config.json":
        try:
            shutil.copyfile(Path(hf_hub_download(name, file)), tmp_path / file)
        except OSError as error:
            pytest.skip(f"{name} cannot be fetched: {error}")
    assert_ids_agree(tmp_path, model_type)
