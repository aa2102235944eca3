#include "train/scaler.h"

#include <math.h>

zf_scaler zf_scaler_start(const zf_job *job) {
    const zf_loss_scaling *rule = &job->loss_scaling;
    if (job->precision != ZF_FP16)
        return (zf_scaler){.scale = 1};
    if (rule->fixed > 0)
        return (zf_scaler){.scale = rule->fixed};
    return (zf_scaler){.scale = ldexp(1, (int)rule->initial_power),
                       .is_dynamic = true,
                       .patience = rule->hysteresis};
}

static void back_off(zf_scaler *scaler, const zf_loss_scaling *rule) {
    scaler->calm_steps = 0;
    if (scaler->patience > 1) {
        scaler->patience--;
        return;
    }
    scaler->is_exhausted = scaler->scale == rule->minimum;
    scaler->scale = fmax(scaler->scale / 2, rule->minimum);
}

/* DeepSpeed counts the calm steps before this one, so its first window is a step longer. */
static void advance(zf_scaler *scaler, const zf_loss_scaling *rule) {
    bool grows = scaler->calm_steps > 0 && scaler->calm_steps % rule->window == 0;
    scaler->calm_steps++;
    if (grows || rule->consecutive_hysteresis)
        scaler->patience = rule->hysteresis;
    if (grows)
        scaler->scale *= 2;
}

void zf_scaler_update(zf_scaler *scaler, const zf_loss_scaling *rule, bool overflowed) {
    if (scaler->is_dynamic)
        (overflowed ? back_off : advance)(scaler, rule);
}
