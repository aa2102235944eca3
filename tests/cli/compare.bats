#!/usr/bin/env bats
# zf-bench compare. No time is checked against an upper limit here: see scripts/bench/rehearsal.
# shellcheck disable=SC2016,SC2154 # jq has variables of its own; `run` sets output and stderr

load helpers

setup() {
    enter_scratch
    printf '%s\n' 'model: zf-demo' 'seq_len: 16' 'global_batch: 2' 'data: absent.txt' >job.yaml
}

# card KEYS: makes "bench" the name of an RTX 4090 with these figures changed.
card() {
    echo "gpus: [{name: bench, like: RTX 4090, $1}]" >cards.yaml
    export ZF_CATALOG=cards.yaml
}

@test "the three modes are timed without data, and a rehearsal moves the same bytes" {
    echo '"zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"},
        "zenflow": {"topk_ratio": 0.25, "update_interval": 2, "overlap_step": true,
            "select_strategy": "step", "select_interval": 0, "full_warm_up_rounds": 100}},
        "bf16": {"enabled": true}' >ds.json
    # With compact state the embedding's traffic would depend on which tokens are hot.
    local compare=(zf-bench compare --config ds.json --steps 3 job.yaml --set optimizer_state=fp32)
    "${compare[@]}" >real.json
    "${compare[@]}" --gpu 4090 >modelled.json
    jq -e '.schema == "zf.comparison/1" and .modelled == false and .device == "cpu"
        and (.modes | map_values(.steps)) == {none: 3, optimizer: 3, zenflow: 4}
        and all(.modes[]; .step_seconds > .stall_seconds)' real.json
    jq -e --slurpfile real real.json '.modelled and (.device | endswith("RTX 4090"))
        and [.modes[].link_bytes] == [$real[0].modes[].link_bytes]' modelled.json
    # Plain offload moves the model twice, and ZenFlow (1 - k)(1 + 1/S) times.
    jq -e --argjson model "$(zf-predict zf-demo | jq '2 * .parameters')" '.modes
        | .optimizer.link_bytes - .none.link_bytes == 2 * $model
        and ((.zenflow.link_bytes - .none.link_bytes) / $model / 1.125 - 1 | fabs) < 0.01' real.json
    [[ ! -e zf-out ]]
}

@test "a rehearsal sleeps for its kernels, and its table says that it is modelled" {
    card 'matmul_tflops: 0.002' # 25 ms for a step's 48 million operations
    start=$EPOCHREALTIME
    run -0 zf-bench compare --gpu bench --steps 4 --table job.yaml
    jq -ne "$EPOCHREALTIME - $start > 3 * 4 * 0.02"
    [[ $output == "MODELLED: no bench ran"*"keep the bench busy"* ]]
}

@test "a mode that does not fit the card says so, and the others are timed" {
    needs() {
        zf-predict job.yaml --set offload="$1" | jq '[.candidates[] | select(.gpus == 1)
            | .device.total_bytes] | min / 1048576 | ceil'
    }
    (($(needs none) > $(needs zenflow)))
    card "memory: $(needs zenflow)MiB"
    zf-bench compare --gpu bench job.yaml | jq -e '.modes | .optimizer.fits and .zenflow.fits
        and (.none | .fits == false and .step_seconds == null
            and (.reason | contains("device memory is short")))'
    zf-bench compare --gpu bench job.yaml --table | grep '^none .*does not fit'
    card 'memory: 1GiB'
    refused 3 "does not fit bench" zf-bench compare --gpu bench job.yaml
}

@test "a rehearsal of which this host can hold no mode is refused, with the layers that it can" {
    card 'memory: 1000GiB'
    echo 'model: {family: llama, layers: 1000, hidden: 1024, heads: 8, ffn: 49152, vocab: 256}' >deep.yaml
    refused 3 "with --layers" zf-bench compare --gpu bench deep.yaml --set seq_len=16 --set micro_batch=1
    zf-bench compare --gpu bench job.yaml --layers 1 >one.json
    zf-bench compare --gpu bench job.yaml |
        jq -e --slurpfile one one.json '.layers == 2 and $one[0].layers == 1
            and .modes.optimizer.link_bytes > 1.5 * $one[0].modes.optimizer.link_bytes'
}

@test "what else the job offloads is rehearsed too" {
    link_bytes() {
        zf-bench compare --gpu 4090 job.yaml --set nvme_path=drive --set "offload=[zenflow$1]" \
            --set optimizer_state=fp32 | jq -c '[.modes[].link_bytes]'
    }
    plain=$(link_bytes '')
    [[ $(link_bytes ,nvme) == "$plain" && -d drive && -z $(ls -A drive) ]]
    jq -ne "[$(link_bytes ,activations), $plain] | transpose | map(.[0] > .[1]) == [true, true, true]"
    jq -ne "[$(link_bytes ,parameters), $plain] | transpose | map(.[0] > .[1]) == [false, true, true]"
}

@test "a card without bf16 rehearses in fp16, unless the job insists" {
    zf-bench compare --gpu t4 job.yaml 2>notes | jq -e '.precision == "fp16"'
    grep -q "Tesla T4 has no bf16, so these figures are for fp16" notes
    refused 3 "has no bf16" zf-bench compare --gpu t4 job.yaml --set precision=bf16
}

@test "steps that overflow fp16 are waited out, and a classifier is timed too" {
    echo '"fp16": {"enabled": true, "initial_scale_power": 24, "hysteresis": 1}' >ds.json
    zf-bench compare --config ds.json --steps 1 --set task=classify job.yaml |
        jq -e 'all(.modes[]; .fits)'
    echo '"fp16": {"enabled": true, "loss_scale": 1e12}' >ds.json
    refused 1 "lower fp16.loss_scale" zf-bench compare --config ds.json job.yaml --set seq_len=2
}

@test "compare refuses what it cannot time" {
    refused 2 "name a job file or a model" zf-bench compare
    refused 2 "--gpu:" zf-bench compare --gpu 9999 job.yaml
    refused 2 "give one of them" zf-bench compare --gpu 4090 --device cpu job.yaml
    refused 2 "has only 2" zf-bench compare --layers 3 job.yaml
    refused 2 "is not supported" zf-bench compare --set engine=pytorch job.yaml
    refused 2 "a comparison times one" zf-bench compare --set gpus=2 job.yaml
}
