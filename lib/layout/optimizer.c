/* The gradients, the optimizer's state, and the ways between its two sides and between ranks. */
#include "layout/needs.h"

int64_t zf_gradient_offset(const zf_layout *layout, const zf_unit *unit) {
    const zf_piece *first = &unit->pieces[0];
    zf_role role = first->tensor->role;
    if (role == ZF_HEAD || (role == ZF_TOKEN_EMBEDDING && layout->tied_parameters > 0))
        return first->first_column * first->length;
    return role == ZF_FINAL_NORM ? layout->head_parameters : layout->tied_parameters;
}

static void lay_out_state(zf_layout *layout, const zf_job *job, zf_offload_mode mode) {
    const zf_partition *partition = &layout->partition;
    zf_extent share = partition->share;
    int64_t number = zf_dtype_bytes(job->precision), gradient = 0;
    for (int64_t i = 0; i < partition->unit_count; i++) {
        const zf_unit *unit = &partition->units[i];
        gradient = zf_max(gradient, zf_gradient_offset(layout, unit) + unit->size.parameters);
    }
    bool weights_are_master = mode == ZF_OFFLOAD_NONE && job->precision == ZF_FP32 &&
                              partition->owners == 1 && layout->residence == ZF_WHOLE_WEIGHTS;
    bool parked = layout->exchanged_planes == 1;

    DEVICE(GRADIENT, "gradients", gradient, WORD);
    DEVICE(HOT_GRADIENT, "gradients", share.hot_parameters, number);
    DEVICE(HOT_MASTER, "optimizer", weights_are_master ? 0 : share.hot_parameters, WORD);
    DEVICE(HOT_MOMENTS, "optimizer", parked ? 0 : 2 * share.hot_parameters, WORD);
    PINNED(PARKED_MOMENTS, "optimizer", parked ? 2 * share.hot_parameters : 0, WORD);
}

static void lay_out_host_state(zf_layout *layout, const zf_strategy *strategy) {
    int64_t parameters = layout->partition.share.parameters;
    if (strategy->offload == ZF_OFFLOAD_NONE)
        return;
    if (strategy->offload_to_nvme) {
        zf_lay_out_stripes(layout);
        return;
    }
    HOST(MASTER, "optimizer", parameters, WORD);
    HOST(MOMENTS, "optimizer", 2 * parameters, WORD);
}

static void lay_out_columns(zf_layout *layout, const zf_job *job, zf_offload_mode mode) {
    zf_extent total = layout->partition.total, share = layout->partition.share;
    zf_extent selected = mode == ZF_OFFLOAD_ZENFLOW ? total : (zf_extent){0};
    zf_extent selected_share = mode == ZF_OFFLOAD_ZENFLOW ? share : (zf_extent){0};
    bool accumulates = job->zenflow.update_interval != 1;

    DEVICE(ORDER, "columns", total.columns, WORD);
    DEVICE(NORMS, "columns", share.columns, WORD);
    DEVICE(MOVED_SLOTS, "columns", selected.hot_columns, WORD);
    PINNED(HOST_ORDER, "columns", total.columns, WORD);
    PINNED(HOST_NORMS, "columns", total.columns, WORD);
    PINNED(HOST_MOVED_SLOTS, "columns", selected.hot_columns, WORD);
    HOST(MOVED_PARTNERS, "columns", selected.hot_columns, WORD);
    HOST(WINDOW_ENERGY, "columns", selected.columns, WORD);
    HOST(SCORES, "columns", selected.columns, WORD);
    HOST(ACCUMULATOR, "gradients", accumulates ? selected_share.cold_parameters : 0, WORD);
    PINNED(EXCHANGE, "transfers", layout->exchanged_planes * selected_share.hot_parameters, WORD);
}

/* The least that the landing buffer needs to carry the model, in fp32, and the RoPE table. */
static int64_t carrying_bytes(const zf_layout *layout) {
    int64_t bytes = layout->buffers[ZF_ROPE_TABLE].bytes;
    for (int64_t i = 0; i < layout->partition.piece_count; i++)
        bytes = zf_max(bytes, layout->partition.pieces[i].size.parameters * WORD);
    return bytes;
}

