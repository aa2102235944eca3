/* Stand-ins for the CUDA runtime, cuBLAS and NCCL, against which cuda/ runs unchanged on the CPU.
 * They show indexing, barriers and stream order to be right, and say nothing about speed.
 *
 * A call that NVIDIA documents as failing returns that error. What a GPU would leave undefined, or
 * do slowly in silence, stops the program with STANDIN_STOPPED. Either way stderr says why.
 * They serve one card a process and one host thread, beside which others may watch events and NCCL.
 *
 * ZF_STANDIN_ORDER chooses when streams run, and seeds the order of blocks, warps and lanes:
 *     lazy        only when the host waits for them (the default)
 *     eager=N     the Nth stream created, from 0, at once; the others lazily
 *     random=N    in spurts, from the seed N
 *
 * ZF_STANDIN_MACHINE is a list such as "capability=75,memory=1000000" of standin_machine's fields.
 * ZF_STANDIN_REPORT names a file that gets standin_counts as JSON at exit. */
#ifndef ZF_TESTS_CUDA_STANDIN_H
#define ZF_TESTS_CUDA_STANDIN_H

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { STANDIN_STOPPED = 70, STANDIN_POISON = 0xff /* a NaN in every type, and an index of -1 */ };

typedef struct {
    int64_t driver;      /* its CUDA version, as 12040; 0 for no driver */
    int64_t cards;       /* how many; by default those of CUDA_VISIBLE_DEVICES, or one */
    int64_t capability;  /* as 80; bf16 needs that much */
    int64_t memory;      /* bytes on the card */
    int64_t pinnable;    /* bytes of host memory that can be pinned */
    int64_t fault;       /* this kernel, counting from 1, faults when it runs; 0 for none */
    int64_t pageable;    /* 1 allows pageable copies though pinning works */
    int64_t garble;      /* copies of exactly this many bytes get a wrong last byte; 0 for none */
    int64_t fault_code;  /* the error that it gives; an illegal address by default */
    int64_t slow;        /* this kernel takes STANDIN_SLOW_SECONDS */
    int64_t registrable; /* the most bytes that one cudaHostRegister takes */
    int64_t unified;     /* 1 if the card's memory is the host's, and file cache fills most of it */
    int64_t nccl_memory; /* bytes that NCCL takes of the card, some of them late */
    int64_t hang;  /* this collective, counting from 1, never ends; with -1, joining does not */
    int64_t spoil; /* 1 makes the tensor cores give wrong sums */
    int64_t full;  /* this one of NVML's cards, counting from 1, has no memory if named by UUID */
    int64_t no_epilogue; /* 1 makes cublasLt's heuristic find no kernel */
    int64_t dry;         /* N counts work without doing it: only N blocks of a kernel run */
} standin_machine;

enum { STANDIN_SLOW_SECONDS = 3 };

const standin_machine *standin_the_machine(void);

/* Says whether a copy is queued. The stand-in for NVML asks. */
bool standin_is_copying(void);

typedef struct {
    int64_t kernels, gemms, pageable_copies;
    int64_t fills, flops, bytes;   /* with kernels and GEMMs, all work on the card */
    int64_t gemm_bytes, epilogues; /* of those bytes; and of the GEMMs, those of cublasLt */
    int64_t bank_conflicts;
    int64_t gemms_without_workspace;
    int64_t interruptions; /* see standin_interrupt */
    int64_t live;          /* allocations, streams, events and handles not given back */
} standin_counts;

extern standin_counts standin_count;

/* Notes a call that allocates, frees, or waits for the whole device. It counts if it falls among
 * the steps: after the first GEMM, and before the last kernel. */
void standin_interrupt(void);
void standin_count_kernel(void);

/* What comes before the last workspace is lent to cuBLAS is start-up, so this forgets its counts.
 * The kernels are counted on, since `fault` goes by them. */
void standin_begin_steps(void);

/* Errors */

#define STANDIN_PRINTF(at) __attribute__((format(printf, at, (at) + 1)))

__attribute__((noreturn)) STANDIN_PRINTF(1) void standin_stop(const char *format, ...);
STANDIN_PRINTF(1) void standin_explain(const char *format, ...);

/* What every call returns while there is no usable card, or since a kernel faulted. */
cudaError_t standin_state(void);
void standin_fault(void);

/* Whether this is not the thread that first called CUDA. */
bool standin_is_second_thread(void);

/* Stops unless such a thread has chosen the process's card. */
void standin_require_own_card(void);

/* Keeps an error for cudaGetLastError, and returns it. */
cudaError_t standin_fail(cudaError_t error);

#define STANDIN_REFUSE(error, ...) (standin_explain(__VA_ARGS__), standin_fail(error))

#define STANDIN_ENTER()                                                                            \
    do {                                                                                           \
        if (standin_state() != cudaSuccess)                                                        \
            return standin_fail(standin_state());                                                  \
    } while (0)

/* Memory */

typedef enum { STANDIN_PAGEABLE, STANDIN_PINNED, STANDIN_DEVICE } standin_place;

/* Stops if the range starts in an allocation and runs past its end. */
standin_place standin_place_of(const void *start, size_t bytes, const char *what);
void standin_require_device(const void *start, size_t bytes, const char *what);
bool standin_pinning_has_failed(void);

/* Takes bytes of the card for a library's own use, or gives them back. False if it is full. */
bool standin_reserve(int64_t bytes);

/* Device memory can be touched only while it is open. */
void standin_open_memory(bool open);

static inline bool standin_overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

/* Streams */

/* Queues run(a copy of the arguments). After a fault nothing runs. */
void standin_enqueue(cudaStream_t stream, void (*run)(void *), const void *arguments, size_t bytes);

/* From 0 to `limit` - 1, as ZF_STANDIN_ORDER seeds it. */
unsigned standin_draw(unsigned limit);

/* Kernels */

void standin_sync_block(const char *file, int line);

/* Waits for the lanes of `mask`, and returns the value that lane `source` brought. */
uint64_t standin_exchange(unsigned mask, uint64_t value, unsigned source);

/* Waits likewise, and returns the lanes that voted yes. */
unsigned standin_vote(unsigned mask, bool yes);

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

#ifdef __cplusplus
}
#endif

#endif
