/* How fast a GPU runs a job's kernels: what the step-time model and a modelled device share. */
#ifndef ZF_MACHINE_KERNEL_RATES_H
#define ZF_MACHINE_KERNEL_RATES_H

typedef struct {
    double product_flops_per_second, attention_flops_per_second;
    double memory_bytes_per_second;
    double start_seconds; /* what any kernel takes besides */
} zf_kernel_rates;

#endif
