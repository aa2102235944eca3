#!/usr/bin/env bats
# What zf-train measures of its own time. No test depends on how long anything takes.
# shellcheck disable=SC2016,SC2154 # jq has variables too, and `run` sets output

load helpers
load training

# holds NAME FILTER: the filter is true of every step that has a timeline. It may use
# `spans(NAME)`, and `apart` on a list of them.
holds() {
    jq -se 'def spans($name): .timeline[$name] // [];
        def apart: sort | [.[:-1], .[1:]] | transpose | all(.[0][1] <= .[1][0]);
        map(select(.timeline)) | length > 0 and all('"$2)" "$1.jsonl"
}

@test "the first and last steps and four at each power of two have a timeline, also after a resume" {
    train whole --steps 44 --save-every 22
    [[ $(steps whole 'select(.timeline).step') == "$(jq -nc '[range(1; 12), range(16; 20), range(32; 36), range(41; 45)]')" ]]
    rm -r whole/checkpoints/step-44
    train whole --steps 44 --resume
    [[ $(steps whole 'select(.timeline).step') == "$(jq -nc '[range(23; 27), range(32; 36), range(41; 45)]')" ]]
    zf-bench stalls --max-stall 100 whole >report.json
    jq -se --slurpfile report report.json '$report[0] as $run | $run.steps == 44
        and ($run.checkpoint_seconds / (map(select(.event == "checkpoint").seconds) | add) - 1 | fabs) < 1e-9
        and $run.causes.unattributed_seconds == 0' whole/events.jsonl
}

@test "a timeline's waits add up to the step's stalls, and no track does two things at once" {
    configure '.zf.passes = 2 | zenflow.overlap_step = false'
    ZF_JITTER=3 train run --threads 2
    # A span is cut to whole microseconds, and a step has under 200 waits.
    holds run '. as $step | all(.stalls | to_entries[]; (.key | sub("seconds"; "wait")) as $name
        | .value - ($step | spans($name) | map(.[1] - .[0]) | add // 0) | fabs < 200e-6)
        or has("paging")'
    holds run '.seconds as $seconds | all(.timeline[][]; 0 <= .[0] and .[0] < .[1] and .[1] <= $seconds)'
    holds run '(spans("forward") | length) == .passes and (spans("backward") | length) == .passes'
    holds run '[spans("forward", "backward", "update")], [spans("host_update", "host_accumulate")],
        [spans("download")], [spans("upload")], [spans(.timeline | keys[] | select(endswith("_wait")))]
        | add // [] | apart'
}

@test "plain offload's host works after backward, and ZenFlow's within the next step" {
    configure 'del(zenflow)'
    train plain
    holds plain 'spans("backward")[0][1] <= (spans("host_update") | min)[0] and spans("host_accumulate") == []'
    configure .
    train zenflow
    holds zenflow '(.step == 1) == (spans("host_accumulate") + spans("host_update") == [])'
}

@test "the report may go into the folder that the run is about to make" {
    zf-train --config ds.json --output out | zf-bench stalls --html out/page.html --trace out/trace.json
    grep -q 'aria-label="Timeline"' out/page.html
    jq -e '.traceEvents | map(select(.name == "backward")) | length == 10' out/trace.json
}

@test "the example gate passes a run within its limit, and keeps the report of one that is not" {
    configure 'del(zenflow)'
    STEPS=3 MAX_STALL=100 "$ROOT/examples/stall-gate" ds.json
    rm -r stall-report
    STEPS=3 MAX_STALL=0 run -4 "$ROOT/examples/stall-gate" ds.json
    [[ $output == *"over the limit of 0%"* && -s stall-report/stalls.html && ! -e zf-out ]]
    run -2 "$ROOT/examples/stall-gate" missing.json
    [[ ! -e stall-report/stalls.html ]]
}
