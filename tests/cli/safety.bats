#!/usr/bin/env bats
# A run writes only into the folder that it claimed, and no failure has status 0.
# shellcheck disable=SC2016,SC2154 # jq has variables of its own; `run` sets output and stderr

load helpers
load training
load running

MONITORS='.csv_monitor = {enabled: true, output_path: "o", job_name: "csv"}
    | .tensorboard = {enabled: true, output_path: "o", job_name: "board"}'

# Starts a run into `o`, which is then some steps from its start and many from its end.
under_way() {
    launch o --steps 300 --threads 1 "$@" 2>notes
    read_to '"step": 2,'
}

# The first run goes on to its end, and does not touch what a second has since put in `o`.
spares_the_second_run() {
    train o --model "$ROOT/tests/cases/tiny64.json" --data "$ROOT/tests/cases/text.txt" --steps 2
    rm -rf second && cp -rL o second
    ends_with "$1"
    diff -r second o
}

@test "a folder that is renamed gets the checkpoints, the logs and the model, and its name none" {
    configure "$TINY | $MONITORS"
    under_way --save-every 140
    mv o o.old
    spares_the_second_run 0
    jq -se --arg moved "$(pwd -P)/o.old" 'last.output == $moved
        and .[-2].path == "\($moved)/checkpoints/step-300"' rest.jsonl
    (($(wc -l <o.old/csv/Train_Samples_train_loss.csv) == 301))
    configure "$TINY"
    train again --model o.old --steps 1
    train o.old --resume --steps 301
    jq -se 'first.resumed_step == 300' o.old.jsonl
}

@test "so does one that was reached through a link, which now leads elsewhere" {
    configure "$TINY"
    mkdir first other && ln -s first o
    under_way
    ln -sfn other o
    spares_the_second_run 0
    [[ -e first/model.safetensors ]]
}

@test "a run whose folder is removed or emptied fails, and spares the next one there" {
    configure "$TINY"
    for removal in 'rm -r o' 'rm -r o/*'; do
        rm -rf o
        under_way
        eval "$removal"
        spares_the_second_run 1
        grep "/o was removed, emptied or taken" notes
        jq -se 'last.event == "error" and all(.step != 300)' rest.jsonl
    done
}

@test "files that are removed from the folder during a run are there again with the model" {
    configure "$TINY | .zf.data = \"$ROOT/tests/cases/text.txt\""
    under_way
    rm o/*.json
    ends_with 0
    [[ $(cd o && echo *.json) == *config.json*run.json*tokenizer.json* ]]
    mv o base
    mkdir base/additional_chat_templates && echo '{{ 1 }}' >base/additional_chat_templates/tool_use.jinja
    under_way --model base
    rm -r o/additional_chat_templates
    ends_with 0
    diff -r {base,o}/additional_chat_templates
}

@test "a run that drops most of its steps fails with no model, and may be resumed for longer" {
    local job=(zf-train --config "$ROOT/tests/cases/ds-fp16.json" --model "$ROOT/tests/cases/tiny.json"
        --data "$ROOT/tests/cases/text.txt" --seq-len 8 --global-batch 1)
    run -1 "${job[@]}" --steps 3 --no-save
    [[ $output == *"3 of 3 steps were dropped"* ]]
    run -1 "${job[@]}" --steps 24 --output o
    [[ $output =~ 1[3-9]" of 24 steps were dropped" && ! -e o/model.safetensors ]]
    jq -se 'last.event == "error"' o/events.jsonl
    "${job[@]}" --steps 48 --output o --resume | jq -se 'first.resumed_step == 24 and last.event == "end"'
}

@test "a run that ends with a loss that is not finite fails, and keeps what it has learnt" {
    make_poisoned model
    configure '.zf += {micro_batch: 1, grad_accum: 1, shuffle: false}'
    printf '{"input_ids": [1, %d, 3]}\n' 2 4 499 5 >records.jsonl
    run -1 train last --model model --steps 3
    [[ $output == *"the model is saved, but the loss on the last batch is not finite"* ]]
    train last --model model --steps 4 --resume
    run -1 train held --model model --steps 2 --eval-data records.jsonl
    [[ $output == *"the loss on the held-out records is not finite"* && -e held/model.safetensors ]]
    run -1 train held --model model --steps 2 --eval-data records.jsonl --resume
}

@test "where the last checkpoint cannot be written, the model is saved and the run fails" {
    configure '.bf16.enabled = true | .zf.optimizer_state = "fp32"'
    train whole --steps 4
    # The limit is in KiB, and the model is half as large as an fp32 array of a checkpoint.
    local limit=$(($(stat -c %s whole/model.safetensors) * 3 / 2048))
    run -1 bash -c "ulimit -f $limit; zf-train --config ds.json --output short --steps 4"
    [[ $output == *"the model is saved, but there is no checkpoint of step 4: $PWD/short/checkpoints/"*"File too large"* ]]
    cmp {whole,short}/model.safetensors
    [[ -z $(find short -name '*.partial') ]]
    configure "$TINY"
    under_way
    touch o/checkpoints
    ends_with 1
    grep "the model is saved, but there is no checkpoint" notes
}

@test "a monitor that cannot be written fails the run, which still saves its model" {
    configure "$TINY"' | .csv_monitor = {enabled: true, output_path: "logs", job_name: "csv"}'
    mkdir -p logs/csv && ln -s /dev/full logs/csv/Train_Samples_lr.csv
    run -1 train o
    [[ $output == *"cannot write the log in $PWD/logs/csv: No space left"* && -e o/model.safetensors ]]
}
