#!/usr/bin/env bats
# zf-bench's measurements of a GPU: on the stand-ins for CUDA and NVML, and on a made-up bus.
# shellcheck disable=SC2030,SC2031,SC2154 # each test exports its own; `run` sets output and stderr

load helpers
load cuda

QUICK=(--time 0 --size 128KiB)

setup() {
    enter_scratch
    unset CUDA_VISIBLE_DEVICES
    LD_LIBRARY_PATH=$(cd "$ROOT" && realpath "${ZF_BUILD:-build}/nvml")
    export LD_LIBRARY_PATH ZF_STANDIN_MACHINE=pageable=1 HWLOC_FSROOT=$PWD/root
    export HWLOC_XMLFILE=$BATS_TEST_DIRNAME/../nvml/two-nodes.xml HWLOC_COMPONENTS=xml
    export HWLOC_THISSYSTEM=1
}

# sysfs ADDRESS GT/S LANES [MOST_GT/S MOST_LANES]
sysfs() {
    local folder=root/sys/bus/pci/devices/0000:$1
    mkdir -p "$folder"
    echo "$2 GT/s PCIe" >"$folder/current_link_speed" && echo "$3" >"$folder/current_link_width"
    echo "${4:-$2} GT/s PCIe" >"$folder/max_link_speed" && echo "${5:-$3}" >"$folder/max_link_width"
}

link_warnings() {
    zf-bench link "${QUICK[@]}" >link.json
    jq -r '.warnings[] | select(contains("NUMA") | not)' link.json
}

@test "a card's link is read under load, when it is no longer lowered" {
    [[ -z $(NVML_GPUS=A100,40960,0,8.0,4,16 link_warnings) ]]
    jq -e '.gpu == "Stand-in GPU" and (.pcie | .address == "0000:e0:00.0"
            and all(.link, .slot, .card; . == {generation: 4, lanes: 16}))
        and (.copies | map(select(.status == "ok").condition) | unique == ["busy_host", "pageable", "pinned"])
        ' link.json
}

@test "a riser and an old slot are told apart" {
    [[ $(NVML_GPUS=A100,40960,0,8.0,4,16,riser link_warnings) == \
        *"can do PCIe 4.0 x16, but runs at PCIe 4.0 x4 under load"* ]]
    [[ $(NVML_GPUS=A100,40960,0,8.0,3,16,old-slot link_warnings) == \
        *"can do PCIe 4.0 x16, but its slot only PCIe 3.0 x16"* ]]
}

@test "without the driver's word, sysfs tells of a narrow slot, and of a slow bridge further up" {
    [[ -z $(link_warnings) ]]
    jq -e '.pcie.link == {generation: null, lanes: null}' link.json
    sysfs e0:00.0 32.0 8 32.0 16 && sysfs df:00.0 32.0 8
    [[ $(link_warnings) == *"can do PCIe 5.0 x16, but its slot only PCIe 5.0 x8"* ]]
    sysfs e0:00.0 32.0 16 && sysfs df:00.0 32.0 16 && sysfs de:00.0 8.0 4 && sysfs dd:01.0 Unknown 255
    [[ $(link_warnings) == *"a bridge (0000:de:00.0) that has PCIe 3.0 x4"* ]]
}

@test "a card on a node that has none of the process's cores gets a warning" {
    zf-bench link "${QUICK[@]}" --table >table
    grep -F "At 0000:e0:00.0 on NUMA node 63" table
    grep -F "warning: the card is on NUMA node 63, which is remote" table
}

@test "wrong bytes fail their row and the command, and the other rows are still given" {
    ZF_STANDIN_MACHINE=pageable=1,garble=65536 run -1 --separate-stderr zf-bench link "${QUICK[@]}"
    [[ $stderr == *"an upload of 64.0 KiB arrived with wrong bytes"* ]]
    jq -e '.copies[:3] | map(.status) == ["ok", "failed", "ok"] and .[1].upload_bytes_per_second == null' \
        <<<"$output"
    ZF_STANDIN_MACHINE=garble=4096 run -1 zf-bench device "${QUICK[@]}" --width 32 --table
    [[ $output == *"FAILED: the forward product has wrong numbers"* ]]
}

