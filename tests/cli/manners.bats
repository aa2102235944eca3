#!/usr/bin/env bats
# How every tool and subcommand behaves among other programs: pipes, full disks, terminals, locales.
# shellcheck disable=SC2154,SC2016 # `run` sets status, output and stderr; some $ are a child's
# shellcheck disable=SC2030,SC2031 # each test has its own variables

load helpers
load mock_slurm

QUICK='--time 0 --size 128KiB --threads 1'
JOB='--config ds.json --threads 1'

# A call of each tool and subcommand that prints JSON or a table.
REPORTS=(
    'zf-predict llama-2-7b --set dp=1'
    'zf-plan --prices prices.csv prediction.json'
    'zf-plan status --cluster cluster.yaml'
    'zf-plan submit --slurm prediction.json'
    'zf-plan simulate --cluster cluster.yaml trace.jsonl'
    "zf-train $JOB --check"
    'zf-bench stalls --each-step events.jsonl'
    "zf-bench compare $JOB --steps 1 job.json"
    "zf-bench link $QUICK"
    "zf-bench host $QUICK"
    "zf-bench device $QUICK --width 32"
    "zf-bench collectives $QUICK"
    "zf-bench machine $QUICK --width 32"
    "zf-bench kernels $QUICK --only norm zf-demo"
    'zf-train eval --threads 1 --model model --data texts.jsonl'
    'zf-train eval --threads 1 --model classifier --data texts.jsonl'
    'zf-train predict --threads 1 --model classifier --data texts.jsonl'
    'zf-train sample --threads 1 --model model --prompt Hello --max-tokens 4'
)
OTHER_CALLS=(
    'zf-plan submit --slurm --dry-run prediction.json'
    'zf-plan run --cluster cluster.yaml --gpus 1 -- zf-predict zf-demo'
    "zf-train $JOB --print-tokens"
)
SILENT_CALLS=('zf-train export --output exported model/checkpoints/step-1')

setup_file() {
    BATS_TEST_TMPDIR=$BATS_FILE_TMPDIR enter_scratch
    mkdir inputs && cd inputs || return
    jq -nc 'range(4) | {input_ids: [range(8)]}' >records.jsonl
    jq -n '{model: {family: "llama", layers: 1, hidden: 16, heads: 2, ffn: 16, vocab: 64},
        data: "records.jsonl", seq_len: 8, global_batch: 2, steps: 3, lr: 0.0025}' >job.json
    jq '{zf: ., gradient_clipping: 0.5, zero_optimization: {stage: 2, offload_optimizer: {device: "cpu"}}}' \
        job.json >ds.json
    echo 'nodes: [{name: box, gpu: RTX 4090, gpus: 2, price: 0.75}]' >cluster.yaml
    printf '%s\n' gpu,gpus,price_per_hour 'RTX 4090,1,0.45' H100,8,24.5 >prices.csv
    echo '{"id": 1, "arrival_seconds": 0.5, "options": [{"gpu": "4090", "gpus": 1, "seconds": 1.5}]}' >trace.jsonl
    zf-predict job.json >prediction.json
    zf-train --config ds.json --no-save >events.jsonl
    jq -nc 'range(4) | {text: "number \(.)", label: (. % 2)}' >texts.jsonl
    local small=(zf-demo --data texts.jsonl --seq-len 16 --steps 1)
    zf-train "${small[@]}" --column label=none --output model >/dev/null
    zf-train "${small[@]}" --task classify --output classifier >/dev/null
}

