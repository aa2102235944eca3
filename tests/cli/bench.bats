#!/usr/bin/env bats
# shellcheck disable=SC2154 # `run` sets status, output and stderr

load helpers
load events

# advice JOB STEP_ARGUMENT...
advice() {
    { start "$1" && step "${@:2}" && end; } | zf-bench stalls | jq -r '.advice[]'
}

@test "the stall fraction is weighted by time, and the causes add up to it" {
    whole_run | zf-bench stalls >report.json
    jq -e '.schema == "zf.stalls/1" and .stall_fraction == 0.25 and .steps == 2
        and .outcome == "ended" and (.causes | with_entries(select(.value > 0))) == {download_seconds: 0.125,
            host_update_seconds: 0.75, upload_seconds: 0.125}' report.json
}

@test "a file, a run's folder and a pipe give the same report" {
    mkdir out
    whole_run | tee out/events.jsonl | zf-bench stalls - >piped.json
    zf-bench stalls out | cmp - piped.json
    zf-bench stalls out/events.jsonl | cmp - piped.json
}

@test "steps that name no causes, and unknown events, are accepted" {
    { start && echo '{"event": "step", "seconds": 2, "stall_seconds": 1}' &&
        echo '{"event": "novel"}'; } | zf-bench stalls >report.json
    jq -e '.stall_fraction == 0.5 and .causes.unattributed_seconds == 1' report.json
}

@test "--max-stall exits 4 over the limit, and still reports" {
    whole_run >events.jsonl
    zf-bench stalls --max-stall 25% events.jsonl
    run -4 --separate-stderr zf-bench stalls --max-stall 24.9 events.jsonl
    [[ $stderr == *"stalled for 25% of the time, over the limit of 24.9%"* ]]
    jq -e '.stall_fraction == 0.25' <<<"$output"
}

@test "a run that did not end is reported, and fails --max-stall" {
    for case in 'cut_short {"event":"eval"}' 'stopped {"event":"stopped"}' \
        'failed {"event":"error","message":"disk full"}'; do
        { start && step 1 1 0 0 0 && echo "${case#* }"; } >events.jsonl
        [[ $(zf-bench stalls events.jsonl | jq -r .outcome) == "${case%% *}" ]]
        run -4 zf-bench stalls --max-stall 100 events.jsonl
    done
    [[ $output == *"the run failed: disk full"* ]]
}

@test "the runs of a resumed job are added, and the last one decides the outcome" {
    { start && step 1 4 0 3 0 && echo '{"event": "stopped"}' && whole_run; } >events.jsonl
    zf-bench stalls --max-stall 50 events.jsonl | jq -e '.steps == 3 and .stall_fraction == 0.5'
    start >>events.jsonl
    run -4 zf-bench stalls --max-stall 50 events.jsonl
}

@test "a last line that is cut off, even within a character, is left out with a note" {
    { start && step 1 2 0 1 0 && printf '{"event": "checkpoint", "path": "caf\xc3'; } >events.jsonl
    run -0 --separate-stderr zf-bench stalls events.jsonl
    [[ $stderr == *"line 3 is cut off"* ]]
    jq -e '.stall_fraction == 0.5 and .outcome == "cut_short"' <<<"$output"
}

@test "a run without steps has no stall fraction" {
    start | zf-bench stalls | jq -e '.steps == 0 and .stall_fraction == null and .advice == []'
}

@test "input that is not events is refused by line" {
    { start && echo 'loss 3.2' && end; } >noise.jsonl
    refused 2 "noise.jsonl: line 2: expected one JSON event a line" zf-bench stalls noise.jsonl
    refused 2 "line 1: stall_seconds: expected a number" \
        zf-bench stalls <<<'{"event": "step", "seconds": 1}'
    refused 2 "found -1" zf-bench stalls <<<'{"event": "step", "seconds": -1}'
    refused 2 "found 1e300" zf-bench stalls <<<'{"event": "step", "seconds": 1e300}'
    refused 2 "line 1: timeline: forward: expected [begin, end] in seconds, found [2" \
        zf-bench stalls < <(waiting data 0 'timeline: {novel: 1, forward: [[2, 1]]}' )
    refused 2 "found zf.events/2" zf-bench stalls <<<'{"schema": "zf.events/2", "event": "start"}'
    refused 2 "found zf.plan/1" zf-bench stalls <<<'{"schema": "zf.plan/1"}'
    refused 2 "expected an event of zf-train" zf-bench stalls <<<'[1]'
    refused 2 "standard input: no events" zf-bench stalls </dev/null
    refused 2 "events.jsonl: cannot open" zf-bench stalls .
}

@test "advice follows from the job and the causes" {
    local zenflow='{"offload": "zenflow", "zenflow": {"full_warm_up_rounds": 2}}'
    local serial='{"offload": "zenflow", "zenflow": {"overlap_step": false}}'
    [[ $(advice '{"offload": "optimizer"}' 1 1 0 0.5 0) == *"set offload to zenflow"* ]]
    [[ $(advice "$zenflow" 2 1 0 0.5 0) == "Most of the stall is in the warm-up"* ]]
    [[ $(advice "$zenflow" 3 1 0 0.5 0) == "Raise update_interval"* ]]
    [[ $(advice "$zenflow" 3 1 0.5 0 0) == "Raise the global batch"* ]]
    [[ $(advice "$serial" 3 1 0 0.5 0) == "Set overlap_step"* ]]
    [[ $(advice '{"passes": 2}' 3 1 0.5 0 0) == "Each extra pass"* ]]
    [[ $(advice '{"precision": "fp32"}' 3 1 0.5 0 0) == "Train in bf16"* ]]
    [[ $(advice "$zenflow" 3 1 0 0 0.5 'h2d_bytes: 9, reselection_bytes: 5') == Reselection* ]]
    [[ $(advice "$zenflow" 3 1 0 0 0 'dropped: true, loss: null') == "Steps were dropped"* ]]
    [[ -z $(advice "$zenflow" 3 1 0 0.01 0) ]]
}

