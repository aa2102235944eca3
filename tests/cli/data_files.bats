#!/usr/bin/env bats
# Data as people download it: zf-data(5).
# shellcheck disable=SC2154 # `run` sets output and stderr

load helpers

CASES=$ROOT/tests/cases

# texts OPTION...: the text of each record, a line for each.
texts() {
    zf-train --model zf-demo --print-tokens "$@" | jq -r '.input_ids | implode'
}

@test "each of several sources is read, in order, and a fault names its file" {
    mkdir parts
    echo '{"text": "one"}' | gzip >a.jsonl.gz
    printf 'text\ntwo\n' >parts/b.csv
    printf three >parts/c.txt
    echo '{"text": "four"}' | gzip | texts --data a.jsonl.gz --data 'parts/*' --data /dev/stdin >found
    [[ $(xargs <found) == "one two three four" ]]
    printf '{"text": "ab"}\n{"text": {}}\n' >parts/d.jsonl
    refused 2 "parts/d.jsonl: line 2 (record 2): text" zf-train --model zf-demo --check --data parts
}

@test "one folder gives the training and the evaluation data, and says which" {
    mkdir set
    echo '# About' >set/README.md
    printf '{"text": "%s"}\n' one two >set/train.jsonl
    echo '{"text": "three"}' >set/test.jsonl
    run -0 zf-train --model zf-demo --check --data set --eval-data set
    [[ $output == *"set: reading test.jsonl, and not README.md, train.jsonl"* ]]
    [[ $output == *"set: reading train.jsonl, and not README.md"* ]]
    [[ $output == *"set: 2 records, 6 tokens"*"set: 1 record, 5 tokens"* ]]
    echo '{"dev": [{"text": "three"}], "train": [{"text": "one"}, {"text": "two"}]}' >both.json
    run -0 zf-train --model zf-demo --check --data both.json --eval-data both.json
    [[ $output == *"both.json: 2 records, 6 tokens"*"both.json: 1 record, 5 tokens"* ]]
}

@test "files as Python and Excel save them are read" {
    [[ $(texts --data "$CASES/wrapper.json") == $'hello there\nmore text' ]]
    [[ $(texts --data "$CASES/pandas-default.json") == $'hello there\nmore text' ]]
    [[ $(texts --data "$CASES/nan-unused.jsonl") == "ok here" ]]
    [[ $(texts --data "$CASES/barechat.jsonl" --template plain) == *Hi*Hello ]]
    run -0 texts --data "$CASES/surrogate.jsonl" --data "$CASES/nan-unused.jsonl"
    [[ $output == *"dropped 1 record with half of a character"*"line 1 (record 1) of"*"ok here" ]]
    refused 2 "--encoding windows-1252" zf-train --model zf-demo --check --data "$CASES/excel-1252.csv"
    iconv -f windows-1252 -t utf-8 "$CASES/excel-1252.csv" >utf-8.csv
    texts --data utf-8.csv >expected
    texts --data "$CASES/excel-1252.csv" --encoding windows-1252 | cmp - expected
    [[ $(wc -l <expected) == 2 ]]
}

@test "zf-predict loads no library for data files" {
    ldd "$(command -v zf-predict)" >libraries
    grep jansson libraries
    run -1 grep -E 'libarchive|libsnappy' libraries
}

@test "a zstd file with a long window is not called damaged" {
    printf '\x28\xb5\x2f\xfd\x00\x50\x11\x00\x00hi' >short.txt.zst # windows of 1 MiB and 2 GiB
    printf '\x28\xb5\x2f\xfd\x00\xa8\x11\x00\x00hi' >long.txt.zst
    [[ $(texts --data short.txt.zst) == hi ]]
    refused 2 "zstd -d --long=31" zf-train --model zf-demo --check --data long.txt.zst
}
