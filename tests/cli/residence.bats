#!/usr/bin/env bats
# Weights and activations that wait on the host change where bytes are, and nothing that is computed.
# shellcheck disable=SC2016 # jq has variables of its own

load helpers
load training

INPUTS='.activation_checkpointing.cpu_checkpointing = true | del(.zf.recompute)'

# part SIDE PART: the bytes that zf-predict gives it in the job that ds.json holds.
part() {
    jq .zf ds.json >job.json
    zf-predict --config ds.json job.json | jq -e ".candidates[0].$1.parts.$2 // 0"
}

# changes_nothing CHANGE FILTER: the job so configured gives the same bits and evaluations with the
# change, under delays, in the predicted memory. The runs are `before` and `after`.
changes_nothing() {
    echo "$2"
    local job=".zf += {steps: 7, eval_data: \"held-out.jsonl\"} | $2"
    head -n 2 records.jsonl >held-out.jsonl
    rm -rf before after
    configure "$job" && train before --eval-every 3 --threads 1
    configure "$job | $1" && ZF_JITTER=$((++seed)) train after --eval-every 3 --threads 3
    same_bits before after
    diff <(jq 'select(.event == "eval").loss' before.jsonl) <(jq 'select(.event == "eval").loss' after.jsonl)
    peaks_were_predicted after
}

@test "parked inputs give the same bits, and cross the link once each way" {
    changes_nothing "$INPUTS" '.zf += {model: $gpt2, passes: 2, recompute: true} | .zf.model.layers = 1'
    changes_nothing "$INPUTS" 'del(.zero_optimization) | .zf += {passes: 2, recompute: true} | .zf.model.layers = 4'
    for way in d2h h2d; do
        jq -ne "[$(steps after ".${way}_bytes - 3 * .tokens * 24 * 4"), $(steps before ".${way}_bytes")] | first == last"
    done
}

@test "with parked inputs the device's activations do not grow with depth" {
    configure "$INPUTS" && shallow=$(part device activations)
    configure "$INPUTS | .zf.model.layers = 30"
    (($(part device activations) == shallow && $(part host activations) == 29 * 4 * 40 * 24 * 4))
}
