/* Which of a cluster's types a GPU's name means. */
#ifndef ZF_PLAN_NAMED_H
#define ZF_PLAN_NAMED_H

#include "plan/cluster.h"

/* Those that the cluster itself calls so, and those that are this card, which may be NULL. */
zf_set zf_types_spelt(const zf_cluster *cluster, const char *name);
zf_set zf_types_of_card(const zf_cluster *cluster, const zf_gpu *card);

/* The types that --gpu's array of names allows, or all for NULL. Each type must have a card. */
bool zf_allowed_types(const json_t *names, const zf_cluster *cluster, const zf_catalog *catalog,
                      zf_set *types, zf_error *error);

#endif
