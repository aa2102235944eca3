#include "train/checkpoint/counters.h"

#include <float.h>
#include <math.h>

#include "base/members.h"
#include "base/memory.h"

/* Beyond any run, and so far below INT64_MAX that counting can go on. */
#define MOST_COUNT 1e18

void zf_standing_add(zf_standing *standing, int64_t step, double loss) {
    if (isfinite(loss) && (!standing->has_best || loss < standing->best_loss))
        *standing = (zf_standing){true, step, loss, 0, standing->held_out};
    else
        standing->since_best++;
}

json_t *zf_standing_describe(const zf_standing *standing) {
    return json_pack("{s:I, s:f, s:I, s:s}", "step", (json_int_t)standing->best_step, "loss",
                     standing->best_loss, "evaluations_since", (json_int_t)standing->since_best,
                     "held_out_xxh128", standing->held_out.text);
}

bool zf_standing_read(const json_t *saved, zf_standing *standing, zf_error *error) {
    static const zf_member keys[] = {
        {"step", ZF_MEMBER_INTEGER, offsetof(zf_standing, best_step), 0, MOST_COUNT, true},
        {"loss", ZF_MEMBER_REAL, offsetof(zf_standing, best_loss), -DBL_MAX, DBL_MAX, true},
        {"evaluations_since", ZF_MEMBER_INTEGER, offsetof(zf_standing, since_best), 0, MOST_COUNT,
         true},
    };
    standing->has_best = true;
    snprintf(standing->held_out.text, sizeof standing->held_out.text, "%s",
             zf_text_at(saved, "held_out_xxh128"));
    return zf_members_read(saved, keys, ZF_COUNT(keys), standing, error);
}

json_t *zf_progress_describe(zf_progress progress) {
    zf_tally tally = progress.tally;
    json_t *best = progress.standing.has_best ? zf_standing_describe(&progress.standing) : NULL;
    return json_pack("{s:I, s:I, s:I, s:I, s:f, s:f, s:b, s:o*}", "dropped_steps",
                     (json_int_t)tally.dropped_steps, "last_applied_step",
                     (json_int_t)progress.last_applied_step, "records", (json_int_t)tally.records,
                     "tokens", (json_int_t)tally.tokens, "seconds", tally.seconds, "stall_seconds",
                     tally.stall_seconds, "owes_evaluation", progress.owes_evaluation, "best",
                     best);
}

json_t *zf_scaler_describe(const zf_scaler *scaler) {
    return json_pack("{s:f, s:I, s:I}", "scale", scaler->scale, "calm_steps",
                     (json_int_t)scaler->calm_steps, "patience", (json_int_t)scaler->patience);
}

bool zf_progress_read(const json_t *manifest, zf_progress *progress, zf_error *error) {
    const json_t *saved = json_object_get(manifest, "progress");
    *progress = (zf_progress){
        .tally.steps = zf_integer_at(manifest, "step"),
        .owes_evaluation = zf_flag_at(saved, "owes_evaluation"),
    };
    double steps = (double)progress->tally.steps;
    const zf_member keys[] = {
        {"dropped_steps", ZF_MEMBER_INTEGER, offsetof(zf_progress, tally.dropped_steps),
         .maximum = steps},
        {"last_applied_step", ZF_MEMBER_INTEGER, offsetof(zf_progress, last_applied_step),
         .maximum = steps},
        {"records", ZF_MEMBER_INTEGER, offsetof(zf_progress, tally.records), .maximum = MOST_COUNT},
        {"tokens", ZF_MEMBER_INTEGER, offsetof(zf_progress, tally.tokens), .maximum = MOST_COUNT},
        {"seconds", ZF_MEMBER_REAL, offsetof(zf_progress, tally.seconds), .maximum = MOST_COUNT},
        {"stall_seconds", ZF_MEMBER_REAL, offsetof(zf_progress, tally.stall_seconds), -MOST_COUNT,
         MOST_COUNT, false},
    };
    const json_t *best = json_object_get(saved, "best");
    if (best && !zf_standing_read(best, &progress->standing, error))
        return zf_fail_in(error, "progress.best");
    return zf_members_read(saved, keys, ZF_COUNT(keys), progress, error) ||
           zf_fail_in(error, "progress");
}

bool zf_scaler_read(const json_t *manifest, zf_scaler *scaler, zf_error *error) {
    static const zf_member keys[] = {
        {"scale", ZF_MEMBER_REAL, offsetof(zf_scaler, scale), 0, DBL_MAX, true},
        {"calm_steps", ZF_MEMBER_INTEGER, offsetof(zf_scaler, calm_steps), 0, MOST_COUNT, true},
        {"patience", ZF_MEMBER_INTEGER, offsetof(zf_scaler, patience), 0, MOST_COUNT, true},
    };
    return zf_members_read(json_object_get(manifest, "loss_scale"), keys, ZF_COUNT(keys), scaler,
                           error) ||
           zf_fail_in(error, "loss_scale");
}
