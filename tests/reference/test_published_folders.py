"""Folders as they are published: multimodal, quantized, with stacked experts or older names."""

import json
import subprocess
from types import SimpleNamespace

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from locations import BIN, PROBES
from runs import (
    TOLERANCE,
    Job,
    json_lines_from,
    load_model,
    write_config,
    write_records,
)
from small_models import CONFIGS, draw_records, save_model, short_lengths
from torch_training import mean_loss, predict

RECORDS = draw_records("llama2", short_lengths(8))
TOWER = {"hidden_size": 16, "intermediate_size": 9, "num_hidden_layers": 1, "patch_size": 2}
HEADS = {"num_attention_heads": 2, "image_size": 8}
QWEN_TOWER = {"hidden_size": 16, "intermediate_size": 9, "depth": 1, "num_heads": 2}
QWEN_TOWER |= {"patch_size": 2, "out_hidden_size": 36, "num_position_embeddings": 4}
MROPE = {"rope_type": "default", "rope_theta": 700.0, "mrope_interleaved": True}
QWEN3_5_MOE = {"model_type": "qwen3_5_moe_text", "num_experts": 5, "num_experts_per_tok": 2}
QWEN3_5_MOE |= {"moe_intermediate_size": 19, "shared_expert_intermediate_size": 11}

# The text model, the vision tower, and whether the wrapper ties the head.
WRAPPERS = {
    "gemma3": (CONFIGS["gemma3"], TOWER | HEADS, True),
    "gemma4": (CONFIGS["gemma4"], TOWER | {"position_embedding_size": 4, "head_dim": 4}, True),
    "mistral3": (CONFIGS["ministral3"], TOWER | HEADS | {"model_type": "pixtral"}, False),
    "qwen3_5": (CONFIGS["qwen3.5"], QWEN_TOWER, True),
    "qwen3_5_moe": (CONFIGS["qwen3.5"] | QWEN3_5_MOE, QWEN_TOWER, False),
    "qwen3_vl": (
        CONFIGS["qwen3"]
        | {"model_type": "qwen3_vl_text", "rope_parameters": MROPE | {"mrope_section": [3, 2, 2]}},
        QWEN_TOWER | {"deepstack_visual_indexes": [0]},
        False,
    ),
}


def change_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def tensors_in(folder):
    return load_file(folder / "model.safetensors")


def store(tensors, folder):
    copies = {name: tensor.clone().contiguous() for name, tensor in tensors.items()}
    save_file(copies, folder / "model.safetensors", {"format": "pt"})


def save_multimodal(kind, folder):
    text, vision, tied = WRAPPERS[kind]
    config = transformers.AutoConfig.for_model(
        kind, text_config=dict(text), vision_config=dict(vision), tie_word_embeddings=tied
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    for name, tensor in model.state_dict().items():
        if name.endswith("layer_scalar"):
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            tensor.add_(torch.randn_like(tensor), alpha=0.15)
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"do_resize": false}')
    return folder


def load_whole(folder):
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(folder).architectures[0])
    model, report = kind.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, experts_implementation="eager"
    )
    assert not any(report.values()), report
    return model.eval()


@torch.no_grad()
def loss_of(model, records=RECORDS):
    return pytest.approx(mean_loss(*predict(model.eval(), records)).item(), rel=TOLERANCE)


def train(model, folder, *flags, records=RECORDS, **keys):
    """Returns the losses on the records before and after, and the output."""
    folder.mkdir(exist_ok=True)
    job = Job(model, records, batch=4, steps=2, lr=1e-2, eval_records=records, keys=keys)
    events = json_lines_from(BIN / "zf-train", "--config", write_config(job, folder), *flags)
    losses = [event["loss"] for event in events if event["event"] == "eval"]
    return losses[0], losses[-1], folder / "output"


def export(source, folder, *flags):
    json_lines_from(BIN / "zf-train", "export", "--output", folder, *flags, source)
    return folder


def copy_with_zf(source, folder):
    json_lines_from(PROBES / "model", "save", json.dumps(str(source)), folder, "fp32")
    return folder


def refusal_of(source):
    command = [PROBES / "model", "dump", json.dumps(str(source))]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert result.returncode == 2
    return result.stderr


def assert_carried_over(output, source):
    found, original = tensors_in(output), tensors_in(source)
    others = [name for name in original if "language_model" not in name and "lm_head" not in name]
    assert others
    for name in others:
        assert found[name].dtype == original[name].dtype
        assert torch.equal(found[name], original[name])
    assert (output / "preprocessor_config.json").read_text() == '{"do_resize": false}'


