"""What only mixtures of experts have: the auxiliary loss, idle experts, and stacks' adapters."""

import peft
import pytest
import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from safetensors.torch import load_file

import small_models
import test_lora
import torch_training
from runs import Job, assert_runs_agree, load_model, train_with_zf
from small_models import CONFIGS, NO_LABEL, draw_records, save_model, short_lengths
from test_nf4 import round_to_nf4
from test_zenflow import ZENFLOW
from zenflow_rule import ZenFlow

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


@pytest.fixture
def variant(monkeypatch):
    def add(name, **settings):
        monkeypatch.setitem(small_models.CONFIGS, "variant", CONFIGS[name] | settings)
        return "variant"

    return add


def backward_in_one_call(model, records):
    """transformers' own loss, for the step's records as one padded batch."""

    def padded(rows, padding):
        return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, padding)

    ids = padded([record["input_ids"] for record in records], -1)
    labels = padded([record.get("labels", record["input_ids"]) for record in records], NO_LABEL)
    model.zero_grad()
    loss = model(ids.clamp(min=0), attention_mask=(ids >= 0).long(), labels=labels).loss
    loss.backward()
    return loss.item()


@pytest.mark.parametrize(
    ("name", "keys"),
    [("mixtral", {}), ("qwen2-moe", {"passes": 3, "recompute": True}), ("gpt-oss", {"dp": 2})],
)
def test_the_auxiliary_loss_is_the_whole_steps(name, keys, variant, monkeypatch, tmp_path):
    name = variant(name, output_router_logits=True, router_aux_loss_coef=0.7)
    records = draw_records(name, short_lengths(13))
    job = Job(save_model(name, tmp_path / "model"), records, 6, steps=4, micro_batch=1, keys=keys)
    monkeypatch.setattr(torch_training, "backward", backward_in_one_call)
    assert_runs_agree(train_with_zf(job, tmp_path), torch_training.train_with_torch(job), job)


@pytest.mark.parametrize("keys", [{}, {"dp": 2}], ids=str)
def test_zenflow_follows_its_rule_where_most_experts_are_idle(keys, variant, tmp_path):
    name = variant("gpt-oss", num_local_experts=43, num_experts_per_tok=2)
    records = draw_records(name, [3, 5, 2, 9, 4, 6, 3, 8])
    zenflow = ZENFLOW | {"full_warm_up_rounds": 1}
    job = Job(
        save_model(name, tmp_path / "model"), records, 2, micro_batch=1, zenflow=zenflow, keys=keys
    )
    assert_runs_agree(
        train_with_zf(job, tmp_path), torch_training.train_with_torch(job, ZenFlow), job
    )


@pytest.mark.parametrize(
    ("name", "parameters", "keys"),
    [
        ("gpt-oss", ["experts.gate_up_proj", "experts.down_proj", "router.weight"], {"passes": 3}),
        ("gpt-oss", ["1.mlp.experts.gate_up_proj", "0.mlp.experts.down_proj"], {"recompute": True}),
    ],
)
def test_pefts_adapter_of_stacks_trains_loads_and_merges(name, parameters, keys, tmp_path):
    model, job, output = test_lora.assert_round_trip(
        name, tmp_path, keys, target_modules=["q_proj"], target_parameters=parameters
    )
    test_lora.assert_same_logits(test_lora.export(output, tmp_path / "merged"), model, job.records)


@pytest.mark.parametrize(
    ("name", "targets", "count"),
    [
        ("qwen2-moe", "all-linear", 3 * 4 + 3 + 2 * (3 + 2)),
        ("qwen2-moe", ["shared_expert", "gate"], 2 * (3 + 1)),
        ("mixtral", ["w1", "w3"], 2),
    ],
)
def test_peft_loads_a_new_adapter_of_a_mixture(name, targets, count, tmp_path):
    base = save_model(name, tmp_path / "base")
    job = test_lora.job_for(name, base, lora={"rank": 3, "targets": targets})
    job.lr, job.steps = 1e-2, 3
    _, output = test_lora.train_with_zf(job, tmp_path)
    loaded = peft.PeftModel.from_pretrained(load_model(base), output, "default", True)
    saved = load_file(output / "adapter_model.safetensors")
    assert test_lora.trained_tensors(loaded).keys() == saved.keys() and len(saved) == 2 * count
    test_lora.assert_same_logits(test_lora.export(output, tmp_path / "merged"), loaded, job.records)


def test_qlora_has_each_expert_in_the_nf4_of_bitsandbytes(variant, tmp_path):
    def quantize(model):
        for layer in model.model.layers:
            for matrix in [*layer.mlp.experts.gate_up_proj.data, *layer.mlp.experts.down_proj.data]:
                codes = quantize_4bit(matrix.T.contiguous(), blocksize=64, quant_type="nf4")
                matrix.copy_(dequantize_4bit(*codes).view(matrix.T.shape).T)
        return round_to_nf4(model)

    name = variant("gpt-oss", hidden_size=64, intermediate_size=64)
    parameters = ["experts.gate_up_proj", "experts.down_proj"]
    test_lora.assert_round_trip(
        name, tmp_path, {"quantize": "nf4"}, quantize, target_parameters=parameters
    )
