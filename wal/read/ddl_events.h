/* Tells from a transaction's changes to the catalogs which DDL it ran. */
#pragma once

#include "wal/read/event.h"

/* `with_harmless` adds the kinds `create` and `alter`. */
void ddl_events_add(const committed_transaction *t, bool with_harmless, wal_events *events);
