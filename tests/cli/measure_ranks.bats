#!/usr/bin/env bats
# zf-bench collectives among ranks on the CPU.
# shellcheck disable=SC2154 # `run` sets status, output and stderr

load helpers
load ranks

@test "collectives are timed by size, with the bus rate that each asks for" {
    zf-bench collectives --time 0 --size 100000 --gpus 3 |
        jq -e '.schema == "zf.collectives/1" and .ranks == 3 and .library == "shared memory"
            and (.exchanges | length == 12 and all(.status == "ok") and .[2].size_bytes == 99996)
            and .peer_bytes_per_second == .exchanges[2].bus_bytes_per_second
            and (.exchanges | map({(.collective): (.bus_bytes_per_second * .seconds / .size_bytes * 3 | round)})
                | add == {all_reduce: 4, reduce_scatter: 2, all_gather: 2, broadcast: 3})'
}

@test "ranks that mpirun started print one document" {
    needs_mpi
    launch -n 2 zf-bench collectives --time 0 --size 32KiB --json |
        jq -se 'length == 1 and .[0].ranks == 2 and .[0].library == "MPI" and .[0].peer_bytes_per_second > 0'
}

@test "machine passes the all-reduce's rate on, and a size beyond the memory is refused" {
    zf-bench machine --time 0 --size 32KiB --width 16 --gpus 2 |
        jq -e '.devices[0].peer_bytes_per_second > 0'
    refused 3 "measure with a smaller size" zf-bench collectives --size 1000TiB
}
