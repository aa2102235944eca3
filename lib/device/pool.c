#include "device/pool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "base/clock.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/random.h"

/* Most gaps between jobs are shorter than a sleeping thread takes to wake. */
static const double spin_seconds = 100e-6;

typedef struct job {
    struct job *next;
    zf_work work;
    int64_t taken, finished; /* items */
    zf_ticket after;         /* it is not over before this is reached */
    double *stamp;           /* gets the time when it is over; or NULL */
    _Alignas(max_align_t) char arguments[ZF_MOST_ARGUMENT_BYTES];
} job;

typedef struct {
    job *first, *last;
    int64_t submitted, retired;
} lane_queue;

typedef struct {
    zf_pool *pool;
    int64_t index; /* among the busy threads; for a drive's thread, its lane */
    pthread_t thread;
    bool is_for_drive, is_running;
    void *allocation;
    float *scratch; /* [ZF_SCRATCH_FLOATS], within the allocation */
    zf_random jitter;
} worker;

enum { SHARED_LANES = ZF_READ_LANE, DRIVE_LANES = ZF_LANE_COUNT - SHARED_LANES };

struct zf_pool {
    const zf_host *host;
    worker *workers; /* [threads + DRIVE_LANES] */
    int64_t threads;
    uint64_t jitter_seed;

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t changed, reached, drive_has_work;
    atomic_uint change_count; /* also read without the lock, while spinning */
    lane_queue lanes[ZF_LANE_COUNT];
    job *spare_jobs;
    zf_ticket awaited;
    bool stopping;
};

static bool is_reached(const zf_pool *pool, zf_ticket ticket) {
    return pool->lanes[ticket.lane].retired >= ticket.jobs;
}

static void wake_workers(zf_pool *pool) {
    atomic_fetch_add_explicit(&pool->change_count, 1, memory_order_relaxed);
    pthread_cond_broadcast(&pool->changed);
}

static bool retire_first(zf_pool *pool, zf_lane lane) {
    lane_queue *queue = &pool->lanes[lane];
    job *first = queue->first;
    if (!first || first->finished < first->work.items || !is_reached(pool, first->after))
        return false;
    if (first->stamp)
        *first->stamp = zf_clock_seconds();
    queue->first = first->next;
    first->next = pool->spare_jobs;
    pool->spare_jobs = first;
    if (++queue->retired == pool->awaited.jobs && lane == pool->awaited.lane)
        pthread_cond_signal(&pool->reached);
    return true;
}

static job *untaken_job(const zf_pool *pool, zf_lane lane) {
    job *first = pool->lanes[lane].first;
    return first && first->taken < first->work.items ? first : NULL;
}

/* Retires every job that is over. One lane's progress may release another's hold. */
static void advance(zf_pool *pool) {
    for (bool moved = true; moved;) {
        moved = false;
        for (zf_lane lane = 0; lane < ZF_LANE_COUNT; lane++)
            moved |= retire_first(pool, lane);
    }
    wake_workers(pool);
    if (untaken_job(pool, ZF_READ_LANE) || untaken_job(pool, ZF_WRITE_LANE))
        pthread_cond_broadcast(&pool->drive_has_work);
}

/* Even threads prefer the compute lane and odd ones the others, so that work bound by arithmetic
 * runs beside work bound by memory. */
static job *find_job(const worker *self, zf_lane *lane) {
    for (int64_t i = 0; i < SHARED_LANES; i++) {
        *lane = (zf_lane)((self->index % 2 + i) % SHARED_LANES);
        job *first = untaken_job(self->pool, *lane);
        if (first)
            return first;
    }
    return NULL;
}

static void wait_for_change(zf_pool *pool) {
    unsigned seen = atomic_load_explicit(&pool->change_count, memory_order_relaxed);
    pthread_mutex_unlock(&pool->lock);
    double deadline = zf_clock_seconds() + spin_seconds;
    while (atomic_load_explicit(&pool->change_count, memory_order_relaxed) == seen &&
           zf_clock_seconds() < deadline)
        continue;
    pthread_mutex_lock(&pool->lock);
    while (atomic_load_explicit(&pool->change_count, memory_order_relaxed) == seen)
        pthread_cond_wait(&pool->changed, &pool->lock);
}

/* The compute lane has far more jobs than the others, so each of them is delayed less often. */
static void jitter(worker *self, zf_lane lane) {
    if (zf_random_below(&self->jitter, lane == ZF_COMPUTE_LANE ? 64 : 4) == 0)
        usleep((useconds_t)zf_random_below(&self->jitter, 3000));
}

/* The moments of rare tokens decay into subnormals, which many x86 cores compute slowly. */
static void flush_subnormals(void) {
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | 0x8040);
#endif
}

static void run_grain(worker *self, job *current, zf_lane lane) {
    zf_pool *pool = self->pool;
    int64_t begin = current->taken, end = zf_min(begin + current->work.grain, current->work.items);
    current->taken = end;
    pthread_mutex_unlock(&pool->lock);
    if (pool->jitter_seed != 0)
        jitter(self, lane);
    current->work.run(current->arguments, begin, end, self->scratch);
    pthread_mutex_lock(&pool->lock);
    current->finished += end - begin;
    if (current->finished == current->work.items)
        advance(pool);
}