static void lay_out_link(zf_layout *layout, const zf_job *job, const zf_strategy *strategy) {
    const zf_partition *partition = &layout->partition;
    bool zenflow = strategy->offload == ZF_OFFLOAD_ZENFLOW;
    bool warms_up = zenflow && job->zenflow.warm_up_rounds > 0;
    int64_t hot_words = layout->exchanged_planes == 1 ? 2 : 3; /* both moments, or all three */
    int64_t landing_bytes = 0, slot_bytes = 0;
    for (int64_t i = 0; i < partition->unit_count; i++) {
        zf_extent size = partition->units[i].share;
        int64_t sent = warms_up ? size.parameters : size.cold_parameters;
        int64_t sent_bytes = sent * zf_dtype_bytes(job->precision);
        int64_t state_bytes = zenflow ? size.hot_parameters * hot_words * WORD : 0;
        landing_bytes += sent_bytes;
        slot_bytes = zf_max(slot_bytes, zf_max(sent_bytes, state_bytes));
    }
    layout->link_slot_bytes = zf_round_up(slot_bytes, 256);
    /* Offloaded weights come up by a way of their own. */
    layout->link_slot_count = ZF_LINK_SLOT_COUNT - (layout->residence == ZF_OFFLOADED_WEIGHTS);

    DEVICE(LINK_SLOTS, "transfers", layout->link_slot_count, layout->link_slot_bytes);
    PINNED(LANDING, "transfers", zf_max(landing_bytes, carrying_bytes(layout)), 1);
}

static void lay_out_partial_gradient(zf_layout *layout, const zf_strategy *strategy) {
    const zf_partition *partition = &layout->partition;
    layout->sums_each_pass = partition->owners > 1 && strategy->zero_stage >= 2;
    const zf_unit *untied = partition->units;
    while (untied->start.parameters < layout->tied_parameters)
        untied++;
    layout->tied_partial =
        (layout->sums_each_pass ? untied->share_start : untied->start).parameters;
    int64_t whole = (layout->sums_each_pass ? partition->share : partition->total).parameters;
    bool several_passes = layout->micro_batches_per_pass < strategy->grad_accum;

    PINNED(PARTIAL_GRADIENT, "gradients", several_passes ? whole - layout->tied_partial : 0, WORD);
}

/* ZF_DEALT holds a gradient in fp32; or its hot slots, and after them one owner's hot columns. */
static void lay_out_ranks(zf_layout *layout, const zf_job *job, const zf_strategy *strategy) {
    const zf_partition *partition = &layout->partition;
    int64_t peers = partition->owners > 1 ? partition->owners : 0, summed = 0, dealt_bytes = 0;
    for (int64_t i = 0; i < partition->unit_count; i++) {
        zf_extent share = partition->units[i].share;
        int64_t hot =
            share.cold_parameters > 0 ? peers * share.hot_parameters + share.parameters : 0;
        summed = zf_max(summed, share.parameters);
        dealt_bytes = zf_max(dealt_bytes, zf_max(peers * share.parameters * WORD,
                                                 hot * zf_dtype_bytes(job->precision)));
    }

    DEVICE(DEALT, "collectives", peers > 0 ? dealt_bytes : 0, 1);
    DEVICE(SUMMED, "collectives", strategy->dp > 1 ? summed : 0, WORD);
    DEVICE(OWN_ORDER, "columns", peers > 0 ? 2 * partition->share.columns : 0, WORD);
    PINNED(HOST_OWN_ORDER, "columns", layout->buffers[ZF_OWN_ORDER].bytes, 1);
    PINNED(HOST_NORM_SHARES, "columns", peers * partition->share.columns, WORD);
}

void zf_lay_out_optimizer(zf_layout *layout, const zf_job *job, const zf_strategy *strategy) {
    lay_out_state(layout, job, strategy->offload);
    lay_out_host_state(layout, strategy);
    lay_out_columns(layout, job, strategy->offload);
    lay_out_link(layout, job, strategy);
    lay_out_partial_gradient(layout, strategy);
    lay_out_ranks(layout, job, strategy);
}