@pytest.mark.parametrize("kind", WRAPPERS)
def test_the_text_model_is_trained_and_the_rest_is_carried_over(kind, tmp_path):
    source = save_multimodal(kind, tmp_path / "model")
    before, after, output = train(source, tmp_path)
    assert before == loss_of(load_whole(source))
    assert after < before - 0.1
    data = tmp_path / "eval.jsonl"
    [evaluated] = json_lines_from(BIN / "zf-train", "eval", "--model", output, "--data", data)
    assert evaluated["loss"] == pytest.approx(after, rel=TOLERANCE)
    exported = export(output / "checkpoints/step-2", tmp_path / "exported")
    for folder in output, exported:
        assert after == loss_of(load_whole(folder))
        assert_carried_over(folder, source)


@pytest.mark.parametrize("kind", ["gemma3", "gemma4", "mistral3", "qwen3_5_moe"])
def test_peft_puts_an_adapter_on_the_original(kind, tmp_path, recwarn):
    source = save_multimodal(kind, tmp_path / "model")
    before, after, output = train(source, tmp_path, lora={"rank": 3})
    assert after < before - 0.01
    assert after == loss_of(peft.PeftModel.from_pretrained(load_whole(source), output))
    assert not [warning for warning in recwarn if "missing" in str(warning.message)]
    exported = export(output, tmp_path / "exported")
    assert after == loss_of(load_whole(exported))
    assert_carried_over(exported, source)


def test_peft_cannot_drop_the_adapter_by_loading_the_text_model_alone(tmp_path):
    source = save_multimodal("qwen3_5", tmp_path / "model")
    *_, output = train(source, tmp_path, lora={"rank": 3})
    with pytest.raises(ValueError, match="excluded"):
        peft.AutoPeftModelForCausalLM.from_pretrained(output)


@pytest.mark.parametrize("trains_tower", [False, True])
def test_an_adapter_that_peft_also_put_on_the_tower_loads_if_that_part_is_idle(
    trains_tower, tmp_path
):
    source = save_multimodal("gemma3", tmp_path / "model")
    settings = peft.LoraConfig(r=3, target_modules=["q_proj", "down_proj"], task_type="CAUSAL_LM")
    adapted = peft.get_peft_model(load_whole(source), settings)
    for name, tensor in adapted.named_parameters():
        if "lora_B" in name and (trains_tower or "language_model" in name):
            tensor.data.normal_(0, 0.1)
    adapted.save_pretrained(tmp_path / "adapter")
    if trains_tower:
        assert "vision_tower" in refusal_of(tmp_path / "adapter")
    else:
        assert train(tmp_path / "adapter", tmp_path)[0] == loss_of(adapted)


def test_odd_tensors_are_carried_through_a_resumed_run_that_keeps_its_best(tmp_path):
    source = save_multimodal("qwen3_5", tmp_path / "model")
    odd = {
        "mtp.flags": torch.arange(3, dtype=torch.uint8),
        "mtp.half": torch.ones(3, dtype=torch.bfloat16),
        "mtp.count": torch.tensor(7),
    }
    store(tensors_in(source) | odd, source)
    train(source, tmp_path, "--steps", 1, keep="best")
    _, after, output = train(source, tmp_path, "--resume", keep="best")
    assert after == loss_of(load_whole(output))
    assert_carried_over(output, source)


@pytest.mark.parametrize("lora", [{}, {"lora": {"rank": 2}}], ids=["full", "lora"])
def test_new_tokens_enlarge_the_text_model(lora, tmp_path):
    source = save_multimodal("mistral3", tmp_path / "model")
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    words = alphabet + [f"<{number}>" for number in range(len(alphabet), 601)]
    tokenizer = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    tokenizer.save(str(source / "tokenizer.json"))
    records = RECORDS[:3] + [{"input_ids": [4, 601, 602, 7, 601]}]
    _, after, output = train(source, tmp_path, records=records, add_tokens=["<a>", "<b>"], **lora)
    whole = load_whole(export(output, tmp_path / "exported") if lora else output)
    assert whole.config.text_config.vocab_size == 603
    assert after == loss_of(whole, records)
    if lora:
        base = load_whole(source)
        base.resize_token_embeddings(603)
        assert after == loss_of(peft.PeftModel.from_pretrained(base, output), records)


