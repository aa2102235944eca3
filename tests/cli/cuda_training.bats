#!/usr/bin/env bats
# Whole runs through the CUDA sources: beside the CPU device, under every stream order, and on
# machines that let them down. Refusals to start are in device.bats.
# shellcheck disable=SC2016,SC2154 # jq has variables of its own; `run` sets output and stderr

load helpers
load training
load cuda
load encoders

GPT='.zf.model = $gpt2'
BF16='.bf16.enabled = true'
NO_OFFLOAD='del(.zero_optimization)'
ZERO_OFFLOAD='del(zenflow)'
OFFLOADED_MOMENTS='zenflow.offload = true'
WEIGHTS='.zero_optimization += {stage: 3, offload_param: {device: "cpu"}}'
NVME='.zero_optimization.offload_optimizer = {device: "nvme", nvme_path: "drive"}'
PASSES='.zf.passes = 2'

# job FILTER...: six steps, with windows and selections of two. Adam's epsilon is above the rounding
# noise that is all the gradient of GPT-2's key bias.
job() {
    head -n 2 records.jsonl >held-out.jsonl
    local IFS='|'
    configure '.zf += {steps: 6, micro_batch: 2, grad_accum: 2, eval_data: "held-out.jsonl"}
        | .optimizer = {type: "AdamW", params: {eps: 1e-5}}
        | zenflow += {update_interval: 2, select_interval: 2} | '"${*:-.}"
}

# series NAME KEY: over all events. The last loss is the held-out one of the final weights.
series() {
    jq -sc "map(.$2 | values)" "$1.jsonl"
}

weights_start() {
    echo $((8 + $(od -An -tu8 -N8 "$1/model.safetensors")))
}

# weights NAME: an fp32 model's numbers, one a line.
weights() {
    od -An -v -tf4 -w4 -j "$(weights_start "$1")" "$1/model.safetensors"
}

# series_agree KEY TOLERANCE
series_agree() {
    jq -ne --argjson a "$(series cpu "$1")" --argjson b "$(series card "$1")" \
        "[\$a, \$b] | transpose | length >= 6 and (map(.[0] / .[1] - 1 | fabs) | max | debug) < $2"
}

# No weight differs by a hundredth of what one step moves it.
weights_agree() {
    paste <(weights cpu) <(weights card) |
        awk '!(($1 - $2) ^ 2 < 1e-5 ^ 2) || /n/ { print; differ = 1 } END { exit differ || NR == 0 }'
}

# Leaves the lazy run as `card`. It allocates and frees nothing from its first step to its last.
matches_cpu() {
    train cpu --device cpu
    on_card card
    if jq -e '.bf16.enabled or .fp16.enabled' ds.json; then
        series_agree loss 1e-3
        series_agree grad_norm 2e-2 # as in the comparison with torch
    else
        series_agree loss 1e-5
        series_agree grad_norm 1e-5
        weights_agree
    fi
    jq -e 'debug | .kernels > 0 and .gemms > 0 and .interruptions == 0 and .live == 0
        and .pageable_copies == 0 and .gemms_without_workspace == 0' card.counts
}

# same_under ORDER...: each gives the bits of `card`. The streams are compute, download and upload.
same_under() {
    local order
    for order; do
        echo "$order"
        ZF_STANDIN_ORDER=$order on_card "$order"
        same_bits card "$order"
        [[ $(series card loss) == "$(series "$order" loss)" ]]
    done
}

matches_cpu_in_every_order() {
    matches_cpu
    same_under eager={0,1,2} random="$BATS_TEST_NUMBER"
}

@test "without offload, Llama in bf16 matches the CPU in every order" {
    job "$NO_OFFLOAD" "$BF16"
    matches_cpu_in_every_order
}

@test "without offload, GPT-2 in fp32 and two passes matches the CPU in every order" {
    job "$GPT" "$PASSES" "$NO_OFFLOAD" '.wall_clock_breakdown = true'
    matches_cpu_in_every_order
}

