#!/usr/bin/env bats
# The speed model against what the stand-ins count of a step. scripts/accept/counts has real sizes.

load helpers
load cuda

setup() {
    enter_scratch
    printf '%s\n' 'seq_len: 300' 'micro_batch: 1' 'grad_accum: 2' 'offload: none' 'recompute: false' >job.yaml
}

# count_step MACHINE MODEL [KEY=VALUE]...
count_step() {
    ZF_STANDIN_MACHINE=$1 count job.yaml "model={layers: 1, max_positions: 8192, $2}" "${@:3}"
}

# within SHARE JSON JSON
within() {
    jq -ne --argjson a "$2" --argjson b "$3" \
        "[(\"launches\", \"flops\", \"bytes\") | \$a[.] / \$b[.] - 1 | fabs] | debug | max < $1"
}

# is_modelled PATH MACHINE MODEL [KEY=VALUE]...
is_modelled() {
    count_step "${@:2}" >step.json && jq -e ".attention.path == \"$1\"" step.json &&
        within 0.1 "$(jq .modelled step.json)" "$(jq .counted step.json)"
}

LLAMA='family: llama, hidden: 128, heads: 2, kv_heads: 1, ffn: 384, vocab: 1000, tied: false'

@test "a sample of each launch's blocks gives the counts that computing everything does" {
    local card
    for card in 80 75; do
        within 0.03 "$(count_step "capability=$card" "$LLAMA" precision=fp16 grad_accum=1 | jq .counted)" \
            "$(count_step "capability=$card,dry=9" "$LLAMA" precision=fp16 grad_accum=1 | jq .counted)"
    done
}

@test "the speed model's launches, FLOPs and bytes are within 10% of the counts on the fused path" {
    is_modelled fused dry=9 "$LLAMA" offload=zenflow grad_accum=1
    is_modelled fused dry=5 'family: gpt2, hidden: 128, heads: 2, vocab: 1003' recompute=full micro_batch=3
    is_modelled fused dry=9 'family: qwen3, hidden: 256, heads: 2, kv_heads: 1, head_dim: 256, ffn: 512, vocab: 1000' \
        grad_accum=1
}

@test "and on the batched path" {
    is_modelled batched dry=5 "$LLAMA" precision=fp32 offload=optimizer
    is_modelled batched dry=5,capability=75 \
        'family: mistral, hidden: 256, heads: 4, kv_heads: 2, ffn: 512, vocab: 1000, sliding_window: 256' \
        precision=fp16 seq_len=1024
}

@test "Llama-3.1-8B's heads at 8,192 tokens take three launches a layer, and a workspace linear in the length" {
    local heads='family: llama, hidden: 128, heads: 32, kv_heads: 8, head_dim: 128, ffn: 128, vocab: 1000'
    count_step dry=1 "$heads" grad_accum=1 seq_len=8192 >long.json
    count_step dry=1 "$heads" grad_accum=1 seq_len=1024 >short.json
    jq -se 'map(.attention) | debug | map(.path) == ["fused", "fused"] and map(.launches) == [3, 4]
        and .[0].workspace_bytes <= 8 * .[1].workspace_bytes' long.json short.json
}

# step_flops EVERY: of a step on two records of 129 tokens, in which one target in EVERY is labelled.
step_flops() {
    jq -nc "range(2) | {input_ids: [range(129)]} | .labels = [.input_ids[] | if . % $1 == 0 then . else -100 end]" >records.jsonl
    ZF_STANDIN_REPORT=counts.json zf-train job.yaml --set "model={layers: 1, $LLAMA}" --data records.jsonl \
        --seq-len 129 --steps 1 --device cuda --output "every$1" >events.jsonl && jq -e .flops counts.json
}

@test "with an eighth of the tokens labelled, the head's FLOPs are an eighth" {
    # The step has three GEMMs on 256 targets, and the check of the final weights one on 128.
    local head=$((2 * (3 * 256 + 128) * 128 * 1000))
    (($(step_flops 1) - $(step_flops 8) == head - head / 8))
}

# block_sweeps MODEL [KEY=VALUE]...: the 16-bit elements that a second block moves for each token
# outside its GEMMs and attention, in hidden sizes of 512.
block_sweeps() {
    local layers
    for layers in 1 2; do
        ZF_STANDIN_MACHINE=dry=2 count job.yaml grad_accum=1 seq_len=256 precision=bf16 \
            "model={layers: $layers, hidden: 512, heads: 8, vocab: 64, max_positions: 256, $1}" "${@:2}"
    done | jq -s '(.[1].elementwise_bytes - .[0].elementwise_bytes) / (2 * 256 * 512)'
}

@test "outside its GEMMs and attention, a block moves each array as few times as the fusions allow" {
    # With q and k of 1.25 and an MLP of 3.5: the norms take 2 x 2, and 2 x 5.5 backward with their
    # sums; RoPE 2 x 1.25; the activation 3 x 3.5, and 6 x 3.5 backward. Recomputing repeats 6.5.
    # RoPE's table adds 0.25 each time.
    local llama='family: llama, kv_heads: 2, ffn: 1792'
    jq -ne "$(block_sweeps "$llama") - 49.25 | debug | fabs < 0.5"
    jq -ne "$(block_sweeps "$llama" recompute=full) - 56 | debug | fabs < 0.5"
    # The norms take 2 x 2 and 2 x 6, the activation 2 x 4 and 4 x 4, and the biases' sums 9.
    jq -ne "$(block_sweeps 'family: gpt2') - 49 | debug | fabs < 0.4"
}

@test "the speed model is within 10% of the counts of a gated delta net too" {
    ZF_STANDIN_MACHINE=dry=5 count job.yaml precision=bf16 grad_accum=1 micro_batch=2 \
        'model={model_type: qwen3_5_text, num_hidden_layers: 1, hidden_size: 64, intermediate_size: 64,
            vocab_size: 64, linear_num_key_heads: 1, linear_num_value_heads: 2}' >step.json
    within 0.1 "$(jq .modelled step.json)" "$(jq .counted step.json)"
}
