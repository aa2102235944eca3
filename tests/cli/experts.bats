#!/usr/bin/env bats
# Mixtures of experts in every mode, what an idle expert saves, and what fits on one card.
# shellcheck disable=SC2016 # jq has variables of its own

load helpers
load training

# 19 experts make six groups of three and one of one. The second layer is dense.
QWEN='.zf.model = {model_type: "qwen2_moe", num_hidden_layers: 3, hidden_size: 24, num_attention_heads: 4,
    num_key_value_heads: 2, intermediate_size: 37, vocab_size: 500, num_experts: 19, num_experts_per_tok: 3,
    moe_intermediate_size: 13, shared_expert_intermediate_size: 17, mlp_only_layers: [1],
    output_router_logits: true, router_aux_loss_coef: 0.5, initializer_range: 0.1}'
OSS='.zf.model = {family: "gpt_oss", layers: 2, hidden: 24, heads: 4, kv_heads: 2, head_dim: 8, ffn: 13,
    vocab: 500, experts: 70, top_k: 2}'
COMPACT='.bf16.enabled = true | .zf.optimizer_state = "compact"'
WEIGHTS='.zero_optimization += {stage: 3, offload_param: {device: "cpu"}}'

@test "threads, recomputation and the weights' place change no bit, and the peaks are predicted" {
    for job in "$QWEN | $COMPACT" "$OSS | .zf.dp = 2 | del(zenflow)" \
        "$QWEN"' | .zf += {freeze: ["self_attn", "layers.0.*norm", "layers.0.mlp.*gate", "shared_expert", "down_proj", "embed_tokens"], quantize: "nf4"}'; do
        rm -rf plain
        configure "$job | .zf.steps = 5" && train plain --threads 1
        for mode in '.zf.recompute = 1 | .zero_optimization.stage = 3' \
            "$WEIGHTS | .zf.recompute = true | .activation_checkpointing.cpu_checkpointing = true"; do
            echo "$job | $mode"
            rm -rf other
            configure "$job | .zf.steps = 5 | $mode" && ZF_JITTER=1 train other --threads 4
            same_bits plain other
            peaks_were_predicted other
        done
    done
}

@test "ranks and passes change only the order of sums, the auxiliary loss's too" {
    for model in "$QWEN" "$OSS"; do
        rm -rf plain
        configure "$model | .zf += {micro_batch: 4, grad_accum: 1}" && train plain
        for mode in "$WEIGHTS | .zf += {dp: 2, micro_batch: 1, passes: 2}" '.zf += {dp: 4, micro_batch: 1, grad_accum: 1}'; do
            rm -rf other
            configure "$model | $mode" && train other
            losses_agree plain other 1e-5
        done
    done
}

@test "a mixture resumes with the same bits, and its checkpoint exports what it would have saved" {
    configure "$QWEN" && train base --steps 1
    for job in "$OSS | $COMPACT" '.zf += {model: "base", lora: {rank: 2}}'; do
        rm -rf whole
        configure "$job" && train whole --save-every 8
        rm -rf resumed && mkdir -p resumed/checkpoints && cp -r whole/checkpoints/step-8 resumed/checkpoints
        train resumed --resume
        cmp whole/*model.safetensors resumed/*model.safetensors
    done
    configure "$OSS | del(zenflow)" && train exact --save-every 10
    zf-train export --output exported exact/checkpoints/step-10
    cmp {exact,exported}/model.safetensors
}

# Records of one token, repeated, have the same state at every position.
@test "an expert that got no token sends no gradient" {
    jq -nc 'range(4) | {input_ids: [7, 7, 7, 7]}' >records.jsonl
    configure "$OSS"' | .zf.model += {family: "mixtral", tied: true} | del(zenflow) | .zf.steps = 2'
    train run
    local idle columns=$((500 + 1 + 2 * (2 + 3 * 24 + 32 + 24 + 70 * (24 + 13))))
    idle=$((2 * (70 - 2) * 3 * 24 * 13))
    jq .zf ds.json >job.json
    # Besides the gradient, a norm for each column goes down, and a few words a token.
    steps run "(.d2h_bytes / 4 - ($(zf-predict job.json | jq .parameters) - $idle) - $columns) / .tokens" |
        jq -e 'debug | all(. >= 4 and . <= 6)'
}

@test "settings of a mixture that zf would not follow are refused by name" {
    configure '.zf.model = {model_type: "mixtral", router_jitter_noise: 0.01}'
    refused 2 "router_jitter_noise: found 0.01" train run
    configure '.zf.model = {model_type: "gpt_oss", swiglu_limit: 5}'
    refused 2 "swiglu_limit: found 5" train run
    configure "$OSS | .zf.lora = {dropout: 0.1}"
    refused 2 "dropout: the adapter of experts.gate_up_proj can have none" train run
}

@test "a plan counts a token's own experts, and the forward that the auxiliary loss repeats" {
    products() {
        zf-predict --set "model={model_type: mixtral, num_hidden_layers: 2, hidden_size: 1024, vocab_size: 64, $1}" \
            --set seq_len=4096 --set micro_batch=4 --set grad_accum=2 --set passes=2 --set recompute=false \
            --set offload=none | zf-plan --gpu h100 | jq '.plan.step.parts.products'
    }
    local usual
    usual=$(products 'num_local_experts: 8')
    jq -ne "$(products 'num_local_experts: 16') / $usual | debug | . > 0.99 and . < 1.02"
    # Half the tokens run a third of the work again.
    jq -ne "$(products 'output_router_logits: true') / $usual | debug | . > 1.16 and . < 1.17"
}

@test "one RTX 4090 fully fine-tunes Qwen3-30B-A3B in 256 GiB, and gpt-oss-20b by QLoRA in 32" {
    zf-predict qwen3-30b-a3b --set seq_len=2048 --set global_batch=4 | zf-plan --gpu 4090 --host-memory 256GiB |
        jq -e '.plan | .gpus == 1 and (.drive | not)'
    zf-predict gpt-oss-20b --set seq_len=2048 --set global_batch=4 --set lora=true --set quantize=nf4 |
        zf-plan --gpu 4090 --host-memory 32GiB |
        jq -e '.plan | .gpus == 1 and .device.parts.weights < 14 * 1073741824'
}
