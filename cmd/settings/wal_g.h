/* Called through a link named wal-g, the program follows WAL-G where the two disagree on harmless things. */
#pragma once

#include <errno.h>
#include <stdlib.h>

#include "base/text.h"

/* Scripts take the third word for WAL-G's release, so that is the one whose commands we follow. */
#define WAL_G_VERSION_LINE "wal-g version v3.0.9\twal-c-" WAL_C_VERSION "\tunknown\tPostgreSQL"

/* Its releases have names such as wal-g-pg-22.04-amd64. */
static inline bool called_as_wal_g(void)
{
    return text_starts_with(program_invocation_short_name, "wal-g");
}

/* CloudNativePG and its plugin for WAL-G set this for all that they run, and users cannot change it. */
static inline bool called_by_cloudnative_pg(void)
{
    return text_equal(getenv("PGHOST"), "/controller/run");
}
