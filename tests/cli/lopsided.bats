#!/usr/bin/env bats
# Models whose parts are out of all proportion.
# shellcheck disable=SC2016 # jq has variables of its own

load helpers

@test "a table of over 4096 blocks' size trains as without offload, in the predicted memory" {
    echo '{"input_ids": [1, 2, 3]}' >records.jsonl
    for offload in none zenflow; do
        jq -n --arg offload $offload '{zf: {$offload, data: "records.jsonl", steps: 2, topk_ratio: 1, precision: "fp32",
            model: {family: "gpt2", layers: 1, hidden: 2, heads: 1, vocab: 5, max_positions: 400000}}}' >$offload.json
        zf-train --config $offload.json --output $offload --seq-len 4 >$offload.jsonl
    done
    jq -se 'map(select(.event == "step" and .step == 2).loss) | .[0] / .[1] - 1 | fabs < 1e-6' {none,zenflow}.jsonl
    zf-predict --config zenflow.json --set seq_len=4 | jq -e --slurpfile run zenflow.jsonl \
        '.candidates[0].device.allocated_bytes == $run[-1].device_peak_bytes'
}
