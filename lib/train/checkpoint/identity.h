/* What makes a run the same run: its model, its data and its settings, as a "zf.run/1" document.
 * Files count by their contents, so they may move. */
#ifndef ZF_TRAIN_CHECKPOINT_IDENTITY_H
#define ZF_TRAIN_CHECKPOINT_IDENTITY_H

#include "train/inputs.h"

json_t *zf_identity_of(const zf_job *job, const zf_inputs *inputs);

/* Refuses a run that cannot go on from `saved`, whatever its records. */
bool zf_identity_match(json_t *saved, json_t *identity, zf_error *error);

/* Refuses other training records. */
bool zf_identity_match_data(json_t *saved, json_t *identity, zf_error *error);

/* Refuses another learning rate, schedule, clipping or setting of AdamW. */
bool zf_identity_match_course(json_t *saved, json_t *identity, zf_error *error);

/* Notes each change in a run that may go on. */
void zf_identity_note_changes(json_t *saved, json_t *identity, zf_console *console);

/* A classifier's, or NULL. `identity` may be NULL. */
json_t *zf_identity_classes(const json_t *identity);

/* The first weights are known only once they are loaded. `saved` may be NULL. */
bool zf_identity_add_weights(const json_t *saved, json_t *identity, zf_digest weights,
                             zf_error *error);

#endif
