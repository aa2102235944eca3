# What the benchmarks of training share: runners take turns at one job, and are watched from
# outside. A script that sources this defines `measure_once RUNNER`, which prints a result. It sets
# `folder`, for the results and logs, and RUNNERS_OF, which lists the runners of each of its parts.
# shellcheck disable=SC2034,SC2154 # variables pass both ways

rounds=${ROUNDS:-3}
work=$(realpath "${ZF_BUILD:-build}")/bench-${0##*/}
tuning=()
first_loss_ppm=100

# Some machines set these, and so halve the speed of a peer that uses OpenBLAS.
unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE

begin() {
    rm -rf "$work" && mkdir "$work"
    describe_machine
    grep -E '^(deepspeed|peft|torch|transformers)==' scripts/requirements.txt | xargs
    python=$(scripts/with-python sh -c 'command -v python')
    export PATH=${python%/*}:$PATH
}

# Sets `tuning` to the environment of a tuned peer: a malloc that keeps what is freed, and the faster
# BLAS. OpenBLAS's OpenMP build shares torch's threads. Its usual one has its own, which contend.
choose_tuning() {
    local own openblas library preload
    library=$(compgen -G '/usr/lib/*/openblas-openmp/libopenblas.so.0') ||
        fail "there is no OpenBLAS for OpenMP; run scripts/install-packages bench"
    mapfile -t preload < <(echo "LD_PRELOAD=$library" && openblas_kernels)
    tuning=(MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=$((1 << 40)))
    own=$("$python" scripts/peers/sgemm.py | jq .layer)
    openblas=$(env "${preload[@]}" "$python" scripts/peers/sgemm.py | jq .layer)
    printf "A linear layer in torch: %.0f GFLOP/s with its own BLAS, %.0f with OpenBLAS\n" \
        "$own" "$openblas"
    [[ $(jq --null-input "$own >= $openblas") == true ]] || tuning+=("${preload[@]}")
}

# watch UNTIMED_STEPS CONFIG zf|deepspeed|trainer|pytorch [OPTION]...: trains, and prints what was
# measured. The options are those of scripts/peers/training.py, and --huge for huge pages.
watch() {
    local option settings=() command=("$python" scripts/peers/training.py "$3")
    case $3 in
    zf) command=(zf-train --device cpu --no-save --config) ;;
    deepspeed | trainer)
        ! grep -q zero_optimization "$2" ||
            settings=(DS_ACCELERATOR=cpu RANK=0 LOCAL_RANK=0 WORLD_SIZE=1 GLOO_SOCKET_IFNAME=lo)
        ;;
    esac
    for option in "${@:4}"; do
        case $option in
        --huge) settings+=(GLIBC_TUNABLES=glibc.malloc.hugetlb=1) && continue ;;
        --tuned) settings+=("${tuning[@]}") ;;
        esac
        command+=("$option")
    done
    "$python" scripts/peers/watch_training.py "$1" env "${settings[@]}" "${command[@]}" "$2"
}

# take_turn RUNNER ROUND
take_turn() {
    local log=$folder/$1.$2.log result
    result=$(measure_once "$1" 2>"$log") || fail "$1 failed; see $log"
    echo "$result" >>"$folder/$1.results"
    printf '  round %d  %-38s %7.1f %s\n' "$2" "$1" \
        "$(jq '.tokens_per_second // .large' <<<"$result")" \
        "$(jq --raw-output 'if .large then "GFLOP/s" else "tokens/s" end' <<<"$result")"
}

# median RUNNER [FIELD]
median() {
    jq --slurp "map(.${2:-tokens_per_second}) | sort
        | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2" "$folder/$1.results"
}

# medians PART [FIELD]: an array, of its runners'
medians() {
    local runner
    for runner in ${RUNNERS_OF[$1]}; do
        median "$runner" "${@:2}"
    done | jq --slurp --compact-output
}

# keep_fastest PART
keep_fastest() {
    local runners
    read -ra runners <<<"${RUNNERS_OF[$1]}"
    RUNNERS_OF[$1]=${runners[$(medians "$1" | jq 'index(max)')]}
}

# try_runners PART ROUND: after the first round, only the fastest is left.
try_runners() {
    local runner
    for runner in ${RUNNERS_OF[$1]}; do
        take_turn "$runner" "$2"
        (($2 > 1)) || tried+=("$runner")
    done
    keep_fastest "$1"
}

# tabulate RUNNER...
tabulate() {
    local runner
    printf 'Medians\n  %-38s %5s %9s %9s %12s %10s\n' "" turns tokens/s "peak GiB" "s to step 1" "last loss"
    for runner; do
        [[ $runner == sgemm ]] || printf '  %-38s %5d %9.1f %9.2f %12.1f %10.4f\n' "$runner" \
            "$(wc -l <"$folder/$runner.results")" "$(median "$runner")" \
            "$(median "$runner" 'peak_bytes / pow(2; 30)')" \
            "$(median "$runner" first_step_seconds)" "$(median "$runner" last_loss)"
    done
}

# compare PART [CONDITION]. The same first loss and timed tokens show that all did the same work.
compare() {
    figure "zf's tokens/s over the best of $1" "$(median zf) / ($(medians "$1") | max)" "${@:2}"
    figure "  their first losses' distance, parts in a million" \
        "$(medians "$1" first_loss) | map(. / $(median zf first_loss) - 1 | fabs * 1e6) | max" "<= $first_loss_ppm"
    figure "  the difference in their timed tokens" \
        "$(medians "$1" tokens) | map(. - $(median zf tokens) | fabs) | max" "== 0"
}
