#include "dist/ranks.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"
#include "dist/spawn.h"
#include "dist/state.h"

enum { BOX_BYTES = 1 << 20, LEAST_PIECE_BYTES = 4096, PATIENCE_SECONDS = 10 };

static bool ignores_launcher; /* a forked rank does, whose environment is that of a launched one */

void zf_ignore_launcher(void) {
    ignores_launcher = true;
}

/* srun sets its count for any program, so it counts only beside a way for MPI to use it. */
int zf_launched_ranks(void) {
    if (ignores_launcher)
        return 0;
    const char *count = zf_getenv("OMPI_COMM_WORLD_SIZE", zf_getenv("PMI_SIZE", NULL));
    if (!count && getenv("PMIX_RANK"))
        count = zf_getenv("SLURM_STEP_NUM_TASKS", NULL);
    return count ? (int)strtol(count, NULL, 10) : 0;
}

/* A parent sees its children die, so they need no pulse. */
static bool choose_timeout(zf_group *group, zf_error *error) {
    const char *text = zf_getenv("ZF_RANK_TIMEOUT", group->told ? NULL : "20s");
    return !text || zf_parse_seconds(text, &group->timeout_seconds, error) ||
           zf_fail_in(error, "ZF_RANK_TIMEOUT");
}

static void make_boxes(zf_group *group) {
    group->piece_bytes =
        zf_max(BOX_BYTES / LEAST_PIECE_BYTES / group->ranks, 1) * LEAST_PIECE_BYTES;
    int64_t bytes = group->piece_bytes * group->ranks;
    for (zf_channel channel = 0; channel < ZF_CHANNEL_COUNT; channel++)
        group->boxes[channel] = (zf_boxes){ZF_NEW(char, bytes), ZF_NEW(char, bytes)};
}

static bool join(zf_group *group, int ranks, zf_error *error) {
    if (!zf_wire_open(&group->rank, &group->ranks, &group->nodes, error))
        return false;
    if (group->ranks != ranks)
        return zf_fail(error, ZF_BAD_INPUT,
                       "%d ranks were started, but Open MPI finds %d; start them with its own "
                       "mpirun, or with srun --mpi=pmix",
                       ranks, group->ranks);
    make_boxes(group);
    group->progress = ZF_NEW(int64_t, group->ranks);
    return true;
}

/* After a failure, trades may be under way that no rank will finish, and MPI is left as it is. */
static void leave(zf_group *group, zf_status verdict) {
    if (verdict == ZF_OK || verdict == ZF_STOPPED)
        zf_wire_close();
    for (zf_channel channel = 0; channel < ZF_CHANNEL_COUNT; channel++) {
        free(group->boxes[channel].outbox);
        free(group->boxes[channel].inbox);
    }
    free(group->nodes);
    free(group->progress);
}

/* Most faults are every rank's. Then the first tells, and the rest are killed as they wait. */
static bool fail_to_join(zf_group *group, zf_error *error) {
    if (strtol(zf_getenv("PMIX_RANK", zf_getenv("PMI_RANK", "0")), NULL, 10) > 0)
        sleep(PATIENCE_SECONDS);
    zf_console_note(group->console, "%s", error->message);
    if (group->told)
        *group->told = (int)error->status;
    *error = (zf_error){.status = error->status};
    return false;
}

bool zf_run_ranks(int ranks, zf_rank_task *task, void *context, zf_console *console,
                  zf_error *error) {
    ZF_REQUIRE(ranks > 0);
    int launched = zf_launched_ranks();
    if (ranks == 1 && launched <= 1)
        return task(NULL, context, console, error);
    zf_console for_the_verdict = console ? *console : (zf_console){0};
    for_the_verdict.showing_progress = for_the_verdict.is_terminal;
    zf_group group = {.console = console ? &for_the_verdict : NULL};
    if (launched <= 1) {
        bool is_well = zf_spawn_ranks(ranks, &group.told, error);
        if (!group.told)
            return is_well;
        zf_ignore_launcher();
    } else if (getenv("SLURM_PTY_PORT") && isatty(STDIN_FILENO)) {
        zf_console_note(console, "waiting for the other tasks of srun --pty; if they will not "
                                 "come, give --gpus 1, or start all with srun");
    }
    if (!choose_timeout(&group, error) || !join(&group, launched > 1 ? launched : ranks, error) ||
        !zf_group_watch(&group, error))
        return fail_to_join(&group, error);
    zf_error own;
    if (task(&group, context, group.rank == 0 ? console : NULL, &own))
        own = (zf_error){0};
    zf_console_clear(console);
    fflush(NULL);
    *error = (zf_error){.status = zf_group_finish(&group, &own)};
    leave(&group, error->status);
    return error->status == ZF_OK;
}
