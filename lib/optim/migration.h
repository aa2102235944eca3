/* A column that turns hot or cold takes its master weights and moments along, so nothing is reset.
 * It takes three calls, which follow the `swaps` of the unit's pieces. */
#ifndef ZF_OPTIM_MIGRATION_H
#define ZF_OPTIM_MIGRATION_H

#include "optim/selection.h"
#include "optim/state_store.h"

/* Sends the state of the columns that turn cold to ZF_MIGRATING_STATE. The unit has its cohort's
 * part of that from here until the third call's upload has happened. */
void zf_migrate_out(const zf_unit_shard *unit);

/* Stores that state, unless the slots `were_empty`, and puts that of the columns that turn hot in
 * its place. A sole rank leaves this to the pool's host lane. Among several, all must call it at
 * the same point, and it is done when it returns. */
void zf_migrate_on_host(zf_state_store *store, const zf_unit_shard *unit, bool were_empty);

/* Uploads it into the slots, makes the new selection the sharding's, and clears the swaps. Returns
 * whether there were any. */
bool zf_migrate_in(const zf_unit_shard *unit, bool were_empty);

#endif
