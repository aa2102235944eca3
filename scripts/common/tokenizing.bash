# What the measurements of tokenizing share. Source measure.bash first.

SHARED=../shared/data
[[ -d $SHARED/tokenizers ]] || fail "$SHARED/tokenizers is missing"
# shellcheck disable=SC2034 # for the scripts that source this
{
    VOCABULARIES="gpt2 smollm2 qwen2 llama3 llama2 mistral"
    SHARED_TEXTS=("$SHARED"/text/*.txt "$SHARED"/glue/*/*.tsv "$SHARED"/instruct/*)
}

work=$(realpath "${ZF_BUILD:-build}")/$(basename "${0%/*}")-${0##*/}
rm -rf "$work" && mkdir -p "$work"
trap 'rm -rf "$work"' EXIT
export ZF_TOKEN_CACHE=$work/cache
echo '{"bf16": {"enabled": false}}' >"$work/ds.json"

# Sets `python`, and gives each vocabulary a folder in $work with the peer's reference.json.
convert_vocabularies() {
    python=$(scripts/with-python sh -c 'command -v python')
    "$python" tests/reference/vocabularies.py "$SHARED/tokenizers" "$work"
}

# choose_vocabulary NAME: sets `train` to a zf-train command for a tiny model with that tokenizer.
choose_vocabulary() {
    echo '{"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 8, "intermediate_size": 8,
        "num_attention_heads": 1, "vocab_size": 152064}' >"$work/$1/config.json"
    # shellcheck disable=SC2034
    train=(zf-train --config "$work/ds.json" --model "$work/$1/config.json" --device cpu
        --seq-len 1024 --output "$work/output")
}

# Chooses GPT-2's vocabulary, and writes text.sample and records.sample for write_corpus.
prepare_corpus() {
    cp -r --no-preserve=mode "$SHARED/tokenizers/gpt2" "$work"
    choose_vocabulary gpt2
    cat "$SHARED"/text/*.txt | grep '[a-z] [a-z]' >"$work/text.sample"
    jq -Rnc '[inputs] | range(0; length; 4) as $at | {text: .[$at:$at + 4] | join("\n")}' \
        "$work/text.sample" >"$work/records.sample"
}

# write_corpus SAMPLE MEGABYTES
write_corpus() {
    awk -v bytes="$(($2 * 1000000))" '
        { cut[NR] = index($0, " "); line[NR] = $0 }
        END {
            for (n = 0; bytes > 0; n++) {
                i = n % NR + 1
                text = substr(line[i], 1, cut[i]) n " " substr(line[i], cut[i] + 1)
                print text
                bytes -= length(text) + 1
            }
        }' "$1"
}

# measure NAME FILE: leaves the notes in NAME.log, and prints the times and the peak memory for jq.
measure() {
    /usr/bin/time -o "$work/time" -f '{"seconds": %e, "cpu": (%U + %S), "kib": %M}' \
        "${train[@]}" --data "$2" --check >/dev/null 2>"$work/$1.log" || fail "$(<"$work/$1.log")"
    cat "$work/time"
}
