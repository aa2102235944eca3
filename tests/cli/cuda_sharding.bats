#!/usr/bin/env bats
# Several ranks through the CUDA sources and the NCCL stand-in.
# shellcheck disable=SC2016 # jq has variables of its own

load helpers
load training
load ranks
load sharding
load cuda

@test "two ranks on cards learn what one does on the CPU, in every order, and resume" {
    needs_nccl
    shared_job '.zf += {model: $gpt2, passes: 2, steps: 4} | del(.zf.eval_data) | .zf.model.layers = 1'
    train cpu --device cpu
    on_card card --gpus 2 --save-every 3
    agree cpu card
    for order in eager=0 random=1; do
        ZF_STANDIN_ORDER=$order on_card "$order" --gpus 2
        same_bits card "$order"
    done
    trainer=(zf-train --config ds.json --device cuda --output unlike)
    needs_mpi
    launch -np 1 "${trainer[@]}" : -np 1 env ZF_STANDIN_ORDER=eager=3 "${trainer[@]}" >unlike.jsonl
    same_bits card unlike
    resumes_from card 3 on_card --gpus 2
}

@test "partial gradients outlast dropped steps, empty passes and a resume, on the host or the card" {
    needs_nccl
    local job='.zf += {passes: 3, steps: 7, optimizer_state: "fp32"} | del(.zf.eval_data) | zenflow.offload = true
        | .zf.model += {family: "llama", layers: 1, bias: true, tied: true}
        | .fp16 = {enabled: true, initial_scale_power: 19, hysteresis: 1}'
    shared_job "$job" '.zf.partial_gradient = "host"'
    on_card host --gpus 2
    steps host '[.passes, .dropped]' | jq -e 'unique == [[1, null], [1, true], [3, null], [3, true]]'
    shared_job "$job" '.zf.partial_gradient = "device"'
    ZF_STANDIN_ORDER=random=1 on_card card --gpus 2 --save-every 3
    same_bits host card
    resumes_from card 3 on_card --gpus 2
}
