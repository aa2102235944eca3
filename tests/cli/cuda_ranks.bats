#!/usr/bin/env bats
# How ranks on cards start and fail, through the NCCL stand-in.
# shellcheck disable=SC2154 # `run` sets status, output and stderr; start_endless, parent and ranks

load helpers
load training
load cuda
load ranks

@test "each rank needs a card of its own" {
    needs_nccl
    trainer=(zf-train --config ds.json --device cuda --no-save)
    refused 2 '3 ranks on one node need a card each' "${trainer[@]}" --gpus 3
    said_once 'find 2' <<<"$stderr"
    refused 2 'need a card each' zf-train --config ds.json --no-save --gpus 3
    needs_mpi
    CUDA_VISIBLE_DEVICES=1 refused 2 'find 1' launch -np 2 "${trainer[@]}"
}

@test "a launcher may give each rank one card, and then NCCL's cause for failing is told" {
    needs_mpi
    needs_nccl
    trainer=(zf-train --config ds.json --device cuda --no-save)
    refused 1 'ncclCommInitRankConfig: unhandled cuda error: peer access is not supported' \
        launch -np 1 env CUDA_VISIBLE_DEVICES=0 "${trainer[@]}" : -np 1 env CUDA_VISIBLE_DEVICES=1 "${trainer[@]}"
}

@test "when one rank's card is missing, or faults in a step, all end with its message" {
    needs_mpi
    needs_nccl
    trainer=(zf-train --config ds.json --device cuda --no-save)
    refused 2 'no NVIDIA driver' launch -np 1 "${trainer[@]}" : -np 1 env ZF_STANDIN_MACHINE=driver=0 "${trainer[@]}"
    said_once 'rank 1: ' <<<"$stderr"

    run -1 --separate-stderr launch -np 1 "${trainer[@]}" : -np 1 env ZF_STANDIN_MACHINE=fault=500 "${trainer[@]}"
    grep ^zf-train <<<"$stderr" | said_once 'rank 1: the Stand-in GPU failed'
    jq -se '.[0].event == "start" and last.event == "error"' <<<"$output"
}

@test "NCCL's log stays out of the events" {
    needs_nccl
    NCCL_DEBUG=VERSION train logged --device cuda --gpus 2 --steps 1 2>notes
    cmp logged.jsonl logged/events.jsonl
    grep 'NCCL version' notes
}

@test "when a rank on a card is killed, all end with one message" {
    needs_nccl
    start_endless --device cuda
    kill -KILL "${ranks[0]}"
    ends_with 1 'rank 0 died of signal 9'
}

@test "when NCCL hangs with all ranks alive, in joining, at once or in a step, the likely cause is told" {
    needs_nccl
    for hang in -1 1 9; do
        ZF_COLLECTIVE_TIMEOUT=$([[ $hang == -1 ]] && echo 0.1s || echo 1s) ZF_STANDIN_MACHINE=hang=$hang \
            run -1 --separate-stderr zf-train --config ds.json --device cuda --no-save --gpus 2
        said_once 'NCCL hangs' <<<"$stderr"
        [[ $stderr == *"PCI ACS"*NCCL_P2P_DISABLE=1* ]]
    done
    jq -se '.[0].event == "start" and last.event == "error"' <<<"$output"
}

@test "waiting for a slow rank is no hang" {
    needs_mpi
    needs_nccl
    trainer=(zf-train --config ds.json --device cuda --no-save --steps 2)
    ZF_COLLECTIVE_TIMEOUT=1s launch -np 1 "${trainer[@]}" : -np 1 env ZF_STANDIN_MACHINE=slow=300 "${trainer[@]}" >slow.jsonl
    steps slow .seconds | jq -e 'max > 2'
}

@test "the card's memory that NCCL takes is counted before the job is fitted" {
    needs_nccl
    trainer=(zf-train --config ds.json --device cuda --no-save --gpus 2 --steps 1)
    ZF_STANDIN_MACHINE=memory=2000000000,nccl_memory=1400000000 "${trainer[@]}" | jq -se 'last.event == "end"'
    ZF_STANDIN_MACHINE=memory=2000000000,nccl_memory=1500000000 refused 3 "device memory is short by" "${trainer[@]}" --check
}