@test "memory that cannot be pinned and a card without bf16 are no failures" {
    [[ $(ZF_STANDIN_MACHINE=pinnable=0 link_warnings) == *"cannot be pinned"* ]]
    jq -e '.link_bytes_per_second > 0
        and (.copies | map(select(.condition == "pinned").status) == ["not_available"])' link.json
    ZF_STANDIN_MACHINE=capability=75 zf-bench device "${QUICK[@]}" --width 16 |
        jq -e '.products | map(select(.status != "ok")) == [{precision: "bf16",
            status: "not_available", reason: "the card has no bf16"}]'
}

@test "a card that faults fails the measurement, in the card's own words" {
    ZF_STANDIN_MACHINE=fault=3 run -1 --separate-stderr zf-bench device "${QUICK[@]}" --width 16
    [[ $stderr == *"the Stand-in GPU failed"* ]]
}

@test "machine measures every GPU, and keeps one that it cannot use" {
    export NVML_GPUS='NVIDIA L4,23034,0,8.9,4,16,riser'
    zf-bench machine "${QUICK[@]}" --width 16 >machine.json
    jq -e '(.devices | length == 1) and (.devices[0] | .name == "NVIDIA L4" and .compute_capability == 8.9
            and .memory_bytes == 23034 * 1048576 and .measured.link.device == "cuda"
            and .gemm_flops_per_second == .measured.device.products[3].flops_per_second)
        and any(.warnings[]; startswith("NVIDIA L4: the link is degraded"))' machine.json
    NVML_GPUS+=$'\nNVIDIA A10,23028,0,8.6,4,16'
    ZF_STANDIN_MACHINE=pageable=1,full=2 zf-bench machine "${QUICK[@]}" --width 16 >machine.json
    jq -e '(.devices | map([.name, .measured != null]) == [["NVIDIA L4", true], ["NVIDIA A10", false]])
        and any(.warnings[]; test("^NVIDIA A10: not measured: .* has no free memory"))' machine.json
}

@test "a card that cannot be used is not left for the CPU, whichever library shows it" {
    local measurement
    for measurement in link device kernels machine; do
        NVML_GPUS='NVIDIA L4,23034,0,8.9,4,16' ZF_STANDIN_MACHINE=driver=0 \
            refused 2 "no NVIDIA driver is installed; or use --device cpu" zf-bench $measurement
    done
    ZF_STANDIN_MACHINE=memory=0 refused 3 "no free memory; or use --device cpu" zf-bench link
    for measurement in machine collectives; do
        NVML_GPUS='' refused 2 "lists no GPU; or use --device cpu" zf-bench $measurement
    done
    ZF_STANDIN_MACHINE=cards=0 zf-bench link "${QUICK[@]}" | jq -e '.device == "cpu"'
}

@test "collectives need two GPUs, and wrong numbers on any rank fail their row" {
    export NVML_GPUS='L4,23034,0,8.9,4,16'
    zf-bench collectives "${QUICK[@]}" |
        jq -e '.exchanges == [{status: "not_available", reason: "there is only one GPU"}]'
    refused 2 "each rank needs a GPU" zf-bench collectives --gpus 2
    unset HWLOC_{FSROOT,XMLFILE,COMPONENTS,THISSYSTEM}
    NVML_GPUS+=$'\n'$NVML_GPUS
    export CUDA_VISIBLE_DEVICES=0,1
    NCCL_DEBUG=VERSION zf-bench machine "${QUICK[@]}" --width 16 >machine.json
    reason=$(jq -r '.host.measured.collectives.exchanges[0].reason' machine.json)
    [[ $reason != *"without NCCL"* ]] || skip "$reason"
    jq -e '.host.measured.collectives.library == "NCCL"
        and (.devices | length == 2 and all(.peer_bytes_per_second > 0))' machine.json
    ZF_STANDIN_MACHINE=garble=65536 run -1 --separate-stderr zf-bench collectives "${QUICK[@]}"
    [[ $stderr == *"all_reduce of 64.0 KiB gave rank 0 wrong numbers"* ]]
    jq -e '.exchanges[:3] | map(.status) == ["ok", "failed", "ok"]' <<<"$output"
}