@test "encoders that drop out match the CPU: BERT regressing in fp32, RoBERTa classifying in bf16" {
    encoder bert regress '.zf.steps = 6 | .optimizer = {type: "AdamW", params: {eps: 1e-5}}'
    matches_cpu
    rm -r cpu card
    encoder roberta classify ".zf.steps = 6 | $BF16"
    sed -i 's/"initializer_range": 0.2/"initializer_range": 0.02/' model/config.json # as the others'
    matches_cpu
}

@test "a mixture with idle experts, a shared one and the auxiliary loss matches the CPU" {
    job "$WEIGHTS" "$PASSES" '.zf.recompute = 1' '.zf.model = {model_type: "qwen2_moe", num_hidden_layers: 2,
        hidden_size: 24, num_attention_heads: 2, num_key_value_heads: 1, vocab_size: 500, num_experts: 35,
        num_experts_per_tok: 2, moe_intermediate_size: 13, shared_expert_intermediate_size: 17,
        output_router_logits: true, router_aux_loss_coef: 0.5}'
    matches_cpu
    same_under random=1
}

# adapter_matches_cpu_in_every_order FILTER...
adapter_matches_cpu_in_every_order() {
    job "$GPT" && train base --device cpu --steps 1
    job "$@" '.zf += {model: "base", lora: {rank: 3, dropout: 0.2}, steps: 4, eval_every: 3}'
    train cpu --device cpu
    on_card card
    series_agree loss 1e-5
    for order in eager={0,2} random=1; do
        ZF_STANDIN_ORDER=$order on_card "$order"
        cmp {card,"$order"}/adapter_model.safetensors
    done
}

@test "an adapter with dropout, on streamed weights, matches the CPU in every order" {
    adapter_matches_cpu_in_every_order "$WEIGHTS"
}

@test "so does QLoRA, in the mode that a plan gives a large model" {
    adapter_matches_cpu_in_every_order "$NO_OFFLOAD" 'del(.zf.recompute)' \
        '.zf += {quantize: "nf4", offload: ["parameters_only", "activations"]}'
}

@test "with ZeRO-Offload, Llama in fp32 and recomputed matches the CPU in every order" {
    job "$ZERO_OFFLOAD" '.zf.recompute = true'
    matches_cpu_in_every_order
}

@test "with ZeRO-Offload, GPT-2 in bf16 matches the CPU in every order" {
    job "$GPT" "$BF16" "$ZERO_OFFLOAD"
    matches_cpu_in_every_order
}

@test "with ZenFlow and reselection, Llama in fp32 matches the CPU in every order" {
    job
    matches_cpu_in_every_order
    steps card .reselection_bytes | jq -e '.[1:] | add > 0'
}

@test "with ZenFlow, warm-up and offloaded moments, GPT-2 in fp32 matches the CPU in every order" {
    job "$GPT" "$OFFLOADED_MOMENTS" 'zenflow.full_warm_up_rounds = 1'
    matches_cpu_in_every_order
}

@test "with ZenFlow in two passes and a recomputed head, Llama in bf16 matches the CPU in every order" {
    job "$BF16" "$PASSES" "$OFFLOADED_MOMENTS" '.zf += {recompute_head: true} | .zf.model.vocab = 1901'
    matches_cpu_in_every_order
}

@test "with ZenFlow and no overlap, GPT-2 in bf16 matches the CPU in every order" {
    job "$GPT" "$BF16" 'zenflow.overlap_step = false'
    matches_cpu_in_every_order
}

@test "with every column hot and its moments offloaded, one block matches the CPU in every order" {
    job "$GPT" "$OFFLOADED_MOMENTS" '.zf.model.layers = 1 | zenflow.topk_ratio = 1'
    matches_cpu_in_every_order
}

@test "in fp16, Llama overflows in the same steps as on the CPU, and matches it in every order" {
    job '.fp16 = {enabled: true, initial_scale_power: 18, hysteresis: 1} | .zf += {steps: 9, grad_accum: 1}'
    matches_cpu_in_every_order
    [[ $(steps card '[.loss_scale, .dropped]') == "$(steps cpu '[.loss_scale, .dropped]')" ]]
    steps card .dropped | jq -e any
}

