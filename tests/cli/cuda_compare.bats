#!/usr/bin/env bats
# zf-bench compare on a card, through the CUDA sources.

load helpers
load cuda

@test "every mode stays on the card, also one that fits only the CPU" {
    unset CUDA_VISIBLE_DEVICES
    echo '{model: {family: llama, layers: 2, hidden: 32, heads: 2, ffn: 64, vocab: 64},
        seq_len: 4, micro_batch: 1, grad_accum: 1, recompute: none, update_interval: 2}' >job.yaml
    bytes=$(zf-predict job.yaml --set offload=zenflow | jq '.candidates[0].device.total_bytes')
    ZF_STANDIN_MACHINE=memory=$bytes zf-bench compare --steps 1 job.yaml >compared.json
    jq -e '.modelled == false and .device != "cpu" and (.verdict | contains("ZenFlow it waits"))
        and (.modes | map_values(.fits)) == {none: false, optimizer: true, zenflow: true}' compared.json
}
