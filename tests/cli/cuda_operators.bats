#!/usr/bin/env bats
# The stand-ins' own rules, and the CUDA device's operations on them.

load helpers
load cuda

@test "each rule of the stand-ins fires, and each wait that a header promises is made" {
    run -0 checks
}

@test "every operator case agrees with the CPU device" {
    ZF_STANDIN_REPORT=counts run -0 operators cuda
    jq -e '.kernels > 0 and .gemms > 0 and .bank_conflicts == 0 and .live == 0' counts
}
