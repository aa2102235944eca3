/* The host memory of one rank, part by part. */
#ifndef ZF_PREDICT_ENGINES_HOST_H
#define ZF_PREDICT_ENGINES_HOST_H

#include "predict/engine.h"

/* Resident, with torch and transformers imported. CUDA's own host memory is left out. */
#define ZF_PYTHON_BYTES 0.85e9

/* Both saturate at INT64_MAX. A part of no bytes is left out, and parts of one name are summed. */
int64_t zf_whole_bytes(double bytes);
void zf_host_add(zf_host_estimate *host, const char *name, double bytes);

/* What torch pins when asked for so many bytes: the next power of two. */
double zf_pinned_block(double bytes);

/* Pinned memory that is allocated in blocks of about `block_bytes`. */
void zf_host_add_pinned(zf_host_estimate *host, const char *name, double bytes, double block_bytes);

/* Adds the Python process, and a model of `bytes` that it loads and frees again, which counts only
 * beyond the parts added so far. */
void zf_host_add_process(zf_host_estimate *host, double bytes);

#endif
