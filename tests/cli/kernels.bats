#!/usr/bin/env bats
# zf-bench kernels, on the CPU device and on the stand-ins.
# shellcheck disable=SC2154 # `run` sets status, output and stderr

load helpers

LLAMA='model={family: llama, layers: 2, hidden: 32, heads: 4, kv_heads: 2, ffn: 48, vocab: 100}'
QUICK=(--time 0 --threads 1 --size 64KiB)

@test "every operation is timed, and each linear layer's three GEMMs at its own sizes" {
    zf-bench kernels "${QUICK[@]}" --device cpu --set "$LLAMA" --set seq_len=20 \
        --set micro_batch=3 --set global_batch=3 --set precision=bf16 >kernels.json
    zf-bench kernels "${QUICK[@]}" --device cpu --set seq_len=20 --set micro_batch=3 --set global_batch=3 \
        --set 'model={family: mixtral, layers: 1, hidden: 32, heads: 4, ffn: 24, vocab: 100}' >mixture.json
    jq -e '.kernels | INDEX(.use) | .["router forward"].shape == "60x8x32"
        and .["expert down forward"].shape == "15x32x24"' mixture.json
    zf-bench kernels "${QUICK[@]}" --device cpu --set seq_len=20 --only convolve,convolve_backward,delta_rule,delta_rule_backward \
        --set 'model={model_type: qwen3_5_text, num_hidden_layers: 4, hidden_size: 32, linear_key_head_dim: 4, linear_value_head_dim: 4}' >delta.json
    diff <(sed -n '/^#define ZF_OPS/,/^\/\//p' "$ROOT/lib/graph/ops.h" | grep -oP ' X\(\K\w+' | sort) \
        <(jq -r '.kernels[].name' {kernels,mixture,delta}.json | sort -u)
    # A block has 7,680 weights in matrices and the head 3,200. Each is in three GEMMs.
    jq -e '.schema == "zf.kernels/1" and .tokens == 60
        and (.ceilings | .flops_per_second > 0 and .bytes_per_second > 0)
        and all(.kernels[]; .seconds > 0 and .bytes > 0 and .ceiling_fraction > 0
            and (.bytes_per_second * .seconds / .bytes - 1 | fabs) < 1e-6)
        and (.kernels | map(select(.name == "gemm")) | length == 15
            and (map(.flops) | add) == 3 * 2 * 60 * (7680 + 3200)
            and (INDEX(.use) | map_values(.shape) | .["qkv forward"] == "60x64x32"
                and .["qkv d_input"] == "60x32x64" and .["qkv d_weight"] == "32x64x60"
                and .["head d_weight"] == "100x32x60"))
        and (.kernels | INDEX(.name) | .norm.bytes == 2 * 60 * 32 * 2
            and .attention.shape == "3x20 4/2x8")' kernels.json
    jq -r 'del(.schema), .ceilings, .kernels[] | keys[]' kernels.json | sort -u >fields
    tr ' .' '\n' <"$ROOT/man/zf-json.5" >words
    run -1 grep -vxFf words fields
}

@test "a table shows GPT-2's one matrix for q, k and v, on the lengths that were given" {
    run -0 zf-bench kernels "${QUICK[@]}" --device cpu --table --lengths 9,30,1 --set \
        'model={family: gpt2, layers: 1, hidden: 16, heads: 2, vocab: 50, max_positions: 32}'
    [[ $output == "40 tokens "*"ceilings are "*" TFLOP/s and "*" GB/s"* ]]
    [[ $output =~ qkv\ forward\ +40x48x16 && $output == *" 3x<=30 2/2x8 "* && $output != *rope* ]]
}

@test "with no job it picks a model, and needs no network" {
    zf-bench kernels "${QUICK[@]}" --device cpu --only norm,rope >kernels.json
    jq -e '(.job.model | IN("smollm2-135m", "zf-demo")) and [.kernels[].name] == ["norm", "rope"]' \
        kernels.json
}

@test "what cannot be timed is refused, with its cause" {
    refused 2 '--only: found "atention"' zf-bench kernels --only gemm,atention
    for lengths in '' 0 '3,' 3,,4 2k "$(seq -s , 65)"; do
        refused 2 --lengths zf-bench kernels --lengths "$lengths"
    done
    refused 2 deepseek_v3 zf-bench kernels --device cpu deepseek-v3
    refused 2 "" zf-bench kernels --device cuda zf-demo
}
