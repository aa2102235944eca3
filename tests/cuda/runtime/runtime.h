/* What the files of the runtime's stand-in share. */
#ifndef ZF_TESTS_CUDA_RUNTIME_H
#define ZF_TESTS_CUDA_RUNTIME_H

#include "../standin.h"

enum { WARP = 32, MOST_THREADS = 1024, MOST_SHARED_BYTES = 227 << 10 };

typedef struct {
    const char *name;
    int64_t *value; /* NULL for a bare word */
} standin_setting;

/* Reads "name=number,..." from the environment. The table ends with a NULL name. */
void standin_read_settings(const char *variable, const standin_setting *settings);

/* A point in a stream. It lasts until the program ends. */
typedef struct standin_mark {
    cudaStream_t stream;
    bool reached;
    double seconds; /* when, had each stream started its work as early as it could */
    struct standin_mark *older;
} standin_mark;

standin_mark *standin_place_mark(cudaStream_t stream);
void standin_wait_for_mark(cudaStream_t stream, const standin_mark *mark);

/* Runs the least work that reaches the mark. */
void standin_reach(const standin_mark *mark);

/* Whether a kernel, GEMM, copy or collective is still to run on any stream. */
bool standin_work_is_pending(void);

/* Runs body(arguments) for each thread of the block at blockIdx. */
void standin_run_block(void (*body)(const void *), const void *arguments);

/* The thread that runs, as numbered in its block. */
unsigned standin_thread(void);

/* A number for the time from one barrier of a block to the next. No two times share one. */
uint64_t standin_interval(void);

/* Waits for the whole warp, and then calls work(what each lane brought), once. */
void standin_together(void (*work)(void *const lanes[WARP]), void *own);

void standin_require_ampere(const char *instruction);

/* A block's dynamic shared memory. */
void standin_open_shared(size_t bytes);
void standin_close_shared(void);
void standin_read_shared(unsigned thread, uint32_t address, unsigned bytes, void *to);
void standin_count_bank_conflicts(const uint32_t addresses[WARP], unsigned bytes);

/* Counting a launch. Blocks that stand for others are each a `sample` of their own, from 0 to 254,
 * and `scale` is how many each stands for. */
void standin_count_block(unsigned sample);
void standin_touch(const void *start, bool is_written);
void standin_count_flops(int flops);
void standin_count_launch(double scale);

/* The allocation of device memory that holds an address, if one does. */
bool standin_find_on_card(uintptr_t address, uintptr_t *start, size_t *bytes);

#endif
