/* A document that only the first rank has read, for the others. */
#ifndef ZF_TRAIN_SHARE_JSON_H
#define ZF_TRAIN_SHARE_JSON_H

#include <jansson.h>

#include "dist/group.h"

/* Rank 0 gives a document, or NULL, and gets it back. The others give NULL, and get a copy. */
json_t *zf_share_json(zf_group *group, json_t *document);

#endif
