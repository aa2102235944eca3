#!/usr/bin/env bats
# The manual against the tools: their options and their documents.

load helpers

MAN=$ROOT/man

page_of() {
    local page=${1// /-}.1
    [[ $page != zf-plan-status.1 && $page != zf-plan-submit.1 ]] || page=zf-plan-run.1
    [[ $page != zf-train-predict.1 && $page != zf-train-sample.1 ]] || page=zf-train-eval.1
    [[ -e $MAN/$page ]] || page=${1% *}.1
    echo "$page"
}

# Those that have an entry in a page or its synopsis. One list there is of sbatch's.
options_in() {
    sed '/^\.Ss The request/,/^\.El/d' "$1" | sed -n '/^\.It Fl /p; /^\.Sh SYNOPSIS/,/^\.Sh DESC/p' |
        grep -oP '(?<=[ |]-)[a-z][a-z0-9-]*'
}

# compare_options FOLDER: the pages there have the options of their commands, and no others.
compare_options() {
    local command page
    while read -r command; do
        $command --help | sed -n "s/^  --\([a-z0-9-]*\).*/$(page_of "$command") \1/p"
    done < <(commands) | sort -u >in-help
    for page in "$1"/*.1; do
        { options_in "$page" && printf '%s\n' help version; } | sed "s/^/${page##*/} /"
    done | sort -u >in-manual
    diff in-help in-manual
}

# described PAGE PATHS: each field of the documents on standard input that jq finds at PATHS.
described() {
    jq -r "$2 | keys[]" | sort -u >fields
    [[ -s fields ]]
    grep -E '^\.' "$MAN/$1" | tr ' .' '\n' >words
    run -1 grep -vxFf words fields
}

@test "each --help names the page that has its options" {
    while read -r command; do
        [[ $($command --help | tail -n 1) == "The manual is $(page_of "$command" | sed 's/[.]1$/(1)./')" ]]
    done < <(commands)
}

@test "every option of every tool and subcommand is in its page, and the pages have no others" {
    compare_options "$MAN"
}

@test "an option that a page lacks, or invents, is found" {
    cp -r "$MAN" man
    sed -i 's/Fl -dry-run/Fl -wet-run/' man/zf-plan-run.1
    run -1 compare_options man
    [[ $output == *"< zf-plan-run.1 dry-run"* && $output == *"> zf-plan-run.1 wet-run"* ]]
}

@test "the overview names every page" {
    for page in "$MAN"/{libzf.3,zf-*}; do
        page=${page##*/}
        echo "$page"
        grep -q "Xr ${page%.*} ${page##*.}" "$MAN/zf.7"
    done
}

@test "zf-json(5) lists every schema in the source" {
    grep -rhoP 'zf_document_(new|check|read)\([^"]*"\K[a-z]+(?="[,)])' "$ROOT"/{lib,tools} | sort -u >schemas
    grep -x plan schemas
    grep -E '^\.(Ss|It) ' "$MAN/zf-json.5" | grep -oP ' zf\.\K[a-z]+(?=/1)' >listed
    run -1 grep -vxFf listed schemas
}

@test "every field of the pipe's documents is in its page" {
    zf-predict "$ROOT/examples/model.yaml" --set steps=2 --set eval_fraction=0.1 --set seq_len=16 >prediction
    described zf-json.5 '., (.candidates[] | ., .device, .host, .trust)' <prediction
    zf-plan --gpu 4090 prediction | described zf-json.5 '., .plan, .plan.step'
    zf-plan --local prediction | zf-train --config "$ROOT/examples/ds.json" --save-every 1 >events
    described zf-json.5 '., .stalls // {}' <events
    zf-bench stalls --each-step events | described zf-json.5 '., .causes'
}
