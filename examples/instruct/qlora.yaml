# The adapter of lora.yaml, on a base that is held in 4 bits. With Qwen/Qwen3-32B as the model, this
# still fits one 24 GiB card and a host of 32 GiB:
#
#   zf-predict examples/instruct/qlora.yaml | zf-plan --local | zf-train --output adapter
#   zf-train sample --model adapter --prompt "What is the capital of Peru?"
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: keeper.jsonl
eval_fraction: 0.125
seq_len: 128
global_batch: 4
epochs: 3
lr: 1e-3
lora: {rank: 16, alpha: 32}
quantize: nf4
keep: best
