"""The tokenizer and the text formats, against the tokenizers package."""

import functools
import itertools
import json
import random
import shutil
import subprocess
import unicodedata
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import AutoTokenizer

import vocabularies
from locations import PROBES, SHARED_DATA, shared

HUB_MODELS = ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
VOCABULARIES = [*vocabularies.NAMES, *HUB_MODELS]

FRAGMENTS = [
    *" \t\n\r\x0b\x0c\x00\x04\x1c\x1f\x7f\x85\xa0\xad",
    *"\u1680\u180e\u2003\u200b\u200d\u2028\u2029\u202f\u3000\ufeff\ufffd\U0010ffff",
    *"aZ_7.,-'\"\xe9\xdf\u017f\u0130\u212a\u212b\xbd\xb2\u2167\u0663\u4e2d\u3042\u0e01\u0915",
    *"\u0301\u0323\u0338\u0344\u093c\u094d\u0958\u1100\u1161\u11a8\uac00\ufe0f\U0001f600",
    *["  ", "\r\n", "\n\n", " the", "Hello", "1234567", "'s", "'S", "'LL", "'re", "<", "<|", "|>"],
    *["<|endoftext|>", "<|im_end|>", "<|eot_id|>", "<x>", "<x>y", "word", "e\u0301!", "\xe9!"],
    *["\uac00\u11a7", "\u2581", "<s>", "</s>", "<unk>", "<0x41>", "\ufb01", "\u03a3", "\ufdfa"],
]


@functools.cache
def awkward_texts():
    draw = random.Random(0)
    return ["".join(draw.choices(FRAGMENTS, k=draw.randrange(24))) for _ in range(2000)]


@functools.cache
def old_characters():
    """Those of Unicode 3.2. Later ones depend on the libraries' Unicode versions."""
    return [
        character
        for character in map(chr, range(0x110000))
        if unicodedata.ucd_3_2_0.category(character) not in ("Cn", "Cs", "Co")
    ]


@functools.cache
def random_texts():
    """Each mixes three scripts, so that the great number of ideographs does not crowd them out."""
    draw, characters = random.Random(2), old_characters()
    blocks = [list(block) for _, block in itertools.groupby(characters, lambda c: ord(c) >> 7)]
    small = [block for block in blocks if not "\u3400" <= block[0] < "\ud800"][:120]
    pools = ([*draw.choice(small), *draw.choice(blocks), *blocks[0]] for _ in range(500))
    return ["".join(draw.choices(pool, k=40)) for pool in pools]


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    @functools.cache
    def find(name):
        if name not in HUB_MODELS:
            return vocabularies.load(shared(f"tokenizers/{name}"), tmp_path_factory.mktemp(name))
        try:
            hf_hub_download(name, "tokenizer_config.json")
            return vocabularies.load(Path(hf_hub_download(name, "tokenizer.json")).parent, None)
        except OSError as error:
            pytest.skip(f"{name} cannot be fetched: {error}")

    return find


