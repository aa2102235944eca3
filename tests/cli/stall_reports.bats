#!/usr/bin/env bats
# shellcheck disable=SC2154 # `run` sets status, output and stderr

load helpers
load events

MARKUP='</title><script>alert(\"é\")</script> & \u001b[2J'

# Two steps of 2 s. Each is half forward and half backward, whose second half is a wait.
recorded_run() {
    local timeline='timeline: {forward: [[0, 1]], backward: [[1, 2]], host_update_wait: [[1.5, 2]],
        host_update: [[1, 2]], download: [[0.5, 0.51]]}'
    start "{\"name\": \"$MARKUP\", \"<i>\": [\"<u>\"], \"offload\": \"optimizer\"}"
    step 1 2 0 0.5 0 "loss: 4, lr: 4e-5, d2h_bytes: 1024, $timeline"
    checkpoint 1
    step 2 2 0 0.5 0 "loss: 3, lr: 1e-5, d2h_bytes: 1024, $timeline"
    echo "{\"event\": \"error\", \"message\": \"$MARKUP\"}"
}

@test "the terminal's timeline puts each span where it ran, in ASCII and within the width" {
    recorded_run | LC_ALL=C COLUMNS=41 zf-bench stalls --table >table
    diff - <(sed -n '/^step  /,/^host /s/ *$//p' table) <<'END'
step     |1              |2
device   >>>>>>>><<<<HHHH>>>>>>>><<<<HHHH
download     .               .
host             ########        ########
END
    grep -F 'alert("?")' table
    run -1 env LC_ALL=C grep -E '[^ -~]|.{42}' table
}

@test "waits too short for a column of their own show in proportion" {
    waiting upload 0.25 'timeline: {backward: [[0, 1]], upload_wait: [range(400) | [., . + 0.25] | map(. / 400)]}' |
        COLUMNS=49 zf-bench stalls --table >table
    [[ $(grep '^device' table | tr -cd U) == UUUUUUUUUU ]]
}

@test "only a terminal gets colour, and not with NO_COLOR" {
    command -v script || skip "script(1) is not installed"
    recorded_run >events.jsonl
    export TERM=xterm LC_ALL=C.UTF-8 NO_COLOR=
    run -0 script -qec 'zf-bench stalls events.jsonl' /dev/null </dev/null
    [[ $output == *$'\e[7;31mH'* && $output == *█* && $output == *é* && $output != *$'\e[2J'* ]]
    NO_COLOR=1 run -0 script -qec 'zf-bench stalls events.jsonl' /dev/null </dev/null
    [[ $output == *█H* && $output != *$'\e'* ]]
    run -0 zf-bench stalls --table events.jsonl
    [[ $output != *$'\e'* ]]
}

@test "the trace has each step, checkpoint and span on its track, in microseconds" {
    recorded_run | zf-bench stalls --trace trace.json
    jq -e --argjson name "\"$MARKUP\"" '.traceEvents
        | (map(select(.name == "thread_name") | {key: "\(.tid)", value: .args.name}) | from_entries) as $track
        | def on($name): map(select(.ph == "X" and $track["\(.tid)"] == $name) | [.ts, .dur] | map(. / 1e6));
        first.args.name == $name and on("steps") == [[0, 2], [3, 2]]
        and (on("waits") | sort) == [[1.5, 0.5], [2, 1], [4.5, 0.5]] and on("host") == [[1, 1], [4, 1]]
        and map(select(.ph == "C").args.loss // empty) == [4, 3]' trace.json
}

@test "the page holds its charts, fetches nothing, and keeps the events' text as text" {
    recorded_run | zf-bench stalls --html page.html
    diff <(grep -oP 'aria-label="\K[^"]*' page.html) \
        <(printf '%s\n' Loss "Learning rate" Timeline "Time of a step, by cause" "Traffic of a step")
    grep -F 'class="rate" d="M0.5 0.00L1.5 75.00"' page.html
    # The losses 4 and 3 are the top and the bottom of their plot.
    grep -F 'class="training" d="M0.5 0.00L1.5 100.00"' page.html
    grep -F '<h1>&#60;/title&#62;&#60;script&#62;alert(&#34;é&#34;)&#60;/script&#62; &#38; ' page.html
    run -1 grep -E $'<script|<i>|<u>|\e|src=|href=|url\\(' page.html
}

@test "a long run's page is small, and a spike in it is still in its place" {
    awk 'BEGIN { for (i = 1; i <= 5000; i++) printf "{\"event\": \"step\", \"step\": %d, \"seconds\": %d, \
\"stall_seconds\": %d}\n", i, 1 + 32 * (i == 4001), 32 * (i == 4001) }' |
        zf-bench stalls --html page.html | jq -e '.steps == 5000 and .total_seconds == 5032'
    [[ $(grep -o 'step [^<]*wait[^<]*' page.html) == "step 4001-4032, wait: not attributed: 1.0 s" ]]
    (($(wc -c <page.html) < 50000))
}

@test "runs with no steps, no time or odd numbers give whole files" {
    for events in "$(start)" "$(checkpoint 1)" "$(step 1 0 0 0 0 'timeline: {forward: [[0, 1]]}')" \
        "$(step 1 1e-300 0 1e15 0 'loss: 0')" "$(step 1e15 1e15 0 0 0 'loss: null, timeline: {}')"; do
        COLUMNS=1 zf-bench stalls --table --each-step --trace trace.json --html page.html <<<"$events" >table
        jq -e '.traceEvents | length > 0' trace.json
        grep '</html>' page.html
        run -1 grep -Ei '\b(nan|inf)\b' page.html trace.json
    done
}

@test "the files never replace the events or each other, and bad events leave none" {
    mkdir out
    whole_run >out/events.jsonl
    refused 2 "--html: out/events.jsonl holds the events" zf-bench stalls --html out/events.jsonl out
    # shellcheck disable=SC2094 # which is the mistake
    refused 2 "holds the events" zf-bench stalls --trace out/events.jsonl <out/events.jsonl
    refused 2 "both name" zf-bench stalls --trace same --html ./same out
    refused 2 '--trace: "out" is not a plain file' zf-bench stalls --trace out out
    refused 1 "no/page.html: cannot create" zf-bench stalls --html no/page.html out
    cmp out/events.jsonl <(whole_run)
    echo noise >>out/events.jsonl
    refused 2 "line 6" zf-bench stalls --trace out/trace.json --html out/page.html out
    [[ $(ls out) == events.jsonl ]]
}
