/* Which of a cluster's types --gpu allows. */
#ifndef ZF_PLAN_NAMED_H
#define ZF_PLAN_NAMED_H

#include "plan/cluster.h"

/* The types that an array of names means, or all for NULL. Each type must have a card. */
bool zf_allowed_types(const json_t *names, const zf_cluster *cluster, const zf_catalog *catalog,
                      zf_set *types, zf_error *error);

#endif
