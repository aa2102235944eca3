# Teaches the same as ds.json here, but to an adapter, and merges that into a model of its own:
#
#   zf-train examples/instruct/lora.yaml --output adapter
#   zf-train sample --model adapter --prompt "What is the capital of Peru?"
#   zf-train export --output keeper adapter
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: keeper.jsonl
eval_fraction: 0.125
seq_len: 128
global_batch: 4
epochs: 3
lr: 1e-3
lora: {rank: 16, alpha: 32}
