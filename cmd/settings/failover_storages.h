/* WAL-G's setting WALG_FAILOVER_STORAGES, which maps the name of each further store to its settings. */
#pragma once

#include "cmd/settings/settings.h"

/* Once `values` are filled in: gives the archive's configuration its failover storages, in order of name. */
MUST_USE err *failover_storages_attach(settings *s);
