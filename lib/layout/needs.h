/* What the parts of the layout share. Private to lib/layout. */
#ifndef ZF_LAYOUT_NEEDS_H
#define ZF_LAYOUT_NEEDS_H

#include "base/integers.h"
#include "layout/layout.h"

enum { WORD = 4 }; /* the bytes of an fp32 or an int32 */

void zf_need(zf_layout *layout, zf_buffer_id id, const char *name, const char *part,
             zf_buffer_place place, int64_t count, int64_t item_bytes);

/* Each names a buffer after its id. */
#define DEVICE(id, part, ...) zf_need(layout, ZF_##id, #id, part, ZF_ON_DEVICE, __VA_ARGS__)
#define HOST(id, part, ...) zf_need(layout, ZF_##id, #id, part, ZF_ON_HOST, __VA_ARGS__)
#define PINNED(id, part, ...) zf_need(layout, ZF_##id, #id, part, ZF_ON_HOST_PINNED, __VA_ARGS__)

/* They are called in this order, and each may read what those before it laid out. */
void zf_lay_out_weights(zf_layout *layout, const zf_job *job, const zf_strategy *strategy);
void zf_lay_out_activations(zf_layout *layout, const zf_job *job, const zf_strategy *strategy);
void zf_lay_out_optimizer(zf_layout *layout, const zf_job *job, const zf_strategy *strategy);

/* Part of the last, where master weights and moments are on a drive. */
void zf_lay_out_stripes(zf_layout *layout);

#endif
