#include "predict/engines/timeline.h"

#include <math.h>

#include "predict/engines/activations.h"
#include "predict/engines/allocator.h"
#include "predict/engines/logits.h"

/* One for the thread that runs forward and one for autograd's, at their size on Hopper. */
static const double cublas_workspace_bytes = 2 * 32 * ZF_MIB;

typedef struct {
    const zf_run *run;
    const zf_stage *stage;
    const zf_holdings *holdings;
    zf_uses live; /* what lasts from one moment to the next, `resident` apart */
    zf_allocator allocator;
    zf_memory_timeline timeline;
} walk;

double zf_uses_total(const zf_uses *uses) {
    double total = 0;
    for (int use = 0; use < ZF_USE_COUNT; use++)
        total += uses->bytes[use];
    return total;
}

static zf_uses sum_of(zf_uses a, const zf_uses *b) {
    for (int use = 0; use < ZF_USE_COUNT; use++)
        a.bytes[use] += b->bytes[use];
    return a;
}

static zf_uses resident_of(const walk *w) {
    zf_uses resident = w->holdings->resident;
    resident.bytes[ZF_USE_WORKSPACES] += cublas_workspace_bytes;
    return resident;
}

/* A moment at which the engine holds `held`, and `passing` exists briefly. */
static void mark(walk *w, zf_phase phase, const zf_uses *held, zf_uses passing) {
    zf_uses transient = sum_of(sum_of(passing, held), &w->live);
    zf_uses all = sum_of(resident_of(w), &transient);
    zf_allocator_observe(&w->allocator, &transient);
    if (zf_uses_total(&all) > zf_uses_total(&w->timeline.peaks[phase]))
        w->timeline.peaks[phase] = all;
}

/* Autocast's narrow copies of the weights. It caches those of trained ones, so that recomputation
 * does not free them. */
static double cast_bytes(const zf_run *run, double weights) {
    bool is_held = !run->frozen || run->strategy->recompute == ZF_RECOMPUTE_NONE;
    return run->stream_bytes != run->value_bytes && is_held ? weights * run->value_bytes : 0;
}

static double on_device(const zf_run *run, double kept) {
    return run->strategy->offload_activations ? 0 : kept;
}

static double new_gradient_bytes(const zf_run *run, double weights) {
    return run->frozen ? 0 : weights * run->stream_bytes;
}

static bool accumulates(const zf_run *run) {
    return run->strategy->grad_accum > 1;
}

static void gain_gradients(walk *w, const zf_census *census) {
    if (!accumulates(w->run) && w->stage->all.trained > 0)
        w->live.bytes[ZF_USE_GRADIENTS] +=
            w->holdings->gradient_bytes * census->trained / w->stage->all.trained;
}

static void walk_forward(walk *w) {
    const zf_run *run = w->run;
    double kept = w->stage->is_first ? zf_entry_activation_bytes(run) : 0, running = 0;
    for (int64_t layer = 0; layer < run->shape->layers; layer++) {
        if (!zf_stage_has_layer(run, w->stage->index, layer))
            continue;
        zf_layer_activations activations = zf_layer_activations_of(run, layer);
        kept += activations.kept;

        /* What a layer does not keep is freed operator by operator, as its backward's scratch is.
         */
        double unkept = activations.saved - on_device(run, activations.kept);
        running = fmin(unkept, activations.scratch) + zf_stream_bytes(run);
    }
    kept *= w->stage->in_flight;
    w->timeline.offloaded_bytes = kept - on_device(run, kept);
    w->live.bytes[ZF_USE_ACTIVATIONS] = on_device(run, kept);
    w->live.bytes[ZF_USE_TEMPORARIES] = cast_bytes(run, w->stage->all.matrices);
    w->live.bytes[ZF_USE_GRADIENTS] = accumulates(run) ? w->holdings->gradient_bytes : 0;
    mark(w, ZF_PHASE_FORWARD, &w->holdings->forward, (zf_uses){{[ZF_USE_ACTIVATIONS] = running}});
}

