# A small encoder with its dropout, and records for it. Tests load this after training.bash.

# encoder FAMILY TASK [FILTER]: writes ds.json, pairs.tsv and the model's folder, which has only
# vocab.txt for a tokenizer. A pair's label tells whether its second text is "good".
encoder() {
    mkdir -p model
    printf '%s\n' '[PAD]' '[UNK]' '[CLS]' '[SEP]' '[MASK]' the film is good bad '##s' {0..9} >model/vocab.txt
    echo '{"tokenizer_class": "BertTokenizer"}' >model/tokenizer_config.json
    jq -n --arg family "$1" '{model_type: $family, num_hidden_layers: 2, hidden_size: 24,
        num_attention_heads: 3, intermediate_size: 37, vocab_size: 301, max_position_embeddings: 42,
        pad_token_id: 0, initializer_range: 0.2}' >model/config.json
    jq -nr '"sentence1\tsentence2\tlabel", (range(11)
        | "The films \("7 " * (. * 3 + 1))\tis \(["bad\t0", "good\t2"][. % 2])")' >pairs.tsv
    configure ".zf += {model: \"model\", from_scratch: true, task: \"$2\", data: \"pairs.tsv\",
        eval_data: \"pairs.tsv\"} | ${3:-.}"
}
