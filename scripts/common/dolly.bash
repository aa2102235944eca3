# What bench/instruct and bench/lora share: Dolly's records.
# A script that sources this defines `write_config RUNNER STEPS`. A runner's name lists its options.
# shellcheck disable=SC2034,SC2154 # variables pass both ways

DOLLY=../shared/data/instruct/dolly_alpaca_1000.json
SEQ_LEN=2048
BATCH=8
model=${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
timed_steps=$((4 * ${WINDOWS:-1}))
folder=$work

measure_once() {
    local peer=("${1%%+*}")
    [[ $1 != pytorch* ]] || read -ra peer <<<"${1//+/ --} --tuned"
    write_config "$1" $((1 + timed_steps))
    watch 1 "$folder/$1.json" "${peer[@]}"
}

# describe_records LABEL FILE
describe_records() {
    jq --slurp --raw-output --arg name "$1" --argjson size "$BATCH" '
        map(.input_ids | length) as $lengths | ($lengths | add) as $real
        | ([range(0; length; $size) as $i | $lengths[$i:$i + $size] | max * length] | add) as $padded
        | ([.[].labels[] | select(. >= 0)] | length) as $labelled
        | "\($name): \(length) records, \($real) tokens, \(100 * $labelled / $real | round)% labelled;"
            + " padded, they are \(100 * $padded / $real | round / 100) times as many"' "$2"
}

prepare_records() {
    [[ -r $DOLLY ]] || fail "there is no $DOLLY"
    print_records "$model" "$DOLLY" >"$folder/all.jsonl"
    jq ".[:$((BATCH * timed_steps))]" "$DOLLY" >"$folder/dolly.json"
    print_records "$model" "$folder/dolly.json" >"$folder/records.jsonl" 2>/dev/null
    describe_records "The file" "$folder/all.jsonl"
    describe_records "Timed" "$folder/records.jsonl"
}
