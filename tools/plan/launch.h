/* What `run` and `submit` share: the job, its offers, and how a plan reaches its command. */
#ifndef ZF_TOOLS_PLAN_LAUNCH_H
#define ZF_TOOLS_PLAN_LAUNCH_H

#include "base/options.h"
#include "plan/cluster_plans.h"

// clang-format off
#define ZF_LAUNCH_OPTIONS                                                                       \
    {"config", ZF_OPTION_TEXT, "FILE", "a ds.json, in place of the job's own", 0, 0},           \
    {"write-config", ZF_OPTION_TEXT, "FILE", "write the plan's ds.json to a new file", 0, 0},   \
    {"resume", ZF_OPTION_FLAG, NULL, "go on with the run in the job's output folder", 0, 0},    \
    {"keep-checkpoints", ZF_OPTION_INTEGER, "N", "for zf-train (default 3)", 0, 1e15},          \
    {"gpu", ZF_OPTION_TEXTS, "NAME", "take only this card; may be repeated", 0, 0},             \
    {"max-gpus", ZF_OPTION_INTEGER, "N", "take at most N GPUs", 1, 1e9},                        \
    {"catalog", ZF_OPTION_TEXT, "FILE", "cards to add or correct (default $ZF_CATALOG)", 0, 0}
// clang-format on

/* Starts as {arguments, console}, and is to be closed however far it got. */
typedef struct {
    const zf_arguments *arguments;
    zf_console *console;
    zf_catalog catalog;
    zf_job job;
    zf_planner planner;
    zf_cluster_plans fitting;
} zf_launcher;

bool zf_launcher_open_catalog(zf_launcher *self, zf_error *error);

/* Reads the prediction. Without a command, the job must be one for zf-train. */
bool zf_launcher_read_job(zf_launcher *self, zf_error *error);

/* The types of a cluster that --gpu allows. */
bool zf_launcher_types(const zf_launcher *self, const zf_cluster *cluster, zf_set *types,
                       zf_error *error);

/* Lists `fitting` afresh, of which at least one is for one of `types`. */
bool zf_launcher_find_plans(zf_launcher *self, const zf_cluster *cluster, zf_set types,
                            zf_error *error);

/* Makes zf-train's own checks, and tells the planner how long the run is. */
bool zf_launcher_preflight(zf_launcher *self, bool with_weights, zf_error *error);

/* Notes what a plan asks of the user's command, and any change of precision. */
void zf_launcher_announce(const zf_launcher *self, const zf_plan *plan);

/* Writes the ds.json of a plan, if --write-config asks for it. */
bool zf_launcher_write_config(const zf_launcher *self, const zf_plan *plan, zf_error *error);

/* Finds out whether that would work, and leaves no file. */
bool zf_launcher_try_config(const zf_launcher *self, const zf_plan *plan, zf_error *error);

/* The user's command, or else zf-train on a plan from standard input: an array of strings. */
json_t *zf_launcher_words(const zf_launcher *self);

/* Whether that is zf-train, and takes checkpoints. */
bool zf_launcher_saves(const zf_launcher *self);

/* The variables that tell a command its plan: an object of strings. */
json_t *zf_plan_variables(const json_t *document, int64_t gpus_a_node, int64_t nodes);

void zf_launcher_close(zf_launcher *self);

#endif
