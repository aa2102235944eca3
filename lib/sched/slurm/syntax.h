/* How Slurm's commands write lists, durations and generic resources (GRES). */
#ifndef ZF_SCHED_SLURM_SYNTAX_H
#define ZF_SCHED_SLURM_SYNTAX_H

#include <jansson.h>

#include "plan/cluster.h"

/* The value of KEY=VALUE in a line from scontrol, or "". The caller frees it. */
char *zf_slurm_field(const char *line, const char *key);
int64_t zf_slurm_number(const char *line, const char *key); /* or 0 */

/* Whether that value is a list with this item, or is the item. */
bool zf_slurm_lists(const char *line, const char *key, const char *item);

/* Whether a text, such as the reason for which a job waits, matches any of these shell patterns. */
bool zf_slurm_matches(const char *text, const char *const *patterns, int64_t count);

/* From now to a time that is shown in seconds of the epoch. */
double zf_slurm_seconds_until(const char *text);

/* Whether a node with these features, as "a,b", can serve a --constraint such as "a&(b|c)". Where
 * the constraint counts nodes, as "a*2" does, any node can. */
bool zf_slurm_meets(const char *features, const char *constraint);

/* Of [[DAYS-]HOURS:]MINUTES:SECONDS. Anything else, such as UNLIMITED, is INFINITY. */
double zf_slurm_seconds(const char *text);

/* An array of the names that "a[01-03,7],b1" stands for. */
json_t *zf_slurm_hosts(const char *list);
json_t *zf_slurm_host_set(const char *list); /* an object with those keys */

/* One item of "gpu:a100:2(IDX:0-1),shard:0". */
typedef struct {
    char name[64];
    char type[128]; /* empty if it has none */
    int64_t count;
    zf_set devices; /* those in use, where the item says */
} zf_gres;

enum { ZF_MOST_GRES = 32 };

typedef struct {
    zf_gres items[ZF_MOST_GRES];
    int64_t count;
} zf_gres_list;

/* Reads what a node has, what it has in use, or what a job asks for. */
bool zf_gres_parse(const char *text, zf_gres_list *list, zf_error *error);

#endif
