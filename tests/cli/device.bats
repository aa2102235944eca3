#!/usr/bin/env bats
# How zf-train chooses its device, and fits a plan to it.
# shellcheck disable=SC2154 # `run` sets status, output and stderr

load helpers
load training
load cuda

# on MACHINE COMMAND...: runs it on a pretended machine (see tests/cuda/standin.h).
on() {
    CUDA_VISIBLE_DEVICES=0 ZF_STANDIN_MACHINE=$1 "${@:2}"
}

# passed_over MACHINE STATUS WORDS [FLAG]...: refused if asked for, and otherwise left for the CPU.
passed_over() {
    on "$1" refused "$2" "$3" zf-train --config ds.json --device cuda "${@:4}"
    [[ ! -e zf-out ]]
    on "$1" zf-train --config ds.json --check "${@:4}" 2>notes | jq -e '.device == "cpu"'
    [[ $(<notes) == *"using the CPU: "*"$3"* ]]
}

@test "a GPU that cannot run the job is refused with the reason, or left for the CPU" {
    passed_over driver=0 2 "no NVIDIA driver"
    passed_over driver=11080 2 "too old: it runs CUDA 11.8"
    passed_over cards=0 2 "finds no card"
    passed_over memory=100000000 3 "device memory is short by"
    passed_over memory=0 3 "has no free memory"
    passed_over capability=75 3 "has no bf16" --precision bf16
}

@test "a card without bf16 trains in fp16, unless the job has a say in that" {
    configure 'del(.bf16)'
    on capability=75 zf-train --config ds.json --check | jq -e '.device == "cuda" and .job.precision == "fp16"'
    configure 'del(.bf16) | .fp16.enabled = false'
    passed_over capability=75 3 "has no bf16"
}

@test "a usable GPU is taken unasked, and the events name it and tell its memory" {
    on "" train run --steps 1 2>notes
    grep "using the Stand-in GPU" notes
    jq -se '(first | .device == "cuda" and .gpu == "Stand-in GPU")
        and (last | .gpu_used_bytes >= .device_peak_bytes)' run.jsonl
    on "" train cpu --steps 1 --device cpu 2>notes
    run -1 grep using notes
    jq -se '(first | .device == "cpu" and .gpu == null) and last.gpu_used_bytes == null' cpu.jsonl
}

@test "a plan for another device, or too large for this one, is fitted again" {
    echo '{"model": "smollm2-135m", "data": "records.jsonl", "seq_len": 40}' >job.json
    zf-predict job.json | zf-plan --gpu 'RTX 4090' >plan.json
    jq -e '.plan.strategy.offload == "none"' plan.json
    on memory=2500000000 zf-train --plan plan.json --check --no-save 2>notes |
        jq -e '.device == "cuda" and .job.offload == "zenflow" and .job.zero_stage == 2'
    grep "made for NVIDIA GeForce RTX 4090, not Stand-in GPU, so it is fitted again: offload zenflow" notes

    jq '.plan.gpu = "Stand-in GPU"' plan.json >own.json
    on memory=2500000000 zf-train --plan own.json --check --no-save 2>notes | jq -e '.job.offload == "zenflow"'
    [[ $(grep -c "does not fit Stand-in GPU, so it is fitted again" notes) == 1 ]]
    on "" zf-train --plan own.json --check --no-save 2>notes | jq -e '.job.offload == "none"'
    run -1 grep "fitted again" notes

    jq '.plan.strategy += {offload: ["zenflow", "parameters", "activations"], recompute: "full"}' plan.json |
        on "" zf-train --check --no-save | jq -e '.job.offload == "none"'
}

@test "fitting a plan again changes nothing that the job fixes" {
    echo '{"model": "smollm2-135m", "data": "records.jsonl", "seq_len": 40, "offload": "none"}' >job.json
    zf-predict job.json | zf-plan --gpu 'RTX 4090' >plan.json
    on memory=2500000000 refused 3 "it would fit with offload zenflow" \
        zf-train --plan plan.json --device cuda --no-save
}

@test "the collectives give every rank the right numbers" {
    [[ -n ${ZF_HAVE_NCCL-yes} ]] || skip "this build has no NCCL"
    for ranks in 1 3; do
        on cards=3 collectives $ranks | tee tap
        [[ $(grep -c '^ok ' tap) == 12 ]]
    done
    on cards=0 run -1 collectives 2
    [[ $output == *"finds no card"* ]]
}