@test "with offloaded weights and inputs, ZenFlow gives the bits of resident ones in every order" {
    mode='.zf += {recompute: true, grad_accum: 1} | zenflow.full_warm_up_rounds = 1 | del(.zf.eval_data)'
    job "$mode" "$OFFLOADED_MOMENTS"
    on_card card
    job "$mode" "$OFFLOADED_MOMENTS" "$WEIGHTS" '.activation_checkpointing.cpu_checkpointing = true'
    same_under lazy eager={0,1,2} random=1
    jq -e '.interruptions == 0 and .live == 0 and .pageable_copies == 0' lazy.counts
}

@test "offloaded weights give those bits even where each block is aligned in its own way" {
    mode='.zf += {model: ($gpt2 + {hidden: 16, heads: 2, ffn: 37}), steps: 2} | del(.zf.eval_data)'
    job "$mode"
    on_card card
    job "$mode" "$WEIGHTS"
    same_under lazy
}

@test "with state on a drive, ZenFlow gives the bits of state in memory, and resumes to them" {
    mode='.zf += {grad_accum: 1, steps: 5} | .zf.model.layers = 1 | del(.zf.eval_data)'
    job "$mode"
    on_card card --save-every 4
    steps card .reselected_columns | jq -e 'add > 0'
    job "$mode" "$NVME"
    same_under lazy eager=0
    jq -e '.interruptions == 0 and .live == 0 and .pageable_copies == 0' lazy.counts
    job "$mode" "$NVME" "$WEIGHTS"
    rm -r card/{model.safetensors,checkpoints/step-5}
    on_card card --resume
    jq -se 'first.resumed_step == 4' card.jsonl
    cmp {card,lazy}/model.safetensors
}

@test "compact state gives the same bits with offloaded weights or a drive, in two passes" {
    mode="$BF16 | $PASSES"' | .zf += {partial_gradient: "host", steps: 5} | del(.zf.eval_data)
        | .zf.model.layers = 2 | zenflow.full_warm_up_rounds = 1'
    job "$mode"
    on_card card
    for place in "$WEIGHTS" "$NVME"; do
        job "$mode" "$place"
        same_under lazy
        rm -r lazy
    done
}

@test "offloaded weights outlive a dropped step's gradient, which overwrites them" {
    mode='.fp16 = {enabled: true, initial_scale_power: 20, hysteresis: 1} | .zf.grad_accum = 1 | del(.zf.eval_data)'
    job "$GPT" "$ZERO_OFFLOAD" "$mode"
    on_card card
    steps card .dropped | jq -e 'first and (last | not)'
    job "$GPT" "$ZERO_OFFLOAD" "$mode" "$WEIGHTS"
    same_under lazy
}

@test "a GPT-2 classifier in fp32 matches the CPU in every order" {
    jq -c '.label = ["a", "b", "c"][.input_ids | length % 4 % 3]' records.jsonl >labelled.jsonl
    mv labelled.jsonl records.jsonl
    job "$GPT" '.zf.task = "classify"'
    matches_cpu_in_every_order
    [[ $(series card accuracy) == "$(series cpu accuracy)" ]]
}

@test "a micro-batch of more records than one attention takes matches smaller ones on the CPU" {
    jq -nc 'range(70) as $r | {input_ids: [range(2 + $r % 3) + $r]}' >records.jsonl
    job '.zf += {seq_len: 4, micro_batch: 70, grad_accum: 1} | .zf.model += {layers: 1, vocab: 80}'
    on_card card
    train cpu --device cpu --micro-batch 35 --global-batch 70
    series_agree loss 1e-5
    series_agree grad_norm 1e-5
}