static void *serve(void *argument) {
    worker *self = argument;
    zf_pool *pool = self->pool;
    if (!self->is_for_drive) {
        zf_host_place_thread(pool->host, self->index, pool->threads);
        flush_subnormals();
    }
    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        zf_lane lane = (zf_lane)self->index;
        job *current = self->is_for_drive ? untaken_job(pool, lane) : find_job(self, &lane);
        if (current)
            run_grain(self, current, lane);
        else if (self->is_for_drive)
            pthread_cond_wait(&pool->drive_has_work, &pool->lock);
        else
            wait_for_change(pool);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static void enqueue(zf_pool *pool, zf_lane lane, const job *wanted) {
    pthread_mutex_lock(&pool->lock);
    job *added = pool->spare_jobs ? pool->spare_jobs : ZF_NEW(job, 1);
    pool->spare_jobs = added->next;
    *added = *wanted;
    lane_queue *queue = &pool->lanes[lane];
    *(queue->first ? &queue->last->next : &queue->first) = added;
    queue->last = added;
    queue->submitted++;
    if (queue->first == added)
        advance(pool);
    pthread_mutex_unlock(&pool->lock);
}

void zf_pool_submit(zf_pool *pool, zf_lane lane, zf_work work, const void *arguments,
                    size_t bytes) {
    ZF_REQUIRE(bytes <= ZF_MOST_ARGUMENT_BYTES && work.grain > 0);
    job wanted = {.work = work};
    memcpy(wanted.arguments, arguments, bytes);
    enqueue(pool, lane, &wanted);
}

void zf_pool_hold(zf_pool *pool, zf_lane lane, zf_ticket ticket) {
    enqueue(pool, lane, &(job){.after = ticket});
}

void zf_pool_stamp(zf_pool *pool, zf_lane lane, double *seconds) {
    enqueue(pool, lane, &(job){.stamp = seconds});
}

zf_ticket zf_pool_ticket(const zf_pool *pool, zf_lane lane) {
    return (zf_ticket){lane, pool->lanes[lane].submitted};
}

bool zf_pool_has_reached(zf_pool *pool, zf_ticket ticket) {
    pthread_mutex_lock(&pool->lock);
    bool reached = is_reached(pool, ticket);
    pthread_mutex_unlock(&pool->lock);
    return reached;
}

void zf_pool_await(zf_pool *pool, zf_ticket ticket) {
    pthread_mutex_lock(&pool->lock);
    pool->awaited = ticket;
    while (!is_reached(pool, ticket))
        pthread_cond_wait(&pool->reached, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

int64_t zf_pool_threads(const zf_pool *pool) {
    return pool->threads;
}

/* In huge pages, a GEMM's packed panels spread evenly over the cache's sets. */
static void give_scratch(worker *to) {
    enum { HUGE_PAGE = 2 << 20, BYTES = ZF_SCRATCH_FLOATS * sizeof(float) };
    char *block = to->allocation = ZF_NEW(char, BYTES + HUGE_PAGE);
    to->scratch = (void *)(block + -(uintptr_t)block % HUGE_PAGE);
    madvise(to->scratch, BYTES, MADV_HUGEPAGE);
}

static bool start_worker(worker *self, uint64_t seed, zf_error *error) {
    self->jitter = zf_random_start(seed, (uint64_t)self->index);
    int cause = pthread_create(&self->thread, NULL, serve, self);
    self->is_running = cause == 0;
    return cause == 0 || zf_fail(error, ZF_FAILED, "cannot start a thread: %s", strerror(cause));
}

zf_pool *zf_pool_start(const zf_host *host, int64_t threads, uint64_t jitter_seed,
                       zf_error *error) {
    zf_pool *pool = ZF_NEW(zf_pool, 1);
    *pool = (zf_pool){.host = host,
                      .workers = ZF_NEW(worker, threads + DRIVE_LANES),
                      .threads = threads,
                      .jitter_seed = jitter_seed,
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .changed = PTHREAD_COND_INITIALIZER,
                      .reached = PTHREAD_COND_INITIALIZER,
                      .drive_has_work = PTHREAD_COND_INITIALIZER};
    for (int64_t i = 0; i < threads; i++) {
        pool->workers[i] = (worker){.pool = pool, .index = i};
        give_scratch(&pool->workers[i]);
        if (!start_worker(&pool->workers[i], jitter_seed, error)) {
            zf_pool_stop(pool);
            return NULL;
        }
    }
    return pool;
}

bool zf_pool_open_drive_lanes(zf_pool *pool, zf_error *error) {
    for (int64_t i = 0; i < DRIVE_LANES; i++) {
        worker *next = &pool->workers[pool->threads + i];
        if (next->is_running)
            continue;
        *next = (worker){.pool = pool, .index = SHARED_LANES + i, .is_for_drive = true};
        if (!start_worker(next, ~pool->jitter_seed, error))
            return false;
    }
    return true;
}

void zf_pool_stop(zf_pool *pool) {
    if (!pool)
        return;
    for (zf_lane lane = 0; lane < ZF_LANE_COUNT; lane++)
        zf_pool_await(pool, zf_pool_ticket(pool, lane));
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    wake_workers(pool);
    pthread_cond_broadcast(&pool->drive_has_work);
    pthread_mutex_unlock(&pool->lock);
    for (int64_t i = 0; i < pool->threads + DRIVE_LANES; i++) {
        if (pool->workers[i].is_running)
            pthread_join(pool->workers[i].thread, NULL);
        free(pool->workers[i].allocation);
    }
    for (job *spare = pool->spare_jobs, *next; spare; spare = next) {
        next = spare->next;
        free(spare);
    }
    pthread_mutex_destroy(&pool->lock);
    pthread_cond_destroy(&pool->changed);
    pthread_cond_destroy(&pool->reached);
    pthread_cond_destroy(&pool->drive_has_work);
    free(pool->workers);
    free(pool);
}