def test_a_classifier_keeps_its_wrapper_where_transformers_has_one(tmp_path):
    records = [
        {"input_ids": record["input_ids"], "label": i % 3} for i, record in enumerate(RECORDS)
    ]
    source = save_multimodal("gemma3", tmp_path / "model")
    _, after, output = train(source, tmp_path, records=records, task="classify")
    assert after == loss_of(load_whole(output), records)
    assert_carried_over(output, source)
    data = write_records(tmp_path / "labelled.jsonl", records)
    other = save_multimodal("mistral3", tmp_path / "other")
    command = [BIN / "zf-train", "--model", other, "--data", data, "--set", "task=classify"]
    assert "family mistral3" in subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_either_prefix_is_read_and_kept_and_a_stored_head_is_not_tied(prefix, tmp_path):
    source = save_multimodal("mistral3", tmp_path / "model")
    tensors = load_whole(source).state_dict()
    if prefix == "language_model.model.":
        tensors = {
            name.replace("model.language_model.", prefix)
            .replace("lm_head", "language_model.lm_head")
            .removeprefix("model."): tensor
            for name, tensor in tensors.items()
        }
    store(tensors, source)
    config = json.loads((source / "config.json").read_text())
    del config["tie_word_embeddings"], config["text_config"]["tie_word_embeddings"]
    (source / "config.json").write_text(json.dumps(config))
    output = copy_with_zf(source, tmp_path / "copy")
    assert_same_tensors(tensors_in(output), tensors)
    assert not load_whole(output).config.tie_word_embeddings


def assert_same_tensors(found, expected):
    assert found.keys() == expected.keys()
    assert [name for name in found if not torch.equal(found[name], expected[name].float())] == []


@pytest.mark.parametrize("name", ["mixtral", "qwen3-moe", "gpt-oss", "neox"])
def test_names_from_memory_are_saved_as_published(name, tmp_path):
    source = save_model(name, tmp_path / "model")
    published = tensors_in(source)
    store(load_model(source).state_dict(), source)
    assert_same_tensors(tensors_in(copy_with_zf(source, tmp_path / "copy")), published)


def random_codes(shape, dtype):
    """Every code but NaN and infinity."""
    codes = torch.randint(256, shape, dtype=torch.uint8)
    return torch.where(codes.view(dtype).float().isfinite(), codes, 1).view(dtype)


def dequantize(codes, scales, block):
    """transformers takes only whole blocks, so the last ones are filled up for it."""
    rows, width = codes.shape[-2:]
    padded = torch.nn.functional.pad(codes.float(), (0, -width % block[1], 0, -rows % block[0]))
    operation = Fp8Dequantize(SimpleNamespace())
    return operation._dequantize_one(padded, scales, torch.float32)[..., :rows, :width]


E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
BLOCKS = {"quant_method": "fp8", "weight_block_size": [8, 16]}
CHANNELS = {
    "quant_method": "compressed-tensors",
    "format": "float-quantized",
    "config_groups": {"group_0": {"weights": {"type": "float", "num_bits": 8}}},
}
# A model, its settings, the codes' type, and the scales' suffix, type and block.
FP8 = {
    "blocks": ("qwen3", BLOCKS, E4M3, "_scale_inv", torch.float32, (8, 16)),
    "exponents": ("neox", BLOCKS, E4M3, "_scale_inv", torch.uint8, (8, 16)),
    "experts": ("qwen3-moe", BLOCKS, E4M3, "_scale_inv", torch.bfloat16, (8, 16)),
    "tensor": ("mistral", {"quant_method": "fp8"}, E4M3, "_scale_inv", torch.bfloat16, ()),
    "fbgemm": ("llama2", {"quant_method": "fbgemm_fp8"}, E4M3, "_scale", torch.float32, (1,)),
    "compressed": ("llama2", CHANNELS, E5M2, "_scale", torch.float16, (1,)),
}


