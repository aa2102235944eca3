/* A settled plan as a document and as a table. */
#ifndef ZF_PLAN_REPORT_H
#define ZF_PLAN_REPORT_H

#include <stdio.h>

#include "plan/plan.h"

/* The zf.plan/1 document, and the same as a table. */
json_t *zf_plan_describe(const zf_plan *plan);
void zf_plan_print(FILE *destination, const zf_plan *plan);

/* A line for each reason, after the names that it rejects. */
void zf_plan_print_rejections(FILE *stream, const zf_plan *plan, const char *margin);

/* A zf.plan/1 document of one choice, with no placement and no price. */
json_t *zf_choice_document(const zf_choice *choice);

#endif
