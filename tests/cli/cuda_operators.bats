#!/usr/bin/env bats
# The stand-ins' own rules, and the CUDA device's operations on them.

load helpers
load cuda

@test "each rule of the stand-ins fires, and each wait that a header promises is made" {
    run -0 checks
}

@test "every operator case agrees with the CPU device" {
    ZF_STANDIN_REPORT=counts run -0 operators cuda
    jq -e '.kernels > 0 and .gemms > .epilogues and .epilogues > 0
        and .bank_conflicts == 0 and .live == 0' counts
}

@test "where cublasLt has no kernel, one note says so and the GEMMs still agree" {
    ZF_STANDIN_MACHINE=no_epilogue=1 ZF_STANDIN_REPORT=counts run -0 operators cuda 'gemm 19'
    [[ $(grep -c 'cublasLt cannot add a bias or a residual' <<<"$output") == 1 ]]
    jq -e '.epilogues == 0 and .live == 0' counts
}