def quantize(folder, settings, dtype, suffix, scale_type, block, chooses):
    """Returns the tensors that the folder now stands for."""
    torch.manual_seed(0)
    stored, plain = tensors_in(folder), tensors_in(folder)
    for name, tensor in plain.items():
        if tensor.dim() < 2 or not chooses(name):
            continue
        size = (*block, *tensor.shape[len(block) - 2 :])[:2]
        grid = (
            *tensor.shape[:-2],
            -(-tensor.shape[-2] // size[0]),
            -(-tensor.shape[-1] // size[1]),
        )
        is_exponent = scale_type == torch.uint8
        scales = (torch.randint(110, 120, grid) if is_exponent else torch.rand(grid)).to(scale_type)
        stored[name] = random_codes(tensor.shape, dtype)
        stored[name + suffix] = scales if block else scales.squeeze()
        stored[name.removesuffix("weight") + "activation_scale"] = torch.tensor(0.5)
        plain[name] = dequantize(stored[name], scales, size)
    store(stored, folder)
    change_json(folder / "config.json", quantization_config=settings)
    return plain


@pytest.mark.parametrize("kind", FP8)
def test_fp8_is_expanded_as_transformers_expands_it(kind, tmp_path):
    name, *scheme = FP8[kind]
    source = save_model(name, tmp_path / "model")
    plain = quantize(source, *scheme, lambda name: "layers" in name)
    output = copy_with_zf(source, tmp_path / "copy")
    assert_same_tensors(tensors_in(output), plain)
    assert "quantization_config" not in (output / "config.json").read_text()


def test_stacks_and_carried_tensors_in_fp8_are_saved_plain(tmp_path):
    source = save_multimodal("qwen3_5_moe", tmp_path / "model")
    store(load_whole(source).state_dict() | {"mtp.fc_proj.weight": torch.ones(700, 500)}, source)
    plain = quantize(source, *FP8["blocks"][1:], lambda name: "_proj" in name)
    output = copy_with_zf(source, tmp_path / "copy")
    assert_same_tensors(tensors_in(output), plain)
    assert "quantization_config" not in (output / "config.json").read_text()


@pytest.fixture
def mxfp4(tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_local_experts": 9}
    config = transformers.AutoConfig.for_model(**CONFIGS["gpt-oss"] | sizes)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "model")
    stored, plain = tensors_in(tmp_path / "model"), tensors_in(tmp_path / "model")
    for name in [name for name in plain if name.endswith("_proj")]:
        experts, inputs, outputs = stored.pop(name).shape
        grid = (experts, outputs, inputs // 32)
        blocks = stored[name + "_blocks"] = torch.randint(256, (*grid, 16), dtype=torch.uint8)
        scales = stored[name + "_scales"] = torch.randint(119, 124, grid, dtype=torch.uint8)
        plain[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    store(stored, tmp_path / "model")
    change_json(tmp_path / "model/config.json", quantization_config={"quant_method": "mxfp4"})
    return tmp_path / "model", plain


def test_mxfp4_is_expanded_as_transformers_expands_it(mxfp4, tmp_path):
    source, plain = mxfp4
    copy = copy_with_zf(source, tmp_path / "copy")
    assert_same_tensors(tensors_in(copy), plain)
    before, after, output = train(source, tmp_path)
    assert before == loss_of(load_model(copy))
    assert after == loss_of(load_model(output))


def test_damaged_mxfp4_is_refused(mxfp4):
    source, _ = mxfp4
    stored, name = tensors_in(source), "model.layers.1.mlp.experts.down_proj_scales"
    stored = {key: tensor.clone() for key, tensor in stored.items()}
    for scales, words in [
        (stored[name][:, :-1], "do not fit"),
        (stored[name].float(), "do not fit"),
        (torch.full_like(stored[name], 255), "holds NaN"),
    ]:
        store(stored | {name: scales}, source)
        assert words in refusal_of(source)


def test_damaged_fp8_and_other_quantizations_are_refused(tmp_path):
    source = save_model("qwen3", tmp_path / "model")
    quantize(source, *FP8["blocks"][1:], lambda name: "layers" in name)
    stored = {name: tensor.clone() for name, tensor in tensors_in(source).items()}
    name = "model.layers.1.mlp.up_proj.weight"
    not_a_number = torch.full(stored[name].shape, 127, dtype=torch.uint8).view(E4M3)
    for changes, words in [
        ({name + "_scale_inv": None}, "no file has its scales"),
        ({name + "_scale_inv": torch.ones(5, 5)}, "do not fit"),
        ({name + "_scale_inv": torch.ones(0, 3)}, "do not fit"),
        ({name: stored[name].float()}, "yet has the scales"),
        ({name: stored[name].view(torch.int8)}, "is of type I8"),
        ({name: not_a_number}, "holds NaN"),
    ]:
        store(
            {key: value for key, value in (stored | changes).items() if value is not None}, source
        )
        assert words in refusal_of(source)
    integers = {"group_0": {"weights": {"type": "int", "num_bits": 8}}}
    for settings, words in [
        ({"quant_method": "awq"}, '"awq"'),
        (CHANNELS | {"format": "pack-quantized"}, '"pack-quantized"'),
        (CHANNELS | {"config_groups": integers}, '"int"'),
    ]:
        change_json(source / "config.json", quantization_config=settings)
        assert words in refusal_of(source)
