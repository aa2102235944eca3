"""NF4 against bitsandbytes. A model whose frozen matrices were quantized is saved as it was run."""

import pytest
import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from transformers.pytorch_utils import Conv1D

import small_models
from runs import Job, load_model, train_with_zf
from small_models import draw_records, save_model, short_lengths

# Blocks lie within an output's weights only where it has a multiple of 64 inputs.
WIDE = small_models.LLAMA | {"hidden_size": 128, "head_dim": 22, "num_attention_heads": 2}
MATRICES = ["*_proj.weight", "c_*.weight"]


def block_matrices(model):
    """As views [outputs][inputs], the order in which bitsandbytes cuts them into blocks."""
    for name, module in model.named_modules():
        if isinstance(module, Conv1D):
            yield module.weight.data.T
        elif isinstance(module, torch.nn.Linear) and name != "lm_head":
            yield module.weight.data


def round_to_nf4(model):
    for matrix in block_matrices(model):
        codes, state = quantize_4bit(matrix.contiguous(), blocksize=64, quant_type="nf4")
        matrix.copy_(dequantize_4bit(codes, state).view(matrix.shape))
    return model


def save_hard_model(name, folder):
    """With blocks of zeros, an outlier, and weights too small to be squared."""
    model = load_model(save_model(name, folder))
    for matrix in block_matrices(model):
        matrix[:5] = 0
        matrix[5:10] *= 1e-30
        matrix[11, 3] = -4
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("isa", ["baseline", "avx2", "avx512"])
@pytest.mark.parametrize("name", ["gpt2", "qwen2", "wide"])
def test_nf4_weights_are_those_of_bitsandbytes(name, isa, tmp_path, monkeypatch):
    monkeypatch.setitem(small_models.CONFIGS, "wide", WIDE)
    monkeypatch.setenv("ZF_ISA", isa)
    expected = round_to_nf4(save_hard_model(name, tmp_path / "model"))
    expected.save_pretrained(tmp_path / "rounded")
    records = draw_records(name, short_lengths(12))
    keys = {"freeze": MATRICES[name == "gpt2"]}

    found = train_with_zf(
        Job(tmp_path / "model", records, 4, steps=3, keys=keys | {"quantize": "nf4"}), tmp_path
    )
    plain = train_with_zf(Job(tmp_path / "rounded", records, 4, steps=3, keys=keys), tmp_path)

    saved = load_model(found.output)
    for matrix, reference in zip(block_matrices(saved), block_matrices(expected), strict=True):
        assert torch.equal(matrix, reference)
    assert found.series("loss") == plain.series("loss")
    assert all(torch.equal(tensor, plain.weights[key]) for key, tensor in found.weights.items())
