#!/usr/bin/env bats
# BERT and RoBERTa, and --task regress.
# shellcheck disable=SC2016,SC2154 # jq has variables of its own; `run` sets output and stderr

load helpers
load training
load encoders

STREAMED='.zero_optimization += {stage: 3, offload_param: {device: "cpu"}}'

last_evaluation() {
    jq -sc "map(select(.event == \"eval\")) | last | $2" "$1.jsonl"
}

# values_of FILE: the labels that zf-train reads for regression.
values_of() {
    zf-train zf-demo --task regress --data "$1" --print-tokens | jq -sc 'map(.labels)'
}

@test "zf-predict gives an encoder's peaks to the byte" {
    for mode in 'del(.zero_optimization)' '.bf16.enabled = true' "$STREAMED | .zf.recompute = true"; do
        for kind in 'bert classify' 'roberta regress'; do
            encoder "${kind% *}" "${kind#* }" "$mode"
            rm -rf run
            train run --steps 1
            peaks_were_predicted run
        done
    done
}

@test "an encoder gives the same bits with streamed weights, other threads and after resuming" {
    encoder roberta classify
    train whole --threads 1 --save-every 5
    resumes_from whole 5 train --save-every 5
    encoder roberta classify "$STREAMED"
    ZF_JITTER=3 train streamed --threads 3
    same_bits whole streamed
}

@test "two ranks drop out what one does, and get the same correlations" {
    encoder bert regress 'del(.zero_optimization) | .zf.micro_batch = 1 | del(.zf.grad_accum)'
    train one --global-batch 4
    train two --global-batch 4 --gpus 2
    losses_agree one two 1e-3
    jq -ne "[$(last_evaluation one .pearson_correlation), $(last_evaluation two .pearson_correlation)]
        | .[0] != 0 and (.[0] - .[1] | fabs) < 1e-3"
}

@test "a regressor learns, is saved with its vocabulary, and predicts values" {
    encoder bert regress 'del(zenflow)'
    train run --steps 60 --lr 3e-3 --dropout 0
    last_evaluation run . | jq -e '.pearson_correlation > 0.9 and .spearman_correlation > 0.8'
    jq -e '.problem_type == "regression" and .id2label == {"0": "LABEL_0"}' run/config.json
    cmp {model,run}/vocab.txt
    zf-train predict --model run --data pairs.tsv | jq -se 'map(.value > 1) == [range(11) | . % 2 == 1]'
    zf-train export --output exported run/checkpoints/step-60
    cmp {run,exported}/model.safetensors
    refused 2 "writes no text" zf-train sample --model run --prompt the
    run -0 zf-train run --task classify --data pairs.tsv --steps 1 --output classifier
    [[ $output == *"so the head starts anew"* ]]
    sed -i s/single_label/multi_label/ classifier/config.json
    refused 2 multi_label_classification zf-train predict --model classifier --data pairs.tsv
}

@test "an encoder classifies by default, and what it cannot do is refused" {
    encoder roberta classify 'del(.zf.task)'
    zf-train --config ds.json --print-tokens | jq -se 'first | .input_ids == [2, 5, 6, 10, 18, 3, 7, 9, 3]
        and .token_type_ids == [0, 0, 0, 0, 0, 0, 1, 1, 1] and .labels == 0'
    refused 2 "roberta is an encoder" train run --task lm
    refused 2 "only 41 positions" train run --seq-len 42
    refused 2 "no room for text" train run --seq-len 4
    echo '{"input_ids": [5, 6], "token_type_ids": [0, 2], "label": 1}' >typed.jsonl
    refused 2 "token_type_ids[1]" train run --data typed.jsonl
    sed -i '/CLS/d' model/vocab.txt
    refused 2 "lacks the tokenizer's cls_token" train run
}

@test "a vocab.txt from Windows gives the same ids" {
    encoder bert classify
    zf-train --config ds.json --print-tokens >clean
    { printf '\xef\xbb\xbf' && sed 's/$/\r/' model/vocab.txt | head -c -2; } >saved
    mv saved model/vocab.txt
    zf-train --config ds.json --print-tokens | cmp - clean
}

@test "values are found as tables have them" {
    printf 'index\tsentence1\tsentence2\tscore\n0\ta\tb\t3.750\n1\tc\td\tNA\n2\te\tf\t-1\n' >sts.tsv
    [[ $(values_of sts.tsv) == '[3.75,-1]' ]]
    printf 'id;essay;grade\n1;it was a good day;1,5\n2;we all went out there;0,250\n3;and then it rained hard;4\n' >grades.csv
    [[ $(values_of grades.csv) == '[1.5,0.25,4]' ]]
}

@test "a label that is no clear number is refused with its line" {
    for case in '1,250:thousands or decimals' 'good:expected a number' '1e30:would overflow'; do
        printf 'text\tlabel\na\t1\nb\t%s\n' "${case%:*}" >bad.tsv
        refused 2 "${case#*:}" zf-train zf-demo --task regress --data bad.tsv --check
        [[ $stderr == *"line 3"* ]]
    done
    printf 'text\tlabel\na\t1.5\nb\t1.5\n' >same.tsv
    refused 2 "every record has the value 1.5" zf-train zf-demo --task regress --data same.tsv --check
    refused 2 "give --task regress" zf-train zf-demo --task classify --data same.tsv --check
}
