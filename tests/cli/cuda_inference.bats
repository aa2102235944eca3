#!/usr/bin/env bats
# eval, predict and sample through the CUDA sources, beside the CPU device.
# shellcheck disable=SC2016,SC2154 # jq has variables of its own; `run` sets output and stderr

load helpers
load training
load cuda

@test "a card samples the CPU's tokens, also when its weights must be streamed from the host" {
    configure '.zf.model += {layers: 6, hidden: 64, ffn: 512, vocab: 500}'
    train model --steps 1 --device cpu --keep-checkpoints 0
    head -n 3 records.jsonl >prompts.jsonl
    local sample=(zf-train sample --model model --data prompts.jsonl --max-tokens 3 --global-batch 2)
    "${sample[@]}" --device cpu >cpu.jsonl
    ZF_STANDIN_REPORT=counts "${sample[@]}" --device cuda | cmp - cpu.jsonl
    jq -e '.kernels > 0 and .live == 0 and .pageable_copies == 0 and .interruptions == 0' counts

    local bytes
    bytes=$("${sample[@]}" --check | zf-predict - | jq '.candidates[0].device.total_bytes - 500000')
    ZF_STANDIN_ORDER=random=1 ZF_STANDIN_MACHINE=memory=$bytes "${sample[@]}" 2>notes | cmp - cpu.jsonl
    grep "streamed from the host" notes
}

@test "a card evaluates and predicts as the CPU does" {
    jq -c '.label = (.input_ids | length) % 2' records.jsonl >labelled.jsonl
    train model --task classify --data labelled.jsonl --steps 1 --device cpu --keep-checkpoints 0
    for device in cpu cuda; do
        for subcommand in eval predict; do
            zf-train $subcommand --model model --data labelled.jsonl --device $device --global-batch 4
        done | jq '.loss // .scores["1"]' >$device.out
    done
    paste cpu.out cuda.out | awk '($1 / $2 - 1) ^ 2 > 1e-10 { exit 1 } END { if (NR != 12) exit 1 }'
}
