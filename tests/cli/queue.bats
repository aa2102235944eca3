#!/usr/bin/env bats
# zf-plan run and status, on a cluster file's GPUs, a stand-in driver's, and the CPU.
# shellcheck disable=SC2154,SC2016 # `run` sets status, output and stderr; jobs expand their own $
# shellcheck disable=SC2030,SC2031 # each test has its own variables

load helpers

setup() {
    enter_scratch
    export ZF_LEDGER=$PWD/ledger
    machine '{name: box, gpu: RTX 4090, gpus: 2}'
    mkfifo gate
    exec 8<>gate
    declare -gA pids=()
}

# Closing the gate ends every job, as each reads it on descriptor 9.
teardown() {
    [[ -z ${pids[suspended]:-} ]] || kill -CONT "${pids[suspended]}"
    [[ -z ${pids[elastic]:-} ]] || kill -TERM "${pids[elastic]}"
    exec 8>&-
    ((${#pids[@]} == 0)) || wait "${pids[@]}" || true
}

machine() {
    echo "nodes: [$1]" >cluster.yaml
}

predict() {
    zf-predict "$ROOT/examples/model.yaml" --set steps=2 --set "output=$PWD/out" "$@"
}

shows() {
    zf-plan status --cluster cluster.yaml | jq -e "$1" >/dev/null
}

# start NAME [FLAG]... [-- COMMAND]: in the background, and returns once the ledger has it.
start() {
    zf-plan run --cluster cluster.yaml "${@:2}" 9<gate >"$1.out" 2>"$1.err" 3>&- 8>&- &
    pids[$1]=$!
    await grep -qE 'running on|waiting at' "$1.err"
}

# hold NAME FLAG...: a job that prints its pid and its GPUs, and runs until it is ended.
hold() {
    start "$@" -- sh -c 'echo $$ $CUDA_VISIBLE_DEVICES; exec cat <&9'
}

# runs_on NAME GPUS
runs_on() {
    await test -s "$1.out" && [[ $(cut -d' ' -f2 "$1.out") == "$2" ]]
}

end_job() {
    kill "$(cut -d' ' -f1 "$1.out")"
}

# finish NAME STATUS
finish() {
    local ended=0
    wait "${pids[$1]}" || ended=$?
    unset "pids[$1]"
    ((ended == $2))
}

@test "fifty concurrent runs never share a GPU, and all finish" {
    machine '{name: box, gpu: RTX 4090, gpus: 6}'
    hold all --gpus 6
    local job='for gpu in $(echo $CUDA_VISIBLE_DEVICES | tr , " "); do set -- "$@" "gpu$gpu"; done
        [ $# = $ZF_GPUS ] && mkdir "$@" && sleep 0.05 && rmdir "$@" && echo "$@" >>used'
    for i in {1..50}; do
        zf-plan run --cluster cluster.yaml --gpus $((i % 5 ? 1 : 2)) -- sh -c "$job" 3>&- 8>&- &
        pids[$i]=$!
        ((i != 25)) || end_job all
    done
    for i in {1..50}; do
        finish "$i" 0
    done
    finish all 143
    [[ $(wc -l <used) == 50 && $(wc -w <used) == 60 ]]
    shows '.holders + .queue == [] and all(.gpus[]; .state == "free")'
}

@test "a small job does not overtake a large one" {
    hold first --gpus 1
    hold large --gpus 2
    hold small --gpus 1
    shows '[.holders[].gpus] == [[0]] and [.queue[].claims[0].gpus] == [2, 1]'
    end_job first
    runs_on large 0,1
    shows '(.queue | length) == 1'
    end_job large
    runs_on small 0
}

@test "a job that will end in time backfills, and status says when each starts and ends" {
    hold first --gpus 1 --time 10h
    hold pair --gpus 2 --time 1h
    hold long --gpus 1 --time 20h
    hold unknown --gpus 1
    shows '[.holders[], .queue[] | .start_seconds, .end_seconds | (. // -3600) / 3600 | round] ==
        [0, 10, 10, 11, 11, 31, 11, -1]'
    zf-plan status --cluster cluster.yaml --table |
        grep -E '^waiting +wants 2 .* (9h 5.|10h 00)m +(10h 5.|11h 00)m +sh$'
    hold short --gpus 1 --time 9h
    runs_on short 1
}

@test "a job that overruns is left to run, and holds up only what needs its GPUs" {
    hold late --gpus 1 --time 0.2s
    hold pair --gpus 2 --time 1h
    hold other --gpus 1
    runs_on other 1
    shows '[.holders[] | .gpus, .end_seconds] == [[0], null, [1], null] and
        .queue[0].start_seconds == null'
}

@test "the scheduler chooses the card and the count, within --max-gpus, unless --goal does" {
    machine '{name: box, gpu: [RTX 3090, RTX 3090, A100 80GB, A100 80GB], host_memory: 1TiB}'
    zf-predict llama-3.2-1b --set steps=1000 --set global_batch=64 >job.json
    local run=(zf-plan run --cluster cluster.yaml job.json) shown=(-- printenv CUDA_VISIBLE_DEVICES)
    [[ $("${run[@]}" "${shown[@]}") == 2,3 ]]
    [[ $("${run[@]}" --max-gpus 1 "${shown[@]}") == 2 ]]
    [[ $("${run[@]}" --goal fewest "${shown[@]}") == 0 ]]
    hold lasting --gpus 2 --gpu a100 --time 1000h
    [[ $("${run[@]}" "${shown[@]}") == 0* ]]
}

# small_job STEPS [OPTION]...: with no config, so that its plans choose the precision and the offload.
small_job() {
    zf-predict zf-demo --set "data=$ROOT/examples/lighthouse.txt" --set seq_len=16 --set global_batch=2 \
        --set schedule=constant --set "output=$PWD/out" --set "steps=$1" "${@:2}"
}

@test "--resume keeps to the saved run's precision and offload, and counts only the steps that are left" {
    small_job 3 --set precision=fp16 --set offload=zenflow --set topk_ratio=0.02 | zf-plan run >first.jsonl
    small_job 4 | zf-plan run --cluster cluster.yaml --resume >second.jsonl
    jq -se '.[0].resumed_step == 3 and last.event == "end"' second.jsonl
    jq -se '.[-1].left == 0.25' ledger
    small_job 5 --set precision=fp16 | zf-plan --local | zf-train --resume >third.jsonl
    jq -se '.[0].resumed_step == 4 and last.event == "end"' third.jsonl
    jq -e '.settings | [.precision, .offload, .topk_ratio] == ["fp16", "zenflow", 0.02]' out/run.json
}

# The run is far too long to end, so the test does not depend on its speed.
predict_endless() {
    zf-predict "$ROOT/examples/model.yaml" --set steps=100000000 --set global_batch=64 \
        --set "output=$PWD/out" "$@" >job.json
}

start_elastic() {
    predict_endless "$@"
    start elastic --elastic job.json
    await shows '.holders[0].gpus == [0, 1]'
}

has_trained_since_start() {
    jq -se --argjson ranks "$1" 'map(select(.event == "start").ranks) == $ranks and
        last.event == "step"' out/events.jsonl >/dev/null 2>&1
}

@test "an elastic job is shrunk for a newcomer and grown again, and its events are one run's" {
    start_elastic
    hold newcomer --gpus 1
    await has_trained_since_start '[2, 1]'
    shows '[.holders[].gpus[]] | sort == [0, 1]'
    end_job newcomer
    await has_trained_since_start '[2, 1, 2]'
    kill -TERM "${pids[elastic]}"
    finish elastic 5
    jq -se 'map(select(.event == "step").step) as $steps | $steps == [range($steps | length) + 1] and
        map(.event | select(. != "step" and . != "checkpoint")) == ["start", "stopped"] and
        last.signal == "SIGTERM"' elastic.out
}

@test "a signal ends an elastic job that is paused, with its checkpoint and status 5" {
    start_elastic
    hold newcomer --gpus 2 --time 1s
    runs_on newcomer 0,1
    shows '[.queue[].elastic] == [true]'
    kill -TERM "${pids[elastic]}"
    finish elastic 5
    jq -se 'last.event == "stopped"' elastic.out
    [[ -s $(tail -n 1 elastic.out | jq -r .path)/manifest.json ]]
}

@test "an elastic job whose folder is moved is not stopped, since it could not resume" {
    start_elastic
    await jq -se '.[1] | .left_at_seconds > .start_seconds' ledger
    mv out moved
    await grep -q "has moved" elastic.err
    await shows '[.holders[].elastic] == [false]'
    kill -TERM "${pids[elastic]}"
    finish elastic 5
}

@test "an elastic job whose data is gone is not stopped, since it could not resume" {
    cp "$ROOT/examples/lighthouse.txt" .
    start_elastic --set data=lighthouse.txt
    await has_trained_since_start '[2]'
    rm lighthouse.txt
    hold newcomer --gpus 1
    await shows '[.holders[] | .elastic, .gpus] == [false, [0, 1]]'
    grep "has changed on disk" elastic.err
    kill -TERM "${pids[elastic]}"
    finish elastic 5
}

@test "a paused elastic job does not take up a config that was edited meanwhile" {
    cp "$ROOT/examples/ds.json" .
    start_elastic --set config=ds.json
    hold newcomer --gpus 2 --time 1s
    runs_on newcomer 0,1
    sed -i 's/2e-3/0.5/' ds.json
    end_job newcomer
    await grep -qE 'not resumed|changes as it resumes' elastic.err
    grep "has changed on disk; step .* is saved" elastic.err
    finish elastic 5
}

# The driver is a stand-in, so zf-train is one too: it only logs steps.
@test "an elastic job does not grow onto a GPU that another program has taken since it came" {
    unset CUDA_VISIBLE_DEVICES
    export LD_LIBRARY_PATH=${PATH%%:*}/../nvml NVML_FILE=$PWD/gpus
    printf 'NVIDIA GeForce RTX 4090,24564,%s,8.9,4,16\n' 0 0 >gpus
    mkdir bin && cp "$(command -v zf-plan)" bin
    printf '%s\n' '#!/bin/sh' 'mkdir out; while sleep 0.1; do' \
        'echo "{\"event\": \"step\", \"step\": $((step += 1))}" >>out/events.jsonl; done' >bin/zf-train
    chmod +x bin/zf-train
    zf-plan run --gpus 1 --time 1000000h -- sh -c 'echo $$; exec cat' <gate >first.out 3>&- 8>&- &
    pids[first]=$!
    await test -s first.out
    predict_endless
    bin/zf-plan run --elastic job.json 2>elastic.err 3>&- 8>&- &
    pids[elastic]=$!
    await jq -se '.[2] | .holds and .left_at_seconds > .start_seconds' ledger
    printf 'NVIDIA GeForce RTX 4090,24564,%s,8.9,4,16\n' 20000 0 >used && mv used gpus
    end_job first
    await jq -se '.[2].held.among == [1]' ledger
    run -1 grep moving elastic.err
}

@test "--elastic is refused where the job could not be resumed" {
    predict >job.json
    local run=(zf-plan run --cluster cluster.yaml --elastic job.json)
    refused 2 "cannot go with a command" "${run[@]}" -- true
    refused 2 "or with --keep-checkpoints 0" "${run[@]}" --keep-checkpoints 0
    refused 2 "cannot go with --goal" "${run[@]}" --goal fastest
}

@test "no process or command that the ledger names is signalled or run" {
    cat <gate 3>&- 8>&- &
    local victim=$! ticks
    ticks=$(cut -d' ' -f22 "/proc/$victim/stat")
    jq -nc --argjson pid "$victim" --argjson start_ticks "$ticks" \
        --arg boot "$(</proc/sys/kernel/random/boot_id)" '{schema: "zf.ledger/2"},
        {ticket: 1125899906842623, name: "$(touch ran)", uid: 0, since_seconds: 0, $boot,
        owner: {$pid, $start_ticks}, processes: [{$pid, $start_ticks}], holds: true, timed: true,
        elastic: true, left: 1, left_at_seconds: now, due_seconds: 1e15,
        claims: [{gpus: 2, among: [0, 1], host_bytes: 0, seconds: 1e9}]}' |
        awk '{printf "%-4095s\n", $0}' >ledger
    hold newcomer --gpus 1 --time 1s
    shows '[.holders[].gpus] == [[0, 1]] and (.queue | length) == 1'
    kill -USR2 "$victim"
    wait "$victim" || (($? == 128 + $(kill -l USR2)))
    runs_on newcomer 0
    [[ ! -e ran ]]
}

@test "after kill -9 a holder's GPUs come back, but not while its job runs" {
    start holder --gpus 2 -- bash -c 'exec 100<&-; echo $$ -; exec cat <&9'
    runs_on holder -
    kill -9 "${pids[holder]}"
    finish holder 137
    shows ".holders[0] | .state == \"orphaned\" and .pid == $(cut -d' ' -f1 holder.out)"
    hold next --gpus 1
    shows '(.queue | length) == 1'
    end_job holder
    runs_on next 0
}

@test "a worker keeps the GPUs when its launcher and zf-plan are both killed" {
    start holder --gpus 2 -- sh -c 'cat <&9 & echo $! $$; wait'
    await test -s holder.out
    kill -9 "${pids[holder]}" "$(cut -d' ' -f2 holder.out)"
    finish holder 137
    hold next --gpus 1
    shows '(.queue | length) == 1'
    end_job holder
    runs_on next 0
}

@test "a worker that closed its files and outlives its launcher keeps the GPUs" {
    start holder --gpus 2 -- bash -c 'exec 100<&-; cat <&9 & echo $!'
    finish holder 0
    grep "left process $(<holder.out) running" holder.err
    shows '[.holders[].gpus] == [[0, 1]]'
    end_job holder
    await shows '.holders == []'
}

@test "a waiter that is killed or suspended holds nobody up" {
    hold first --gpus 1
    hold killed --gpus 2
    hold suspended --gpus 2
    hold last --gpus 1
    kill -9 "${pids[killed]}"
    finish killed 137
    shows '[.queue[].state] == ["waiting", "waiting"]'
    # Unlike the terminal's signal, this one may land while the ledger is locked.
    until kill -STOP "${pids[suspended]}" && await grep -q ') T ' "/proc/${pids[suspended]}/stat" &&
        timeout 2 zf-plan status --cluster cluster.yaml; do
        kill -CONT "${pids[suspended]}"
    done
    runs_on last 1
    shows '[.queue[].state] == ["suspended"]'
}

@test "signals reach the job, and its status is zf-plan's" {
    start job --gpus 1 -- sh -c 'trap "echo noted" USR1
        cat <&9 & trap "kill $!; exit 42" TERM; echo ready; until wait $!; do :; done'
    await grep -q ready job.out
    kill -USR1 "${pids[job]}"
    await grep -q noted job.out
    kill -TERM "${pids[job]}"
    finish job 42
    run -137 zf-plan run --cluster cluster.yaml --gpus 1 -- sh -c 'kill -9 $$'
}

@test "a command gets its plan in ZF_PLAN, and on standard input after a pipe" {
    predict | zf-plan run --cluster cluster.yaml -- sh -c 'cat >piped; printf %s "$ZF_PLAN" >given'
    cmp piped given
    jq -e '.schema == "zf.plan/1" and .plan.gpu == "NVIDIA GeForce RTX 4090" and
        (.plan.placement | map({node, gpus})) == [{node: "box", gpus: [0]}]' given
    predict >prediction.json
    [[ $(echo mine | zf-plan run --cluster cluster.yaml prediction.json -- cat) == mine ]]
}

@test "jobs that together need more host memory than there is take turns" {
    machine '{name: box, gpu: RTX 4090, gpus: 2, host_memory: 128GiB}'
    zf-predict llama-2-7b --set seq_len=512 --set global_batch=4 --set offload=zenflow \
        --set optimizer_state=fp32 >big.json
    hold first big.json
    hold second big.json
    shows '(.queue | length) == 1 and .gpus[1].state == "free"'
    end_job first
    runs_on second 0
}

@test "with no command it trains, on the CPU where there is no GPU" {
    predict | zf-plan run >events.jsonl
    jq -se '.[0].device == "cpu" and .[-1].event == "end"' events.jsonl
    [[ -s out/model.safetensors ]]
    predict >prediction.json
    refused 2 "the output folder is not empty" zf-plan run prediction.json
}

@test "ranks on the CPU claim the memory of them all, device and host" {
    predict --set gpus=2 >prediction.json
    zf-plan --local prediction.json >plan.json
    zf-plan run prediction.json -- zf-plan status | jq -e --slurpfile planned plan.json '
        .holders[0].host_bytes == ($planned[0].plan | 2 * (.device.total_bytes + .host.total_bytes))'
}

@test "live GPUs are named by UUID, and one that another program uses is avoided" {
    unset CUDA_VISIBLE_DEVICES
    export LD_LIBRARY_PATH=${PATH%%:*}/../nvml NVML_GPUS='Tesla T4,15360,0,7.5,3,16
NVIDIA GeForce RTX 4090,24564,20000,8.9,4,16
NVIDIA GeForce RTX 4090,24564,0,8.9,4,16'
    [[ $(zf-plan run --gpus 1 --gpu 4090 -- printenv CUDA_VISIBLE_DEVICES) == GPU-00000002-0 ]]
    zf-plan status | jq -e '[.gpus[].state] == ["free", "foreign", "free"]'
}

@test "a job shares another program's GPU only if it fits, and otherwise waits for it" {
    unset CUDA_VISIBLE_DEVICES
    export LD_LIBRARY_PATH=${PATH%%:*}/../nvml NVML_FILE=$PWD/gpus
    echo 'NVIDIA GeForce RTX 4090,24564,20000,8.9,4,16' >gpus
    predict | zf-plan run -- true 2>&1 | grep "beside another program"
    zf-predict gpt2-355m --set offload=none >large.json
    zf-plan run large.json -- touch ran 2>large.err 3>&- 8>&- &
    await grep -qE 'running on|waiting for' large.err
    cp large.err before
    echo 'NVIDIA GeForce RTX 4090,24564,0,8.9,4,16' >idle && mv idle gpus
    wait $!
    [[ $(<before) == *"outside the ledger, which use GPU 0" && -e ran ]]
}

@test "a GPU that the cluster file calls busy is not taken, and pairs stay whole" {
    machine '{name: box, gpu: RTX 4090, gpus: 4, busy: [0]}'
    local run=(zf-plan run --cluster cluster.yaml)
    [[ $("${run[@]}" --gpus 1 -- printenv CUDA_VISIBLE_DEVICES) == 1 ]]
    [[ $("${run[@]}" --gpus 2 -- printenv CUDA_VISIBLE_DEVICES) == 2,3 ]]
    refused 3 "calls GPU 0 busy" "${run[@]}" --gpus 4 -- true
    shows '[.gpus[].state] == ["foreign", "free", "free", "free"]'
}

@test "a config that cannot be written is refused before the wait" {
    hold first --gpus 2
    predict >job.json
    echo '{}' >taken.json
    refused 2 "taken.json exists" \
        timeout 120 zf-plan run --cluster cluster.yaml --write-config taken.json job.json -- true
    start second --write-config new.json job.json -- test -s new.json
    [[ ! -e new.json ]]
    end_job first
    finish second 0
}

@test "the table shows holders and waiters, and no name can write to the terminal" {
    predict --set 'name="red\e[31m\nline"' >prediction.json
    hold first prediction.json
    hold second --gpus 2
    zf-plan status --cluster cluster.yaml --table >table
    grep -E '^GPU 0 +held +NVIDIA' table
    grep -E "^running +0 .* ${pids[first]} .* red \[31m line$" table
    grep -E '^waiting +wants 2 ' table
}

@test "the ledger is made for all users, and status makes none" {
    shows '.holders == []'
    [[ ! -e ledger ]]
    (umask 077 && zf-plan run --cluster cluster.yaml --gpus 1 --ledger other -- true)
    [[ $(stat -c %a other) == 666 && ! -e ledger ]]
    jq -se '.[0].schema == "zf.ledger/2" and .[1].holds' other
}

@test "another user shares the ledger of a sticky folder, and sees a holder" {
    local other=(setpriv --reuid=65534 --regid=65534 --clear-groups)
    "${other[@]}" true || skip "needs root, to act as a second user"
    chmod 1777 .
    cp "$(command -v zf-plan)" . && chmod a+rx zf-plan cluster.yaml
    export ZF_LEDGER=ledger
    hold mine --gpus 1
    [[ $("${other[@]}" ./zf-plan run --cluster cluster.yaml --gpus 1 -- \
        printenv CUDA_VISIBLE_DEVICES) == 1 ]]
}

@test "a link, another file or a later ledger in the ledger's place is left untouched" {
    echo precious >kept
    local try=(zf-plan run --cluster cluster.yaml --gpus 1 -- true)
    ln -s kept ledger
    refused 2 "symbolic link" "${try[@]}"
    ln -f kept ledger
    refused 2 "second name" "${try[@]}"
    ZF_LEDGER=gate refused 2 "not a regular file" "${try[@]}"
    rm ledger
    ZF_LEDGER=kept refused 2 "not a ledger" "${try[@]}"
    [[ $(<kept) == precious ]]
    echo '{"schema": "zf.ledger/3"}' >ledger
    refused 2 "found zf.ledger/3" "${try[@]}"
}

@test "a waiter whose ledger is removed does not start" {
    hold first --gpus 2
    hold second --gpus 1
    rm ledger
    finish second 1
    grep "removed while in use" second.err
}

@test "what could never run is refused before it waits" {
    local run=(zf-plan run --cluster cluster.yaml)
    refused 3 "box has no 3 GPUs" "${run[@]}" --gpus 3 -- true
    refused 3 "names none of the GPUs here" "${run[@]}" --gpus 1 --gpu t4 -- true
    refused 2 "no such program" "${run[@]}" --gpus 1 -- no-such-program
    refused 2 "--gpus is for a command" "${run[@]}" --gpus 1
    touch empty.json
    refused 2 "did the command that writes it fail" "${run[@]}" empty.json
    zf-predict llama-2-7b --set offload=none >big.json
    refused 3 "no plan" "${run[@]}" big.json -- true
    zf-predict zf-demo --set engine=pytorch >other.json
    refused 2 "give its command after --" "${run[@]}" other.json
    machine '{name: a, gpu: t4, gpus: 1}, {name: b, gpu: t4, gpus: 3}'
    refused 2 "as in --node a" "${run[@]}" --gpus 3 -- true
    "${run[@]}" --node b --gpus 3 -- true
}
