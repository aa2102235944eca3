/* Makes a model folder of a checkpoint, or of an adapter and its base. It holds one tensor at a
 * time, and needs no device. */
#ifndef ZF_TRAIN_EXPORT_H
#define ZF_TRAIN_EXPORT_H

#include "base/console.h"

typedef struct {
    const char *source, *output;
    const char *model;     /* where the model that a checkpoint's run began with is now; or NULL */
    const char *precision; /* or NULL */
} zf_export_request;

bool zf_export(zf_export_request request, zf_console *console, zf_error *error);

#endif
