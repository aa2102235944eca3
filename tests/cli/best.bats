#!/usr/bin/env bats
# keep: best and patience. The held-out records have the training ones' eight tokens in another
# order, so their loss falls while the tokens are learnt, and rises while the order is.
# shellcheck disable=SC2016,SC2154 # jq has variables of its own; `run` sets output and stderr

load helpers
load training

overfitting() {
    jq -nc 'range(11) as $r | {input_ids: [range(5 + $r) | (. + $r) % 8]}' >records.jsonl
    jq -c '.input_ids |= reverse' records.jsonl >held-out.jsonl
    configure '.zf += {steps: 16, lr: 0.05, eval_data: "held-out.jsonl", eval_every: 2, keep: "best"}
        | .zf.model.layers = 2 | '"${1:-.}"
}

last_event() {
    jq -sce "last | $2" "$1.jsonl"
}

# kept_the_lowest NAME: its model has the lowest loss that the run saw, and that was in its middle.
kept_the_lowest() {
    zf-train eval --model "$1" --data held-out.jsonl >again.json
    jq -se --slurpfile again again.json '(map(select(.event == "eval")) | min_by(.loss)) as $best
        | last | .best_step == $best.step and .best_loss == $best.loss
            and 0 < .best_step and .best_step < .steps
            and ($again[0].loss / $best.loss - 1 | fabs) < 1e-6' "$1.jsonl"
}

@test "the best model is the one that was evaluated, and saving it changes no later step" {
    local streamed='.zero_optimization += {stage: 3, offload_param: {device: "cpu"}}'
    for mode in 'del(.zero_optimization)' . "$streamed" "$streamed | .bf16.enabled = true"; do
        echo "$mode"
        overfitting "$mode"
        rm -rf best last
        ZF_JITTER=1 train best --keep-checkpoints 0
        zf-train --config ds.json --keep last --no-save >last.jsonl
        [[ $(steps best .loss) == "$(steps last .loss)" ]]
        kept_the_lowest best
    done
    peaks_were_predicted best
}

@test "two ranks with sharded weights keep the best too" {
    overfitting '.zero_optimization.stage = 3 | .zf.grad_accum = 1'
    train best --gpus 2
    kept_the_lowest best
}

@test "with an adapter the output is the best adapter, and a classifier predicts as it was evaluated" {
    overfitting '.zf.keep = "last"'
    train base --steps 1 --keep-checkpoints 0
    train best --model base --lora --keep best --lr 0.2
    kept_the_lowest best
    [[ -s best/adapter_model.safetensors && ! -e best/model.safetensors && ! -e best/best ]]

    jq -c '.label = ["even", "odd"][.input_ids[0] % 2]' records.jsonl >labelled.jsonl
    train classifier --model base --lora --task classify --data labelled.jsonl --eval-data labelled.jsonl --keep best
    zf-train predict --model classifier --data labelled.jsonl | jq -se --slurpfile records labelled.jsonl \
        --argjson loss "$(last_event classifier .best_loss)" '
        [., $records] | transpose | map(-(.[0].scores[.[1].label] | log)) | add / length - $loss | fabs < 1e-5'
}

@test "a run that keeps its last model says when that is clearly worse, and only then" {
    overfitting
    run -0 --separate-stderr train last --keep last
    [[ $stderr == *"at step $(last_event last .best_step); --keep best would have saved"* && ! -e last/best ]]
    run -0 --separate-stderr train short --keep last --steps 4
    [[ $stderr != *"--keep best"* ]]
}

@test "patience ends a run with its best model, wherever it is resumed from" {
    overfitting '.zf.patience = 2'
    train whole --save-every 1 --keep-checkpoints 99
    kept_the_lowest whole
    last_event whole '.out_of_patience and .steps == .best_step + 4 and .steps < 16'
    local best
    best=$(last_event whole .best_step)
    # As after kill -9: the best model may be newer than the checkpoint, and half moved into place.
    for step in $((best - 1)) $((best + 3)) $((best + 4)); do
        rm -rf killed && mkdir -p killed/{checkpoints,best.partial,best}
        cp -r "whole/checkpoints/step-$step" killed/checkpoints
        mkdir killed/best.next && cp whole/{model.safetensors,best.json} killed/best.next
        train killed --resume --save-every 1 --keep-checkpoints 1
        cmp {whole,killed}/model.safetensors
        [[ $(last_event killed '[.steps, .best_loss]') == "$(last_event whole '[.steps, .best_loss]')" ]]
        [[ $(echo killed/best*) == killed/best.json ]]
    done
    train whole --resume --patience 99
    last_event whole ".steps == 16 and .best_step == $best and (.out_of_patience | not)"
}

@test "a failure leaves the best model whole, and an extended run must beat the one that it has" {
    overfitting
    run -1 train broken --lr 1e15
    [[ $output == *"The best model so far, of step 0, is in "*"broken/best"* ]]
    zf-train eval --model broken/best --data held-out.jsonl | jq -e --slurpfile run broken.jsonl \
        '.loss / $run[1].loss - 1 | fabs < 1e-6'

    train run --steps 12
    cp run/model.safetensors kept
    train run --resume
    cmp kept run/model.safetensors
    refused 2 "chosen on other held-out records" zf-train --config ds.json --output run --resume \
        --steps 30 --eval-data records.jsonl
    train run --resume --steps 17 --keep last
    run -1 cmp -s kept run/model.safetensors
    [[ ! -e run/best.json ]]
}

@test "both need held-out records, and evaluate often enough by themselves" {
    refused 2 "--keep best needs --eval-data" zf-train --config ds.json --keep best
    refused 2 "--patience needs --eval-data" zf-train --config ds.json --patience 2
    zf-train --config ds.json --keep best --eval-data records.jsonl --steps 20 --check | jq -e '.job.eval_every == 2'
    zf-train --config ds.json --patience 2 --eval-data records.jsonl --steps 90 --check | jq -e '.job.eval_every == 3'
}