@test "a run that ends on a dropped step waits for its downloads, to save or to give up" {
    make_poisoned model
    job "$ZERO_OFFLOAD" '.zf += {micro_batch: 1, grad_accum: 1, shuffle: false} | del(.zf.eval_data)'
    printf '{"input_ids": [1, %d, 3]}\n' 2 499 >records.jsonl
    on_card one --model model --steps 1
    run -1 on_card two --model model --steps 2
    [[ $output == *"is not finite"* && $(steps two 'select(.dropped).step') == "[2]" ]]
    cmp one/model.safetensors two/model.safetensors
    sed -i 1d records.jsonl
    run -1 on_card none --model model --steps 1
    [[ $output == *"no finite gradient"* ]]
}

@test "a run that gives up in mid-course waits for its copies before it frees their memory" {
    job "$GPT" '.fp16 = {enabled: true, loss_scale: 1e12} | .zf += {steps: 100, grad_accum: 1}'
    run -1 on_card card
    [[ $output == *"lower fp16.loss_scale"* ]]
    jq -e '.live == 0' card.counts
    steps card .step | jq -e 'length < 100'
}

@test "where memory cannot be pinned a run says so, and gives the same bits" {
    job "$GPT" "$OFFLOADED_MOMENTS" "$PASSES"
    on_card card
    ZF_STANDIN_MACHINE=pinnable=0 same_under lazy eager=2 2>notes
    [[ $(grep -c "cannot pin" notes) == 2 ]]
    jq -e '.pageable_copies > 0 and .live == 0' lazy.counts
}

@test "a driver that refuses large registrations, or all, costs a run nothing" {
    job "$GPT" '.zf.steps = 2 | del(.zf.eval_data)'
    on_card card
    for most in 16384 0; do
        ZF_STANDIN_MACHINE=registrable=$most same_under lazy 2>notes
        run -1 grep "cannot pin" notes
        jq -e '.pageable_copies == 0 and .live == 0' lazy.counts
        rm -r lazy
    done
}

@test "the time that the card stands idle for the norm, the selection and the log has its cause" {
    job "$GPT" '.zf.steps = 3 | del(.zf.eval_data)'
    on_card card
    steps card '.stalls.bookkeeping_seconds > 0 and .stall_seconds < .seconds' | jq -e 'length == 3 and all'
}

@test "a kernel that faults fails the run by name, whenever it does, and no model is saved" {
    job "$GPT" 'del(.zf.eval_data)'
    on_card sound
    kernels=$(jq .kernels sound.counts)
    for fault in 2 $((kernels / 2)) "$kernels"; do
        for order in lazy eager=0; do
            ZF_STANDIN_MACHINE=fault=$fault ZF_STANDIN_ORDER=$order run -1 on_card "$fault-$order"
            [[ $output == *"the Stand-in GPU failed: "* && $output != *"not finite"* ]]
            jq -se 'last.event == "error"' "$fault-$order.jsonl"
            [[ ! -e $fault-$order/model.safetensors ]]
        done
    done
}

@test "a run on the card resumes to the same bits, and on the CPU to the same losses" {
    for mode in "$NO_OFFLOAD" "$OFFLOADED_MOMENTS | $BF16" .; do
        job "$mode | del(.zf.eval_data) | .zf += {steps: 4, grad_accum: 1}"
        rm -rf card
        on_card card --save-every 3
        jq -e '.pageable_copies == 0 and .interruptions == 0' card.counts
        resumes_from card 3 on_card
    done
    rm -r card/{model.safetensors,checkpoints/step-4}
    train card --resume --device cpu
    jq -ne "$(steps card .grad_norm)[0] / $(steps resumed .grad_norm)[0] - 1 | fabs < 1e-5"
}

@test "a run resumes with its lowered topk_ratio on a card that the usual one does not fit" {
    job 'del(zenflow.topk_ratio, .zf.eval_data)
        | .zf += {steps: 2, micro_batch: 1, grad_accum: 1, passes: 1, recompute_head: false}'
    bytes=$(zf-predict --config ds.json --set topk_ratio=0.01 | jq '.candidates[0].device.total_bytes')
    export ZF_STANDIN_MACHINE=memory=$bytes
    refused 3 "device memory is short" on_card usual
    on_card card --set topk_ratio=0.01 --save-every 1
    resumes_from card 1 on_card
}
