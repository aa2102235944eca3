#!/usr/bin/env bats
# Fused attention in whole runs, and the check that admits it. Its numbers are held to float64 in
# tests/reference/test_fused_attention.py.
# shellcheck disable=SC2016,SC2154 # jq has variables of its own; `run` sets output and stderr

load helpers
load training
load cuda

# job MODEL PRECISION: three steps on records of 5 to 35 tokens.
job() {
    configure ".zf += {model: ($1 + {layers: 1, ffn: 24, vocab: 500}), steps: 3}
        | .fp16.initial_scale_power = 8 | .$2.enabled = true | del(.fp32)"
}

GROUPED='{family: "mistral", hidden: 32, heads: 2, kv_heads: 1, head_dim: 64, sliding_window: 9}'

attention_of() {
    jq -r 'select(.event == "start").attention' "$1.jsonl"
}

follows_cpu() {
    train cpu --device cpu
    [[ $(attention_of cpu) == null ]]
    jq -ne --argjson a "$(steps cpu '[.loss, .grad_norm]')" --argjson b "$(steps "$1" '[.loss, .grad_norm]')" '
        [$a, $b] | transpose | map(transpose | map(.[0] / .[1] - 1 | fabs) | debug)
        | length == 3 and all(.[0] < 1e-3 and .[1] < 2e-2)'
}

@test "a grouped, windowed model in bf16 runs fused, follows the CPU, and has the same bits in any order" {
    job "$GROUPED" bf16
    on_card card
    [[ $(attention_of card) == fused ]]
    follows_cpu card
    jq -e 'debug | .bank_conflicts == 0 and .interruptions == 0 and .live == 0' card.counts
    peaks_were_predicted card
    ZF_STANDIN_ORDER=random=7 on_card other
    same_bits card other
}

@test "GPT-2 in fp16, whose q, k and v are side by side, runs fused in a GeForce card's shared memory" {
    job '{family: "gpt2", hidden: 128, heads: 1, max_positions: 40}' fp16
    ZF_STANDIN_MACHINE=capability=89 on_card card
    [[ $(attention_of card) == fused ]]
    follows_cpu card
}

# Gemma 4 does not scale its scores. At random weights its softmax is so steep that fp16 strays from
# fp32 by percents on either device, unless a large epsilon keeps q and k small.
@test "soft caps are fused, and a layer whose heads are of another size takes the batched path alone" {
    local sizes='num_hidden_layers: 2, hidden_size: 32, intermediate_size: 24, vocab_size: 500,
        num_attention_heads: 2, num_key_value_heads: 1, head_dim: 64, sliding_window: 9' model
    for model in 'model_type: "gemma2", attn_logit_softcapping: 0.01' \
        'model_type: "gemma4_text", global_head_dim: 24, hidden_size_per_layer_input: 0,
            rms_norm_eps: 0.01'; do
        configure ".zf += {model: {$sizes, $model}, steps: 3}
            | .fp16 = {enabled: true, initial_scale_power: 8}"
        rm -rf card cpu
        on_card card
        [[ $(attention_of card) == fused ]]
        follows_cpu card
    done
}

@test "tensor cores that give wrong sums are found at start-up, and the run takes the batched path" {
    job "$GROUPED" bf16
    ZF_STANDIN_MACHINE=spoil=1 run -0 --separate-stderr on_card card
    [[ $stderr == *"fused attention's output differs from the batched path's"* ]]
    [[ $(attention_of card) == batched ]]
    follows_cpu card
}

@test "an older card, fp32 and another head size take the batched path without a word" {
    local row model precision capability
    for row in "$GROUPED|fp16|75" "$GROUPED|fp32|80" "$GROUPED + {head_dim: 96}|bf16|80"; do
        IFS='|' read -r model precision capability <<<"$row"
        job "$model" "$precision"
        rm -rf card
        ZF_STANDIN_MACHINE=capability=$capability run -0 --separate-stderr on_card card
        [[ $stderr != *attention* && $(attention_of card) == batched ]]
    done
}

@test "the fused kernels give the same bits in every order of blocks, warps and lanes" {
    local seed
    for seed in 1 2 3; do
        ZF_STANDIN_ORDER=random=$seed operators cuda dump fused bf16 2 1 64 100 0.1 150 3 | cksum
    done | uniq >sums
    [[ $(wc -l <sums) == 1 && $(cut -d' ' -f2 sums) -gt 100000 ]]
}