@test "advice names the setting to use, and leaves out what cannot help" {
    local every2='{"offload": ["zenflow", "parameters"], "update_interval": 2}'
    [[ $(advice "$every2" 1 1 0 0.5 0) == "Raise update_interval to 4:"* ]]
    [[ $(advice "$every2" 1 1 0 0 0.5) == "The weights are uploaded"* ]]
    [[ $(advice "$every2" 1 1 0 0 0.5) != *update_interval* ]]
    [[ $(advice '{"offload": "zenflow", "update_interval": 8}' 1 1 0 0.5 0) != *update_interval* ]]
    [[ $(advice '{"offload": "activations"}' 1 1 0.5 0 0) == Activations*"then fits." ]]
    [[ $(advice '{"passes": 2, "recompute": "full"}' 1 1 0.5 0 0) == *"back: lower seq_len"*"2 passes." ]]
    [[ $(advice '{"offload": "zenflow", "zenflow": {"offload": true}}' 1 1 0.5 0 0) == "The hot"* ]]
    [[ -z $(advice null 1 1 0 0 0 'dropped: true, loss_scale: 65536') ]]
}

@test "compact state is advised only to a run in 16 bits that does not have it" {
    local job='{"offload": "zenflow", "precision":'
    [[ $(advice "$job \"bf16\"}" 1 1 0 0.5 0) == "Start the run with optimizer_state compact"* ]]
    [[ $(advice "$job \"bf16\", \"optimizer_state\": \"compact\"}" 1 1 0 0.5 0) != *compact* ]]
    [[ $(advice "$job \"fp32\"}" 1 1 0 0.5 0) != *compact* ]]
}

@test "more threads are advised only where there are cores for them" {
    local host='{"event": "start", "device": "cuda", "cores": 8, "threads":'
    { echo "$host 3}" && waiting host_update 0.5; } | zf-bench stalls >few.json
    { echo "$host 8}" && waiting host_update 0.5; } | zf-bench stalls >all.json
    jq -e '.advice | (first | test("3 of its 8 cores")) and all(test("more cores") | not)' few.json
    jq -e '.advice | any(test("more cores")) and all(test("--threads") | not)' all.json
}

@test "each kind of wait gets its own advice, the longest first" {
    {
        start '{"offload": ["zenflow", "nvme"], "zero_stage": 3}'
        waiting data 0.25 && checkpoint 0.0625 && waiting collectives 0.75 && checkpoint 0.0625
        waiting swapping 0.5 && waiting swapping 0 'paging: {major_faults: 5000, seconds: 0.375}'
    } | zf-bench stalls >report.json
    jq -e '[.advice, ["stage 2", "nvme_path", "paging", "ZF_TOKEN_CACHE", "--save-every 7 "]]
        | transpose | all(.[1] as $words | .[0] | contains($words))' report.json
}

@test "checkpoints are counted, but lie between the steps that the fraction is of" {
    { start && waiting data 0.25 && checkpoint 3 && end; } | zf-bench stalls --max-stall 25 >report.json
    jq -e '.checkpoint_seconds == 3 and .causes.data_seconds == 0.25 and .total_seconds == 1
        and (.causes | add) == .stall_seconds and .compute_seconds == 0.75 and .stall_fraction == 0.25' report.json
}

@test "a run that is appended to a line at which another died is read" {
    { start && step 1 4 0 3 0 && printf '{"event": "st' && whole_run; } >events.jsonl
    run -0 --separate-stderr zf-bench stalls --max-stall 50 events.jsonl
    [[ $stderr == *"line 3 is cut off"* && $(jq .steps <<<"$output") == 3 ]]
}

@test "--each-step tells of a step while the pipe is open, and ^C still leaves a report" {
    mkfifo pipe
    env --default-signal=INT zf-bench stalls --each-step pipe >lines.jsonl 3>&- &
    local reader=$! writer
    exec {writer}>pipe
    { start && step 7 2 0 0.5 0; } >&"$writer"
    await test -s lines.jsonl
    kill -INT "$reader"
    { checkpoint 1 && echo '{"event": "stopped"}'; } >&"$writer"
    exec {writer}>&-
    wait "$reader"
    jq -se 'map(.schema) == ["zf.step/1", "zf.step/1", "zf.stalls/1"] and last.outcome == "stopped"
        and (.[0] | .step == 7 and .compute_seconds == 1.5 and .causes.host_update_seconds == 0.5)
        and (.[1] | .step == 7 and .event == "checkpoint" and .checkpoint_seconds == 1)' lines.jsonl
}

@test "the table shows each cause's share" {
    whole_run | zf-bench stalls --table >table
    grep -E '^stalled +1.0 s +25.0%$' table
    grep -E '^  host update +750 ms +18.8%$' table
}

@test "a missing or unknown subcommand is refused by name" {
    refused 2 "name a subcommand" zf-bench
    refused 2 'unknown subcommand "juggle"' zf-bench juggle --balls 3
}