setup() {
    enter_scratch
    cp -r "$BATS_FILE_TMPDIR"/inputs/* .
    export ZF_LEDGER=$PWD/ledger
    mock_slurm
    slurm_node n1 gpu:rtx4090:1
}

# Sets `calls` to a call of everything that prints, in each of its forms.
list_calls() {
    mapfile -t calls < <(commands | sed 's/$/ --help/')
    calls+=('zf-plan --version' "${REPORTS[@]/%/ --json}" "${REPORTS[@]/%/ --table}" "${OTHER_CALLS[@]}")
}

# unread COMMAND_LINE: with a pipe for stdout whose reader has already gone.
unread() {
    [[ -p pipe ]] || mkfifo pipe
    bash -c "exec 4<>pipe >pipe 4<&-; $1"
}

# on_terminal COLUMNS COMMAND_LINE: what a terminal of that width gets on stdout.
on_terminal() {
    env -u COLUMNS TERM=xterm script -qec "stty cols $1; $2 2>/dev/null" /dev/null </dev/null | tr -d '\r'
}

@test "these tests call every tool and subcommand" {
    commands >all
    (($(wc -l <all) > 10))
    while read -r command; do
        printf '%s\n' "${REPORTS[@]}" "${OTHER_CALLS[@]}" "${SILENT_CALLS[@]}" | grep "^$command "
    done <all
}

@test "a tool that prints no result needs no standard output" {
    for call in "${SILENT_CALLS[@]}"; do
        bash -c "$call >/dev/full"
    done
}

@test "a closed pipe ends a tool quietly, even if its parent ignores the signal" {
    list_calls
    for call in "${calls[@]}"; do
        echo "$call"
        run -141 unread "trap '' PIPE; $call"
        [[ $output != *[Pp]ipe* && $output != *"cannot write"* && $output != *signal* ]]
    done
}

@test "a closed pipe leaves no half-written trace" {
    for form in --json --table; do
        run -141 unread "zf-bench stalls $form --each-step --trace new events.jsonl"
        [[ -z $output && -z $(find . -name 'new*') ]]
    done
}

@test "a note into a closed pipe does not cost the trace" {
    head -c -9 events.jsonl >cut.jsonl
    run -141 unread "zf-bench stalls --trace new cut.jsonl 2>&1"
    jq -e .traceEvents new
}

@test "a signal leaves no half-written trace" {
    mkfifo slow
    for signal in TERM HUP; do
        zf-bench stalls --each-step --trace new <slow >seen 3>&- &
        exec 4>slow
        head -n 2 events.jsonl >&4
        await test -s seen
        compgen -G 'new*'
        kill -"$signal" $!
        wait $! || status=$?
        exec 4>&-
        [[ $(kill -l "$status") == "$signal" && -z $(find . -name 'new*') ]]
        rm seen
    done
}

@test "a full disk or a closed stdout is a failure that says so" {
    list_calls
    for call in "${calls[@]}"; do
        echo "$call"
        run -1 bash -c "$call >/dev/full"
        [[ ${lines[-1]} == *"cannot write the "*": No space left on device"* ]]
    done
    for call in 'zf-bench --help' "${REPORTS[@]::8}" "${OTHER_CALLS[@]}"; do
        echo "$call"
        run -1 bash -c "$call >&-"
        [[ ${lines[-1]} == *"cannot write the "*": Bad file descriptor"* ]]
    done
}

@test "a job that was queued is named, though the report of it cannot be written" {
    for form in --json --table; do
        run -1 bash -c "zf-plan submit --slurm $form prediction.json >/dev/full"
        [[ $output == *"job 41 "* ]]
    done
}

@test "an output file that cannot be written is a failure, and is not left in part" {
    for call in 'zf-plan --write-config new prediction.json' \
        'zf-plan run --cluster cluster.yaml --write-config new prediction.json -- true' \
        'zf-bench stalls --trace new events.jsonl' 'zf-bench stalls --html new events.jsonl'; do
        echo "$call"
        run -1 bash -c "ulimit -f 0; $call >/dev/null"
        [[ $output == *"cannot write"*"File too large"* && -z $(find . -name 'new*') ]]
    done
    for blocks in 0 4; do
        run -1 bash -c "ulimit -f $blocks; zf-train $JOB --keep-checkpoints 0 --output out$blocks >/dev/null"
        [[ $output == *"zf-train: "*"File too large"* && ! -e out$blocks/model.safetensors ]]
    done
}

# outlives_reader COMMAND_LINE: it trains into out/ as if it were read, and says once that it is not.
outlives_reader() {
    run -0 unread "$1"
    [[ $(grep -c 'has gone; training goes on' <<<"$output") == 1 && -s out/model.safetensors ]]
    jq -se 'map(.event) | (map(select(. == "step")) | length) == 3 and last == "end"' out/events.jsonl
    rm -r out
}

@test "zf-train carries on and saves when only its reader has gone" {
    outlives_reader "zf-train $JOB --output out"
    outlives_reader "zf-train $JOB --output out --table"
    unread "zf-train $JOB --output out 2>&1"
    [[ -s out/model.safetensors ]]
}

@test "so do several ranks" {
    outlives_reader 'zf-train --config ds.json --gpus 2 --output out'
    run -1 bash -c 'zf-train --config ds.json --gpus 2 --output out >/dev/full'
    [[ ${lines[-1]} == *"cannot write the events: No space left"* && -s out/model.safetensors ]]
}

@test "and so does a run under zf-plan" {
    zf-predict job.json --set "output=$PWD/out" >prediction.json
    outlives_reader 'zf-plan run prediction.json'
}

@test "the empty pipe from a tool that failed gets one short message" {
    for call in zf-plan 'zf-plan --local' 'zf-plan run' 'zf-plan submit --slurm' \
        'zf-plan simulate --cluster cluster.yaml' zf-train 'zf-train --plan -' 'zf-predict -' \
        'zf-bench stalls' 'zf-bench compare -'; do
        echo "$call"
        run -2 --separate-stderr bash -c "true | $call"
        [[ -z $output && ${#stderr_lines[@]} == 1 && ${#stderr} -le 160 && $stderr == *"standard input"* ]]
    done
}

@test "a dumb terminal gets no progress bar" {
    TERM=dumb script -qec "zf-train $JOB --no-save" /dev/null </dev/null >screen
    [[ $(<screen) == *loss* && $(<screen) != *$'\e'* ]]
}

@test "a narrow terminal gets no line that is too long, and with NO_COLOR no escape sequence" {
    mapfile -t calls < <(commands | sed 's/$/ --help/')
    for call in "${calls[@]}" "${REPORTS[@]}" "zf-train $JOB --no-save"; do
        echo "$call"
        NO_COLOR=1 LC_ALL=C on_terminal 44 "$call" >screen
        [[ -s screen && $(<screen) != *$'\e'* ]]
        # A long word, such as a path, stays whole.
        run -1 grep -E '^.{45}' <(grep -vE '[^ ]{22}' screen)
    done
}

@test "a table that loses columns names them, and keeps the sizes" {
    zf-predict llama-2-7b --set dp=1 --set offload=zenflow --set micro_batch=1 --set recompute=true --table >wide
    COLUMNS=44 zf-predict llama-2-7b --set dp=1 --set offload=zenflow --set micro_batch=1 --set recompute=true --table >narrow
    sizes() { grep -m1 '^ *1 .*zenflow' "$1" | grep -oE '[0-9.]+ GiB'; }
    [[ $(sizes wide | wc -l) == 2 && $(sizes narrow) == "$(sizes wide)" ]]
    grep '^(no room for zero, batch' narrow
    run -1 grep 'no room' wide
}

@test "a locale with decimal commas changes no number, read or written" {
    localedef -i de_DE -f ISO-8859-1 "$PWD/de_DE"
    # glibc leaks its copy of LOCPATH.
    german() { LOCPATH=$PWD LC_ALL=de_DE LSAN_OPTIONS=detect_leaks=0 "$@"; }
    [[ $(german env printf %.1f 1) == 1,0 ]]
    for call in "${REPORTS[@]::2}" "${REPORTS[@]:5:2}" "zf-train $JOB --lr 1.5e-3 --check" \
        'zf-plan --cluster cluster.yaml --budget 0.5 --deadline 1.5h prediction.json'; do
        echo "$call"
        cmp <(german bash -c "$call --json && $call --table") <(LC_ALL=C bash -c "$call --json && $call --table")
    done
    # These vary from run to run. They load hwloc.
    calls=("${REPORTS[4]}" "zf-bench machine $QUICK --width 32" "zf-train $JOB --no-save"
        'zf-train --config ds.json --gpus 2 --no-save')
    for call in "${calls[@]}"; do
        echo "$call"
        german bash -c "$call" | jq -se '[.. | numbers | select(. != floor)] | length > 0'
        german bash -c "$call --table" >table
        grep -q '[0-9]\.[0-9]' table
        run -1 grep '[0-9],[0-9]' table
    done
}
