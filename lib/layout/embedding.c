/* What compact state does for an untied embedding, of which a step uses only its own tokens' rows:
 * see optim/sparse_gradient.h and runtime/embedding_rows.h. */
#include "layout/parts.h"

/* The rows of a step wait on the host, so that is a saving only if they are fewer than the table's.
 * With several ranks a host has only some of the rows, and with a drive it may have none. */
void zf_lay_out_embedding(zf_layout *layout, const zf_job *job, const zf_strategy *strategy) {
    const zf_param *table = layout->graph.params.items;
    if (!zf_is_compact(strategy) || !table->is_by_token || table->is_tied || table->is_frozen)
        return;
    layout->has_sparse_table = true;
    HOST(TOUCHED_TOKENS, "columns", table->columns, sizeof(bool));

    int64_t step = layout->step_tokens;
    layout->looks_up_rows = strategy->dp == 1 && step <= table->columns &&
                            (strategy->offload_parameters || !strategy->offload_to_nvme);
    if (!layout->looks_up_rows)
        return;
    PINNED(HOST_ROWS, "transfers", step, table->length * zf_dtype_bytes(job->precision));
    HOST(ROW_OF_TOKEN, "tokens", table->columns, WORD);
    DEVICE(ROW_NUMBERS, "tokens", layout->pass_tokens, WORD);
    DEVICE(ROW_SLOTS, "tokens", layout->pass_tokens, WORD);
    PINNED(HOST_ROW_NUMBERS, "tokens", step, WORD);
    PINNED(HOST_ROW_SLOTS, "tokens", step, WORD);
}
