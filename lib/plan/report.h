/* A settled shortlist as a document and as a table. */
#ifndef ZF_PLAN_REPORT_H
#define ZF_PLAN_REPORT_H

#include <stdio.h>

#include "plan/shortlist.h"

/* A settled shortlist as the zf.plan/1 document, and as a table. */
json_t *zf_shortlist_describe(const zf_shortlist *shortlist);
void zf_shortlist_print(FILE *destination, const zf_shortlist *shortlist);

/* A line for each reason, after the names that it rejects. */
void zf_shortlist_print_rejections(FILE *stream, const zf_shortlist *shortlist, const char *margin);

/* A zf.plan/1 document of one plan, with no placement and no price. */
json_t *zf_plan_document(const zf_plan *plan);

#endif
