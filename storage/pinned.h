/* A store in which one key shows an older version, so that the usual readers can judge that version. */
#pragma once

#include "storage/versions.h"

/* It can only be read and listed. Both arguments must outlive it. */
store *store_open_pinned(store *inner, const store_version *version);
