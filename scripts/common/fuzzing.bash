# What test/fuzz and accept/fuzz share. They run from the top of the repository.

fuzz_build=$(realpath "${ZF_BUILD:-build}")/fuzz

# shellcheck disable=SC2034 # for the scripts that source this
FUZZ_NAMES='job hjson safetensors adapter tokenizer records parquet cluster gres events checkpoint compact jinja model trace ledger history'

# The sources whose strings make each target's dictionary.
declare -A FUZZ_WORDS=(
    [job]='job/*.c model/short_form.c model/builtin.c base/yaml.c predict/prediction.c'
    [hjson]='job/*.c base/hjson.c'
    [safetensors]='model/safetensors.c model/inventory.c model/stored.c model/weights.c model/families/llama.c'
    [adapter]='model/adapter.c model/safetensors.c model/families/llama.c'
    [tokenizer]='data/tokenizer/*.c data/tokenizer.c'
    [records]='data/*.c data/chat/*.c data/files/*.c data/formats/*.c data/records/*.c'
    [parquet]='data/records/fields.c data/formats/parquet.c data/parquet/footer.c'
    [cluster]='plan/cluster_file.c plan/prices.c machine/catalog*.c machine/machine_file.c base/units.c base/money.c'
    [gres]='sched/slurm/*.c machine/catalog.c'
    [history]='sched/slurm/history.c'
    [events]='bench/stalls/*.c'
    [checkpoint]='train/checkpoint.c train/checkpoint/*.c optim/snapshot.c'
    [compact]='train/checkpoint.c train/checkpoint/*.c optim/snapshot.c'
    [jinja]='data/jinja/*.c'
    [model]='model/*.c'
    [ledger]='sched/local/entry.c sched/local/ledger.c'
    [trace]='sched/trace.c job/keys.c'
)

# words_of NAME: the short strings of its sources.
words_of() {
    # shellcheck disable=SC2086 # a list of patterns
    (cd lib && grep -hv '^#include' ${FUZZ_WORDS[$1]}) | grep -oE '"([^"\\]|\\.)*"' | tr -d '"' |
        tr '|' '\n' | grep -xE '[!-$&-[_a-~]{2,40}' | sort -u
}

# seeds NAME: prints a folder of inputs that the target accepts.
seeds() {
    local made=$fuzz_build/seeds/$1
    mkdir -p "$made"
    if [[ $1 == checkpoint || $1 == compact ]]; then
        local saved version=1 arrays=(sides) array
        [[ $1 == checkpoint ]] || version=2 arrays+=(headers gradient_scales hot_master)
        saved=tests/fixtures/checkpoint-$version/saved/checkpoints/step-4
        jq --compact-output . "$saved/manifest.json" >"$made/manifest"
        for array in "${arrays[@]}"; do
            (cd "$saved" && tail -v -c +1 "$array.safetensors" >"$made/$array")
        done
    else
        cp tests/fuzz/seeds/"$1"/* "$made"
    fi
    echo "$made"
}

# fuzz NAME ARGUMENT...: runs a target, in a folder in memory if there is such a place. Paths must be
# absolute. Clang 14's ASan cannot cope with the address randomisation of recent kernels.
fuzz() {
    local folder status=0 fixed=(setarch -R)
    "${fixed[@]}" true 2>/dev/null || fixed=()
    folder=$(mktemp -dp /dev/shm 2>/dev/null || mktemp -d)
    mkdir -p "$fuzz_build/findings"
    LC_ALL=C words_of "$1" >"$folder/words"
    sed 's/.*/"&"/' "$folder/words" | cat tests/fuzz/common.dict - >"$folder/dictionary"
    ZF_FUZZ=$1 ZF_FUZZ_FOLDER=$folder UBSAN_OPTIONS=print_stacktrace=1 \
        ASAN_OPTIONS=allocator_may_return_null=1:quarantine_size_mb=32 \
        "${fixed[@]}" "$fuzz_build/fuzz" -dict="$folder/dictionary" -max_len=4096 -timeout=60 \
        -rss_limit_mb=1024 -artifact_prefix="$fuzz_build/findings/$1-" "${@:2}" || status=$?
    rm -rf "$folder"
    return "$status"
}

# in_parallel FUNCTION NAME...: calls it for each name, ZF_FUZZ_JOBS at a time (default: one on each
# core), and prints their outputs in order.
in_parallel() {
    local name outputs
    outputs=$(mktemp -d)
    for name in "${@:2}"; do
        while (($(jobs -pr | wc -l) >= ${ZF_FUZZ_JOBS:-$(nproc)})); do
            wait -n
        done
        "$1" "$name" >"$outputs/$name" 2>&1 &
    done
    wait
    (cd "$outputs" && cat "${@:2}")
    rm -r "$outputs"
}