def run_probe(name, *arguments, stdin=None):
    result = subprocess.run(
        [PROBES / name, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.split("\n")[:-1]]


def tokenize(folder, texts, model_type=""):
    return run_probe("tokenize", folder, model_type, stdin=json.dumps(texts))


def assert_same_ids(pair, texts):
    folder, reference = pair
    expected = reference.encode_batch_fast(texts)
    wrong = [
        ascii(text[:100])
        for text, found, encoding in zip(texts, tokenize(folder, texts), expected, strict=True)
        if not found["framed"] == found["in_pieces"] == encoding.ids
    ]
    assert not wrong


@pytest.mark.parametrize("name", ["gpt2", "qwen2", "llama3", "llama2"])
def test_the_published_vectors_are_reproduced(name, vocabulary):
    [inputs] = shared(f"tokenizers/{name}").glob("*.inp")
    texts = inputs.read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = inputs.with_suffix(".out").read_text().splitlines()
    found = tokenize(vocabulary(name)[0], texts)
    assert [ids["bare"] for ids in found] == [list(map(int, line.split())) for line in lines]


@pytest.mark.parametrize("name", VOCABULARIES)
def test_real_and_awkward_text_gets_the_reference_ids(name, vocabulary):
    """scripts/bench/tokenize compares the shared texts in full."""
    real = [path.read_text()[:150_000] for path in sorted(SHARED_DATA.glob("text/*.txt"))]
    letters = "".join(random.Random(1).choices("etaoinshr", k=50_000))
    runs = [letters, "a" * 50_001, " " * 50_000 + "x", "7" * 9_999, "a" + "\u0301\u0323" * 5_000]
    short = awkward_texts() + random_texts()
    assert_same_ids(vocabulary(name), [*real, *runs, *short, "".join(short)])


@pytest.mark.parametrize(
    ("name", "model_type", "settings"),
    [
        ("llama2", "llama", {}),
        ("llama2", "llama", {"legacy": True}),
        ("llama2", "mistral", {}),
        ("mistral", "mistral", {}),
        ("smollm2", "llama", {"tokenizer_class": "GPT2Tokenizer"}),
        ("qwen2", "qwen2", {}),
    ],
)
def test_a_chat_gets_the_ids_and_offsets_of_transformers(name, model_type, settings, tmp_path):
    for path in shared(f"tokenizers/{name}").iterdir():
        shutil.copyfile(path, tmp_path / path.name)
    if name == "llama2":
        (tmp_path / "tokenizer.json").write_text(
            vocabularies.read_json(tmp_path / "tokenizer.json")
        )
    config = tmp_path / "tokenizer_config.json"
    found = json.loads(config.read_text()) if config.exists() else {}
    config.write_text(json.dumps(found | settings))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    plain = [" Hi  there,\n\n1. two</s><s>[INST] unsplittable words <|im_end|>\n", "Hello"]
    texts = plain + awkward_texts()
    reference = AutoTokenizer.from_pretrained(tmp_path)
    expected = reference(texts, add_special_tokens=False, return_offsets_mapping=True)
    chats = tokenize(tmp_path, texts, model_type)
    assert [chat["chat"] for chat in chats] == expected["input_ids"]
    for chat, offsets in zip(chats, expected["offset_mapping"][: len(plain)], strict=False):
        assert chat["ends"] == [end for _, end in offsets]
    for text, chat in zip(texts, chats, strict=True):
        assert len(chat["ends"]) == len(chat["chat"])
        assert chat["ends"] == sorted(chat["ends"])
        assert max(chat["ends"], default=0) <= len(text.encode())


def test_gpt2_as_a_vocabulary_and_merges_gets_the_reference_ids(vocabulary, tmp_path):
    _, reference = vocabulary("gpt2")
    reference.model.save(str(tmp_path))
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    assert_same_ids((tmp_path, reference), awkward_texts())


def trained(pre_tokenizer):
    """A small BPE whose merges cross every boundary, so that any wrong split changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=3000,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(map("".join, itertools.product(FRAGMENTS, repeat=2)), trainer)
    tokenizer.pre_tokenizer = pre_tokenizer
    return tokenizer


def saved(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder, Tokenizer.from_file(str(folder / "tokenizer.json"))


def then_bytes(*steps, add_prefix_space=False):
    last = pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space, use_regex=False)
    return pre_tokenizers.Sequence([*steps, last])


PRE_TOKENIZERS = {
    "prefix space": pre_tokenizers.ByteLevel(add_prefix_space=True),
    "space before each piece": then_bytes(pre_tokenizers.Digits(True), add_prefix_space=True),
    "runs of digits": then_bytes(pre_tokenizers.Digits(False)),
    "literal": then_bytes(pre_tokenizers.Split(".", "isolated")),
    "removed": then_bytes(pre_tokenizers.Split(Regex(r"\s+"), "removed")),
    "inverted": then_bytes(pre_tokenizers.Split(Regex(r"\S+|[\s,]"), "removed", invert=True)),
    "merged": then_bytes(pre_tokenizers.Split(Regex(r"[\se]"), "merged_with_previous")),
    "empty matches": then_bytes(pre_tokenizers.Split(Regex(r"\p{L}*"), "isolated")),
    "line ends": then_bytes(pre_tokenizers.Split(Regex(r"\s+$|(?i:'s|k)"), "isolated")),
}


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_each_pre_tokenizer_splits_as_the_reference_does(name, tmp_path):
    assert_same_ids(saved(trained(PRE_TOKENIZERS[name]), tmp_path), awkward_texts())


NORMALIZERS = {
    "NFD": normalizers.NFD(),
    "NFKC": normalizers.NFKC(),
    "NFKD": normalizers.NFKD(),
    "lower case": normalizers.Lowercase(),
    "strip": normalizers.Strip(),
    "replace": normalizers.Sequence(
        [normalizers.Replace(Regex(" {2,}"), " "), normalizers.Replace("<", "")]
    ),
}


@pytest.mark.parametrize("name", NORMALIZERS)
def test_each_normalizer_changes_text_as_the_reference_does(name, tmp_path):
    tokenizer = trained(then_bytes())
    tokenizer.normalizer = NORMALIZERS[name]
    texts = awkward_texts() + random_texts()
    assert_same_ids(saved(tokenizer, tmp_path), [*texts, "".join(texts)])


@pytest.mark.parametrize(
    ("scheme", "split"), [("always", True), ("first", False), ("first", True), ("never", False)]
)
def test_metaspace_is_followed_even_where_tokens_span_words(scheme, split, tmp_path):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=2000, special_tokens=["<unk>", "<s>", *fallback], show_progress=False
    )
    spelled = [fragment for fragment in FRAGMENTS if fragment != "\x00"]
    tokenizer.train_from_iterator(map("".join, itertools.product(spelled, repeat=2)), trainer)
    metaspace = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(), metaspace])
    texts = awkward_texts() + random_texts()
    assert_same_ids(saved(tokenizer, tmp_path), [*texts, "".join(texts)])


@pytest.mark.parametrize("flag", ["lstrip", "rstrip", "single_word"])
@pytest.mark.parametrize("normalized", [False, True])
def test_added_tokens_follow_their_flags(flag, normalized, tmp_path):
    tokenizer = trained(pre_tokenizers.ByteLevel(add_prefix_space=True))
    tokenizer.normalizer = normalizers.NFC()
    contents = ["<x>", "<x>y", "word", "e\u0301!", "Z"]
    tokenizer.add_tokens([AddedToken(c, normalized=normalized, **{flag: True}) for c in contents])
    tokenizer.add_special_tokens(["<|", "<|endoftext|>"])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="B $A E", special_tokens=[("B", 1), ("E", 2)]
    )
    assert_same_ids(saved(tokenizer, tmp_path), awkward_texts())


@pytest.mark.parametrize("fuse", [False, True])
def test_bytes_outside_the_vocabulary_become_the_unknown_token(fuse, tmp_path):
    tokenizer = Tokenizer(models.BPE({"?": 0, "a": 1, "Z": 2}, [], unk_token="?", fuse_unk=fuse))
    tokenizer.pre_tokenizer = then_bytes()
    assert_same_ids(saved(tokenizer, tmp_path), awkward_texts())


def test_every_character_of_unicode_3_2_is_classed_and_composed_alike(tmp_path):
    characters = old_characters()
    classes = pre_tokenizers.Split(Regex(r"\p{L}|\s|a(?=\p{N})"), "removed")
    tokenizer = trained(then_bytes(classes))
    assert_same_ids(saved(tokenizer, tmp_path), ["a".join(characters)])
    tokenizer.pre_tokenizer = then_bytes()
    tokenizer.normalizer = normalizers.NFC()
    marked = [c for c in characters if unicodedata.category(c) != "Lo" or c < "\u3400"]
    texts = [unicodedata.normalize("NFD", "".join(characters)), "\u0301\u0323\uac00".join(marked)]
    assert_same_ids(saved(tokenizer, tmp_path), texts)


def test_plain_text_is_one_document_in_consecutive_chunks(vocabulary):
    (folder, reference), text = vocabulary("llama2"), shared("text/wikitext2_test_raw.txt")
    ids = reference.encode(text.read_text()).ids
    chunks = [ids[start : start + 128] for start in range(0, len(ids) - 1, 128)]
    found = run_probe("records", folder, 32000, 128, text)
    assert found == [{"input_ids": chunk, "labels": chunk} for chunk in chunks]


def decode(folder, lists):
    return run_probe("decode", folder, stdin=json.dumps(lists))


def assert_same_texts(pair):
    """The ids of real texts, cut anywhere; the shortest tokens, which hold the halves of
    characters; and any ids, with some that the vocabulary lacks."""
    folder, reference = pair
    draw, size = random.Random(3), reference.get_vocab_size()
    texts = awkward_texts()[:300] + random_texts()[:100]
    whole = [encoding.ids for encoding in reference.encode_batch_fast(texts)]
    lists = [
        *whole,
        *(ids[draw.randrange(4) : -draw.randrange(1, 4)] for ids in whole),
        *(draw.choices(range(300), k=8) for _ in range(2000)),
        *(draw.choices(range(size + size // 50), k=20) for _ in range(300)),
        *([added, added] for added in reference.get_added_tokens_decoder()),
    ]
    found = ["".join(pieces) for pieces in decode(folder, lists)]
    assert found == reference.decode_batch(lists, skip_special_tokens=False)


@pytest.mark.parametrize("name", vocabularies.NAMES)
def test_any_ids_are_decoded_as_the_reference_does(name, vocabulary):
    assert_same_texts(vocabulary(name))


@pytest.mark.parametrize("scheme", ["always", "never"])
def test_a_metaspace_decoder_is_followed(scheme, vocabulary, tmp_path):
    tokenizer = Tokenizer.from_str(vocabulary("mistral")[1].to_str())
    tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
    assert_same_texts(saved(tokenizer, tmp_path))


@pytest.mark.parametrize(
    ("name", "pieces"),
    [
        ("gpt2", ["a", "", "", "\U0001f99c", "b", ""]),
        ("llama2", ["a", *[""] * 4, "\U0001f99cb", ""]),
    ],
)
def test_a_split_character_waits_for_its_last_byte(name, pieces, vocabulary):
    folder, reference = vocabulary(name)
    ids = reference.encode("a\U0001f99cb", add_special_tokens=False).ids
    assert decode(folder, [ids]) == [pieces]
