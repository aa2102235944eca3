"""Fused attention, on the stand-ins: its numbers against float64 and PyTorch's SDPA, its fragment
layouts against NVIDIA's CuTe, and the machine code that nvcc makes of it."""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from locations import BUILD, ROOT

HERE = ROOT / "tests" / "reference" / "cute"
TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}

pytestmark = pytest.mark.skipif(
    not (BUILD / "standin").exists(), reason="this build has no CUDA, and so no stand-ins"
)


def installed(package, path):
    return importlib.metadata.distribution(package).locate_file(path)


def output_of(*command, **environment):
    return subprocess.run(
        [str(word) for word in command],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        check=True,
    ).stdout


def dump(words, **environment):
    operators = BUILD / "standin" / "operators"
    return output_of(operators, "cuda", "dump", *words, CUDA_VISIBLE_DEVICES="0", **environment)


def arrays_in(raw, tokens, heads, kv_heads, size):
    q, kv = (tokens, heads, size), (tokens, kv_heads, size)
    shapes = {"q": q, "k": kv, "v": kv, "d_q": q, "d_k": kv, "d_v": kv}
    shapes |= {"out": q, "logsumexp": (tokens, heads), "d_out": q}
    numbers = torch.from_numpy(np.frombuffer(raw, np.float32).copy())
    parts = numbers.split([int(np.prod(shape)) for shape in shapes.values()])
    return {name: part.view(shapes[name]) for name, part in zip(shapes, parts, strict=True)}


def by_definition(q, k, v, attn_mask, scale, enable_gqa):
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    return (scale * q @ k.mT).masked_fill(~attn_mask, -torch.inf).softmax(-1) @ v


def results_of(attend, dtype, given, lengths, window, scale):
    q, k, v = (given[name].to(dtype).requires_grad_() for name in "qkv")
    outs = []
    for sequence in zip(*(x.split(lengths) for x in (q, k, v)), strict=True):
        positions = torch.arange(len(sequence[0]))
        behind = positions[:, None] - positions
        mask = (behind >= 0) & (behind < window)
        by_head = (x.transpose(0, 1)[None] for x in sequence)
        out = attend(*by_head, attn_mask=mask, scale=scale, enable_gqa=True)
        outs.append(out[0].transpose(0, 1))
    out = torch.cat(outs)
    out.backward(given["d_out"].to(dtype))
    return {"out": out.detach(), "d_q": q.grad, "d_k": k.grad, "d_v": v.grad}


# heads, key heads, window, lengths, the scale over the usual one
SHAPES = {
    "1": (2, 2, 1, [1], 1),
    "63": (2, 2, 63, [63], 1),
    "64": (2, 2, 64, [64], 1),
    "65": (2, 2, 65, [65], 1),
    "1100": (1, 1, 1100, [1100], 1),
    "ragged": (1, 1, 257, [5, 257, 1, 64, 129, 30], 1),
    "grouped": (6, 2, 140, [140], 1),
    "windowed": (1, 1, 77, [420], 1),
    "all-and-steep": (4, 1, 40, [90, 1, 150], 4),
}
CASES = [("fused", "bf16", shape) for shape in SHAPES]
CASES += [("fused", "fp16", shape) for shape in ("1", "65", "all-and-steep")]
CASES += [("batched", "bf16", "all-and-steep")]


@pytest.mark.parametrize("size", [64, 128, 256])
@pytest.mark.parametrize(("path", "kind", "shape"), CASES)
def test_errors_are_within_twice_those_of_sdpa(path, kind, shape, size, tmp_path):
    heads, kv_heads, window, lengths, steepness = SHAPES[shape]
    scale = float(np.float32(steepness / size**0.5))
    words = [path, kind, heads, kv_heads, size, window, scale, *lengths]
    raw = dump(words, ZF_STANDIN_REPORT=str(tmp_path / "counts"))
    ours = arrays_in(raw, sum(lengths), heads, kv_heads, size)
    exact = results_of(by_definition, torch.float64, ours, lengths, window, scale)
    theirs = results_of(scaled_dot_product_attention, TYPES[kind], ours, lengths, window, scale)
    for name, right in exact.items():
        for order in (2, torch.inf):
            own, peer = (
                torch.linalg.vector_norm(x[name].double() - right, order) for x in (ours, theirs)
            )
            print(f"{name}, norm {order}: {own / peer if own else 0:.2f} of SDPA's error")
            assert own <= 2 * peer, name
    assert json.loads((tmp_path / "counts").read_text())["bank_conflicts"] == 0


def test_the_stand_ins_fragment_layouts_are_those_of_cute(tmp_path):
    runtime = ROOT / "tests" / "cuda" / "runtime"
    output_of("cc", "-c", runtime / "fragments.c", "-o", tmp_path / "fragments.o")
    sources = HERE / "layouts.cpp", tmp_path / "fragments.o"
    nvcc("-cudart", "none", "-I", runtime, *sources, "-o", tmp_path / "layouts")
    assert output_of(tmp_path / "layouts").split() == [b"768", b"0"]


def nvcc(*arguments):
    cute = installed("nvidia-cutlass", "cutlass_library/source/include")
    program = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    output_of(program, "-std=c++17", "-w", "-I", cute, *arguments)


def machine_code(path, *options):
    """Each kernel's instructions, by its name."""
    tools = installed("nvidia-cuda-cuobjdump", "nvidia/cu13/bin")
    text = output_of(tools / "cuobjdump", "-sass", *options, path, PATH=str(tools)).decode()
    return {
        kernel.split()[0]: re.findall(r"/\*[0-9a-f]{4,}\*/ +(.*?) *;", kernel)
        for kernel in text.split("Function : ")[1:]
    }


def test_the_primitives_give_the_machine_code_that_cute_does(tmp_path):
    def build(*flags):
        source, cubin = HERE / "instructions.cu", tmp_path / "kernels.cubin"
        nvcc("-arch=sm_80", "-cubin", "-I", ROOT / "cuda", *flags, source, "-o", cubin)
        kernels = machine_code(cubin)
        # CuTe's copy also hints that the rest of the cache line will be wanted.
        return {name: " ".join(code).replace(".LTC128B", "") for name, code in kernels.items()}

    ours = build()
    assert len(ours) == 5
    assert ours == build("-DCUTE")


@pytest.mark.parametrize("card", [80, 89, 90, 120])
def test_the_kernels_use_tensor_cores_and_spill_nothing(card):
    choice = (BUILD / "cuda-choice").read_text()
    cards = re.findall(r"sm_(\d+)", choice)
    if str(card) not in cards:
        pytest.skip(f"this build is not for sm_{card}")
    folder = BUILD / "kernels" / "-".join([re.search(r"CUDA (\S+)", choice)[1], *cards])
    kernels = {}
    for path in folder.glob("fused_attention*.o"):
        kernels |= machine_code(path, "-arch", f"sm_{card}")
    kernels = {name: " ".join(code) for name, code in kernels.items() if "Tiling" in name}
    assert len(kernels) == 2 * (5 + 5 + 6)
    for name, code in kernels.items():
        for wanted in ("HMMA.16816.F32", "LDSM.16.M88.4", "LDSM.16.MT88.4", "LDGSTS"):
            assert wanted in code, name
        assert not re.search(r"\b(STL|LDL|ATOM\w*|REDG?)\b", code), name
