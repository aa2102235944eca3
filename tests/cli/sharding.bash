# What the tests of sharding share. They load it after training.bash.

# shared_job FILTER...: six steps of six records and of one, by turns, so that ranks are left with
# none. Columns migrate often. Adam's epsilon is above the rounding noise that is all the
# gradient of GPT-2's key bias.
shared_job() {
    tail -n 7 records.jsonl >seven.jsonl
    local IFS='|'
    configure 'del(.zf.grad_accum) | .zf.model.layers = 2
        | .zf += {data: "seven.jsonl", eval_data: "seven.jsonl", steps: 6, global_batch: 6, micro_batch: 1}
        | .optimizer = {type: "AdamW", params: {eps: 1e-5}}
        | zenflow += {update_interval: 2, select_interval: 2} | '"${*:-.}"
}

# difference NAME NAME: the largest relative one among the losses and gradient norms of the second
# run, and the same of the first. Held-out losses count too, and the last is of the final weights.
difference() {
    jq -n --slurpfile a "$1.jsonl" --slurpfile b "$2.jsonl" '
        def course: map(select(.loss) | .loss, (select(.dropped | not) | .grad_norm // empty));
        ($b | course) as $b | ($a | course | .[-($b | length):]) as $a
        | if $b == [] then error("no losses") else [$a, $b] | transpose | map(.[0] / .[1] - 1 | fabs) | max end'
}

# agree NAME NAME [TOLERANCE]
agree() {
    jq -ne "$(difference "$1" "$2") | debug < ${3:-1e-4}"
}

# copy_checkpoint FROM STEP TO
copy_checkpoint() {
    rm -rf "$3" && mkdir -p "$3/checkpoints" && cp -r "$1/checkpoints/step-$2" "$3/checkpoints"
}
