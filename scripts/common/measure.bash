# What the scripts in accept/ and bench/ share. They run from the top of the repository.

export LC_ALL=C.UTF-8
PATH=$(realpath "${ZF_BUILD:-build}/bin"):$PATH

# shellcheck disable=SC2034 # for the scripts that source this
ZENFLOW='{"topk_ratio": 0.05, "update_interval": 4, "overlap_step": true}'
SEQ_LEN=128
misses=0

fail() {
    echo "${0##*scripts/}: $1" >&2
    exit 2
}

# choose_parts "ALL PARTS" [PART]...: sets `parts` to those named, or else to all.
choose_parts() {
    local known=$1 part
    shift
    read -ra parts <<<"${*:-$known}"
    for part in "${parts[@]}"; do
        [[ " $known " == *" $part "* ]] || fail "there is no part $part; choose from: $known"
    done
}

describe_machine() {
    echo "$(sed -n 's/^model name\s*: //p;T;q' /proc/cpuinfo), $(nproc) cores"
}

# An OpenBLAS that is older than the processor may not know that it has AVX-512, and then runs at
# half speed. This prints the setting that tells it, unless one was given.
openblas_kernels() {
    if [[ ${OPENBLAS_CORETYPE-} ]]; then
        echo "OPENBLAS_CORETYPE holds OpenBLAS to its $OPENBLAS_CORETYPE kernels; unset it for its best" >&2
    elif grep -qw avx512vl /proc/cpuinfo; then
        echo OPENBLAS_CORETYPE=SkylakeX
    fi
}

# print_records MODEL TEXT: the text as zf-train cuts it up, a record to a line.
print_records() {
    zf-train --config examples/distilgpt2/ds.json --model "$1" --data "$2" --seq-len "$SEQ_LEN" \
        --print-tokens
}

# ds_config JOB PRECISION ZENFLOW: a ds.json for 4 sequences a step with optimizer offload and no
# dropout. JOB is its "zf" block, and ZENFLOW its zenflow block, or null for plain ZeRO-Offload.
ds_config() {
    jq --null-input --argjson job "$1" --arg precision "$2" --argjson zenflow "$3" \
        --argjson seq_len "$SEQ_LEN" '{
        zf: ($job + {$seq_len, passes: 1, recompute: false, dropout: 0}),
        train_micro_batch_size_per_gpu: 4,
        gradient_accumulation_steps: 1,
        optimizer: {type: "AdamW", params: {lr: 2e-5}},
        gradient_clipping: 1.0,
        bf16: {enabled: ($precision == "bf16")},
        zero_optimization: ({stage: 2, offload_optimizer: {device: "cpu"}}
            + if $zenflow then {$zenflow} else {} end)}'
}

# keep EVENTS COMMAND...: runs the command, unless its events are there from an earlier time.
keep() {
    [[ ! -f $1 ]] || return 0
    "${@:2}" >"$1.partial"
    mv "$1.partial" "$1"
}

# figure LABEL EXPRESSION [CONDITION]: prints the value of a jq expression, and whether it meets
# a condition such as ">= 0.95".
figure() {
    local value verdict=
    value=$(jq --null-input --exit-status "$2 | numbers | select(isnan or isinfinite | not)") ||
        fail "there is no figure for $1: $2"
    if (($# > 2)); then
        verdict="pass ($3)"
        if [[ $(jq --null-input "$value $3") != true ]]; then
            verdict="MISS ($3)"
            misses=$((misses + 1))
        fi
    fi
    printf '  %-66s %12s  %s\n' "$1" "$(jq --null-input "$value * 1e4 | round / 1e4")" "$verdict"
}

conclude() {
    printf '\n%d missed\n' "$misses"
    ((misses == 0))
}
