#!/usr/bin/env bats
# The GPU kit's logic, on a kit that is packed from the stand-ins.
# shellcheck disable=SC2016,SC2154 # scripts are written here; `run` sets status, output and stderr

load helpers
load cuda

# The operator cases are slow and have tests of their own, so `operators` runs only a few here.
setup() {
    enter_scratch
    "$ROOT/tests/kit/pack" kit "$(type -P zf-train)" "$(type -P zf-predict)" \
        "$(type -P zf-bench)" "$(type -P collectives)" "$(type -P operators)"
    cp "$(dirname "$(type -P operators)")"/lib*.so.* kit/lib
    mkdir few && ln -s ../kit/launch few/operators
    replace operators "[ \$1 = list ] && echo rope zero || exec $PWD/few/operators \"\$@\""
    echo '{"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 2,
        "intermediate_size": 24, "vocab_size": 50, "max_position_embeddings": 16}' >tiny.json
    export CUDA_VISIBLE_DEVICES=0 PYTHON=false ZF_KIT_SHAPES=$PWD/tiny.json ZF_KIT_SEQ_LEN=4
}

# replace PROGRAM SCRIPT
replace() {
    rm "kit/bin/$1"
    printf '#!/bin/sh\n%s\n' "$2" >"kit/bin/$1" && chmod +x "kit/bin/$1"
}

statuses() {
    jq -r '.parts | map(.status) | join(", ")' zf-gpu-report.json
}

@test "the kit runs every part, and its report says that they ran on stand-ins" {
    cp "$(dirname "$(type -P operators)")"/../nvml/libnvidia-ml.so.1 kit/lib
    export NVML_GPUS=L4,23034,0,8.9,4,16 ZF_KIT_BENCH='--time 0 --size 64KiB --width 16'
    ZF_STANDIN_MACHINE=pageable=1 kit/run || { cat zf-gpu-report.json && false; }
    jq -e '.stand_ins and .passed and (.parts | INDEX(.name | split(" ") | del(.[1]) | join(" "))
        | .machine.gpu == "Stand-in GPU" and .operators.cases > 0
        and (.collectives | .cases == 12 or .status == "not available")
        and .rates.machine.devices[0].measured.link.pcie.link.lanes == 16
        and (.parity.runs | length == 13 and all(.agrees))
        and (.layer | .agrees and .repeats)
        and .residence.agrees
        and .["train zenflow,parameters,activations"].link_bytes > .["train zenflow"].link_bytes
        and .ranks.status == "not available" and .torch.status == "not available"
        and .["train none"].link_bytes < .["train zenflow"].link_bytes
        and .["train zenflow"].link_bytes < .["train optimizer"].link_bytes
        and (.["train zenflow"] | .step_seconds > 0 and (.memory | all(.measured > 0)
            and (.device_allocated_bytes | .predicted == .measured))))' zf-gpu-report.json
    refused 2 "overwrites nothing" kit/run
}

@test "with two cards, the collectives and training are tried on both" {
    [[ -z ${ZF_NO_MPI_BECAUSE:-} && ${ZF_HAVE_NCCL-yes} ]] || skip "no MPI, or no nccl.h"
    CUDA_VISIBLE_DEVICES=0,1 kit/run collectives ranks || { cat zf-gpu-report.json && false; }
    [[ $(statuses) == "passed, passed" ]]
    jq -e '.parts[1] | .ranks == 2 and (.runs | length == 3)' zf-gpu-report.json
}

@test "a part that fails or does not fit stops no other" {
    replace operators '[ "$1" = list ] && echo one || ! printf "ok 1 - this\nnot ok 2 - that\n"'
    ZF_STANDIN_MACHINE=memory=100000000 run -1 kit/run operators 'train*none' 'torch*'
    [[ $(statuses) == "failed, does not fit, not available" ]]
    jq -e '.passed == false and .parts[0].failures == ["that"]
        and any(.parts[1].log[]; contains("device memory is short"))' zf-gpu-report.json
}

@test "a GPU that faults fails parity and the timing" {
    ZF_STANDIN_MACHINE=fault=20 run -1 kit/run parity 'layer*' 'residence*' 'train*none'
    [[ $(statuses) == "failed, failed, failed, failed" ]]
    jq -e 'all(.parts[]; any(.log[]; contains("the Stand-in GPU failed")))' zf-gpu-report.json
}

@test "an operation that faults is told with the card's error, and the next is still tried" {
    ZF_STANDIN_MACHINE=fault=2 run -1 kit/run operators
    jq -e '.parts[0] | .cases == 7 and (.failures | length == 1
        and (.[0] | test("rope .* in fp32: the Stand-in GPU failed: cuda")))' zf-gpu-report.json
}

@test "on a card without bf16, the cases in it are skipped, and training is timed in fp16" {
    ZF_STANDIN_MACHINE=capability=75 kit/run operators 'train*zenflow'
    jq -e '.parts | (.[0] | .cases > 0 and .skipped * 3 == .cases) and .[1].job.precision == "fp16"' \
        zf-gpu-report.json
}

@test "a part that hangs is ended, and those for which no time is left are listed" {
    replace operators 'sleep 600'
    ZF_KIT_SECONDS=10 run -1 kit/run operators parity
    [[ $(statuses) == "timed out, out of time" ]]
}

@test "the kit finds cuBLAS among Python's packages, and runs on its own glibc" {
    mkdir -p site/nvidia/cublas/lib
    mv kit/lib/libcublas.so.* site/nvidia/cublas/lib
    printf '#!/bin/sh\necho %s\n' "$PWD/site" >python && chmod +x python
    PYTHON=$PWD/python ZF_KIT_GLIBC=kit LD_LIBRARY_PATH='' CUDA_HOME='' kit/run machine
    jq -e '.libraries.cublas | contains("/site/nvidia/cublas/lib/")' zf-gpu-report.json
}

@test "the kit's shapes are the built-in ones of their names" {
    for shape in kit/shapes/*.json; do
        [[ $(zf-predict "$shape" | jq .parameters) == \
            "$(zf-predict "$(basename "$shape" .json)" | jq -e .parameters)" ]]
    done
}
