#!/usr/bin/env bats
# Stage 3 through the CUDA sources and the NCCL stand-in.
# shellcheck disable=SC2016 # jq has variables of its own

load helpers
load training
load ranks
load sharding
load cuda

@test "two cards that gather their weights, from each other or from their hosts, give the bits of whole ones" {
    needs_nccl
    job='.zf += {steps: 4, global_batch: 2, recompute: true} | del(.zf.eval_data)'
    shared_job "$job"
    on_card whole --gpus 2
    shared_job "$job" '.zero_optimization.stage = 3'
    on_card sharded --gpus 2
    same_bits whole sharded
    ZF_STANDIN_ORDER=random=1 on_card offloaded --gpus 2 --offload zenflow,parameters,activations,nvme --nvme-path drive
    same_bits whole offloaded
    # One rank's host is held up in a prefetch when the other's is ready to exchange norms.
    needs_mpi
    trainer=(zf-train --config ds.json --device cuda --output unlike)
    launch -np 1 "${trainer[@]}" : -np 1 env ZF_STANDIN_ORDER=eager=3 "${trainer[@]}" >unlike.jsonl
    same_bits whole unlike
}
