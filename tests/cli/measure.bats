#!/usr/bin/env bats
# zf-bench's measurements on the CPU. Nothing here depends on how fast they turn out.
# shellcheck disable=SC2154 # `run` sets status, output and stderr

load helpers

QUICK=(--time 0 --size 128KiB)

@test "without a GPU, link measures the CPU device and says so" {
    run -0 --separate-stderr zf-bench link "${QUICK[@]}"
    [[ $stderr == *"measuring the CPU device: "* ]]
    jq -e '.schema == "zf.link/1" and .device == "cpu" and .gpu == null and .pcie == null
        and (.copies | map(select(.condition == "pinned")) | map(.size_bytes) == [4096, 65536, 131072]
            and all(.[] | .upload_bytes_per_second, .download_bytes_per_second, .both_bytes_per_second; . > 0))
        and .link_bytes_per_second == (.copies[2] | [.upload_bytes_per_second, .download_bytes_per_second] | min)
        and (.copies[] | select(.condition == "busy_host") | .parameters_per_second > 0)
        and (.copies[] | select(.condition == "pageable") | .status == "not_available")
        and (.latency[0] | .upload_seconds > 0 and .download_seconds > 0)' <<<"$output"
}

@test "a NUMA node that takes no memory is not available, and is not passed off as measured" {
    HWLOC_XMLFILE=$ROOT/tests/nvml/two-nodes.xml HWLOC_THISSYSTEM=1 \
        zf-bench link "${QUICK[@]}" >link.json
    jq -e '.copies | map(select(.condition == "numa") | [.numa_node, .status, .upload_bytes_per_second])
        == [[62, "not_available", null], [63, "not_available", null]]' link.json
}

@test "host counts the bytes of each pass, and a window is the mean of its four" {
    zf-bench host "${QUICK[@]}" --threads 3 >bf16.json
    zf-bench host "${QUICK[@]}" --threads 1 --precision fp32 >fp32.json
    bytes='.passes | map({(.pass): .bytes_per_parameter}) | add'
    jq -e "$bytes == {exact: 28, open: 6, add: 10, close: 32, zenflow: 14.5,
        compact_exact: 11, compact_add: 3, compact_close: 12, compact_zenflow: 4.5}" bf16.json
    jq -e "$bytes == {exact: 32, open: 8, add: 12, close: 36, zenflow: 17}" fp32.json
    jq -e 'def near(x): . / x - 1 | fabs < 1e-9;
        all(.passes[]; .threads == 3 and (.bytes_per_second / .memory_bytes_per_second / .memory_fraction | near(1)))
        and (.passes | map(1 / .parameters_per_second) | (.[1] + 2 * .[2] + .[3]) / .[4] | near(4))' bf16.json
}

@test "host goes from one thread to all cores, and warns when the caches hold its state" {
    HWLOC_SYNTHETIC='l3:1(size=8MB) core:1 pu:1' zf-bench host "${QUICK[@]}" >host.json
    jq -e '(.passes | map(.threads) | unique == [1]) and (.warnings[0] | contains("too high"))' host.json
    cores=$(zf-bench machine "${QUICK[@]}" --width 16 | jq .host.cores)
    zf-bench host "${QUICK[@]}" | jq -e ".passes | map(.threads) | first == 1 and last == $cores"
}

@test "device times three products in each precision, whatever the width" {
    zf-bench device "${QUICK[@]}" --width 67 --device cpu | jq -e '
        (.products | map(.precision) | unique == ["bf16", "fp16", "fp32"])
        and (.products[:3] | map(.tokens) == [67, 16, 4])
        and all(.products[]; ([.forward_flops_per_second, .input_gradient_flops_per_second,
            .weight_gradient_flops_per_second] | 3 / (map(1 / .) | add)) / .flops_per_second - 1 | fabs < 1e-9)
        and .memory[0].bytes_per_second > 0'
}

@test "zf-plan takes its speed from what machine measured" {
    zf-bench machine "${QUICK[@]}" --width 32 >machine.json
    jq -e '.host.topology.numa_nodes[0].memory_bytes > 0 and .host.optimizer_bytes_per_second > 0
        and (.devices | length == 1) and (.devices[0] | .name == "cpu"
            and .fp32_gemm_flops_per_second == .measured.device.products[0].flops_per_second
            and .link_bytes_per_second == .measured.link.link_bytes_per_second)' machine.json
    # On a busy machine, such small work may seem slower than zf-plan believes of any device.
    jq '(.host, .devices[]) |= with_entries(if .key | endswith("_per_second") then .value += 1e6 else . end)' \
        machine.json >floored.json
    zf-predict zf-demo | zf-plan --local --machine floored.json | jq -e '.plan.tokens_per_second > 0'
}

@test "every table says what its columns mean" {
    for words in "link:upload: GB/s" "host:share: the first rate" "device --width 16:forward: GFLOP/s" \
        "machine --width 16:link: GB/s"; do
        # shellcheck disable=SC2086 # a subcommand and its options
        zf-bench ${words%%:*} "${QUICK[@]}" --table | grep -F "  ${words#*:}"
    done
}

@test "sizes that are too small or too large, and a GPU that is not there, are refused" {
    refused 2 "give it a unit" zf-bench link --size 64
    for subcommand in link host device machine; do
        refused 3 "measure with a smaller size" zf-bench $subcommand --size 1000TiB
    done
    refused 2 "zf-bench link: " zf-bench link --device cuda
    refused 2 "lists no GPU" zf-bench machine --device cuda
}
