#!/usr/bin/env bats
# zf-train --task classify.
# shellcheck disable=SC2016,SC2154 # jq has variables of its own; `run` sets output and stderr

load helpers
load training

# classes NAME...: writes labelled.jsonl, in which a record's last token tells its class.
classes() {
    jq -nc '$ARGS.positional as $names | range(12) as $r | ($r % ($names | length)) as $class
        | {input_ids: [range(2 + $r) * 37 % 400 + 50, 9 + $class], label: $names[$class]}' \
        --args "$@" >labelled.jsonl
}

classify() {
    train "$1" --task classify --data labelled.jsonl --eval-data labelled.jsonl "${@:2}"
}

evaluations() {
    jq -sc "map(select(.event == \"eval\") | $2)" "$1.jsonl"
}

@test "the GLUE example learns a table of texts, and reports the three measures" {
    jq -nr '"sentence\tlabel", (range(32) | "film \(.) is \(["bad\t0", "good!\t1"][. % 2])")' >train.tsv
    zf-train --config "$ROOT/examples/glue/ds.json" --model zf-demo --data train.tsv \
        --eval-data train.tsv --steps 8 --lr 2e-3 --warmup 2 >run.jsonl
    evaluations run '[.accuracy, .f1, .matthews_correlation]' | jq -e 'first[2] < 1 and last == [1, 1, 1]'
    jq -se 'first | .job.task == "classify" and .classes == ["0", "1"]' run.jsonl
    jq -e '.architectures[0] | endswith("ForSequenceClassification")' zf-out/config.json
}

@test "zf-predict gives a classifier's peaks to the byte, without knowing its classes" {
    classes a b c d e
    for mode in 'del(.zero_optimization)' 'del(zenflow) | .zf.model = $gpt2' '.zf += {passes: 2, seq_len: 14, micro_batch: 1, grad_accum: 4}'; do
        configure "$mode | .zf.task = \"classify\""
        rm -rf run
        classify run --steps 1
        peaks_were_predicted run
    done
}

@test "a classifier gives the same bits with any number of threads and any delays" {
    classes a b c
    classify calm --threads 1
    ZF_JITTER=3 classify delayed --threads 4
    same_bits calm delayed
    [[ $(evaluations calm .) == "$(evaluations delayed .)" ]]
}

@test "a saved head is kept for its own classes or their numbers, and drawn anew for others" {
    classes no yes
    classify first
    for names in 'no yes' '0 1'; do
        read -ra names <<<"$names"
        classes "${names[@]}"
        rm -rf again
        classify again --model first --steps 1
        [[ $(evaluations again .loss | jq first) == "$(evaluations first .loss | jq last)" ]]
        jq -e '.id2label == {"0": "no", "1": "yes"}' again/config.json
    done
    classes cat dog eel
    run -0 classify other --model first --steps 1
    [[ $output == *"so the head starts anew"* ]]
    jq -e '.label2id == {cat: 0, dog: 1, eel: 2}' other/config.json
}

@test "data from a pipe is numbered as the saved head is" {
    classes a b c
    classify first --steps 1
    classes c a
    echo '{}' >bare.json
    zf-train --config bare.json --model first --task classify --data <(head -2 labelled.jsonl) \
        --print-tokens | jq -se 'map(.labels) == [2, 0]'
}

@test "the saved model and its tokenizer agree on the padding token" {
    train model --steps 1
    jq -n '{added_tokens: [{id: 3, content: "<end>"}, {id: 4, content: "<pad>"}]}' >model/tokenizer.json
    jq '.eos_token_id = [3, 5]' model/config.json >config.json && mv config.json model
    classes a b
    classify ends --model model --steps 1
    jq -se '[.[0].pad_token_id, .[1].pad_token] == [3, "<end>"]' ends/{,tokenizer_}config.json
    echo '{"pad_token": {"content": "<pad>"}}' >model/tokenizer_config.json
    classify pads --model model --steps 1
    jq -se '[.[0].pad_token_id, .[1].pad_token] == [4, "<pad>"]' pads/{,tokenizer_}config.json
    mv model/{tokenizer_config,special_tokens_map}.json
    classify mapped --model model --steps 1
    jq -se '[.[0].pad_token_id, .[1].pad_token] == [4, "<pad>"]' mapped/{,tokenizer_}config.json
}