/* Gives the bytes of the head's gradient that wait for the embeddings'. */
static double walk_head(walk *w) {
    const zf_run *run = w->run;
    zf_logits logits = zf_logits_of(run);
    double gradient = new_gradient_bytes(run, zf_head_weights(run));
    zf_uses passing = {{[ZF_USE_ACTIVATIONS] = zf_exit_activation_bytes(run),
                        [ZF_USE_LOGITS] = logits.peak,
                        [ZF_USE_TEMPORARIES] = cast_bytes(run, zf_head_weights(run))}};
    mark(w, ZF_PHASE_LOSS, &w->holdings->loss, passing);

    /* What decides whether a job fits must hold for every version of the stack. */
    passing.bytes[ZF_USE_LOGITS] += logits.doubt;
    zf_uses at_most = sum_of(passing, &w->live);
    zf_allocator_observe(&w->allocator, &at_most);

    passing.bytes[ZF_USE_LOGITS] = logits.gradient;
    passing.bytes[ZF_USE_TEMPORARIES] += gradient + zf_stream_bytes(run);
    mark(w, ZF_PHASE_BACKWARD, &w->holdings->loss, passing);

    if (w->holdings->head_gradient_waits || (run->shape->tied && w->stage->is_first))
        return gradient;
    zf_census census = zf_census_of(run, run->shape->layers);
    gain_gradients(w, &census);
    return 0;
}

static void walk_layer_backward(walk *w, int64_t layer) {
    const zf_run *run = w->run;
    zf_layer_activations activations = zf_layer_activations_of(run, layer);
    zf_census census = zf_census_of(run, layer);
    double kept = on_device(run, activations.kept), scratch = activations.scratch;
    if (!w->holdings->accumulates_in_products)
        scratch += new_gradient_bytes(run, census.largest);
    if (zf_storage_bytes(run->stack->recipe.weights) < 2)
        scratch += census.largest * run->value_bytes; /* the matrix in use, unpacked */

    /* What was offloaded comes back a layer ahead of its use. */
    double ahead = activations.kept - kept;
    mark(w, ZF_PHASE_BACKWARD, &w->holdings->backward,
         (zf_uses){{[ZF_USE_ACTIVATIONS] = activations.saved - kept + ahead,
                    [ZF_USE_TEMPORARIES] = scratch}});

    double *live = w->live.bytes;
    live[ZF_USE_ACTIVATIONS] = fmax(0, live[ZF_USE_ACTIVATIONS] - kept);
    live[ZF_USE_TEMPORARIES] -= cast_bytes(run, census.matrices);
    if (w->holdings->keeps_layer_inputs)
        live[ZF_USE_ACTIVATIONS] += 2 * zf_stream_bytes(run);
    gain_gradients(w, &census);
}

static void walk_backward(walk *w) {
    const zf_run *run = w->run;
    w->live.bytes[ZF_USE_TEMPORARIES] += w->stage->is_last ? walk_head(w) : 0;
    for (int64_t layer = run->shape->layers - 1; layer >= 0; layer--)
        if (zf_stage_has_layer(run, w->stage->index, layer))
            walk_layer_backward(w, layer);

    /* A table's gradient is dense, however few of its rows were used. Autograd adds a tied
     * head's to it in a third tensor. */
    double table = w->stage->is_first ? zf_census_of(run, -1).largest : 0;
    if (run->shape->tied && run->strategy->pp == 1 && !w->holdings->accumulates_in_products)
        table += zf_head_weights(run);
    mark(w, ZF_PHASE_BACKWARD, &w->holdings->finish,
         (zf_uses){{[ZF_USE_TEMPORARIES] = new_gradient_bytes(run, table) + zf_stream_bytes(run)}});
}

zf_memory_timeline zf_timeline_of(const zf_run *run, const zf_stage *stage,
                                  const zf_holdings *holdings) {
    walk w = {.run = run,
              .stage = stage,
              .holdings = holdings,
              .allocator = {.gradients_have_own_stream = holdings->gradients_have_own_stream,
                            .odd_block_bytes = new_gradient_bytes(run, stage->all.largest)}};
    w.timeline.peaks[ZF_PHASE_LOAD] = holdings->loading;
    walk_forward(&w);
    walk_backward(&w);
    w.live = (zf_uses){{[ZF_USE_GRADIENTS] = holdings->gradient_bytes}};
    mark(&w, ZF_PHASE_STEP, &holdings->step, (zf_uses){0});

    zf_uses resident = resident_of(&w);
    double training = zf_uses_total(&resident) + zf_allocator_reserved_bytes(&w.allocator);
    w.timeline.reserved_bytes = fmax(training, zf_uses_total(&holdings->loading));
    return w.timeline;
}
