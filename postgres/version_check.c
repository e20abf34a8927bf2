#include "postgres/version_check.h"

#include "base/units.h"
#include "postgres/versions.h"

static err *unknown(label what)
{
    return err_hint(
        err_new(ERR_INVALID, "%s, and this wal-c knows only PostgreSQL %d to %d", what.text, PG_OLDEST_MAJOR,
                PG_NEWEST_MAJOR),
        "install a wal-c that knows this version; a beta of PostgreSQL may have formats of its own");
}

err *version_check_major(int major)
{
    return major_is_known(major) ? NULL : unknown(label_of("the server is PostgreSQL %d", major));
}

err *version_check_wal(uint16_t magic)
{
    return pg_version_of_wal(magic)->wal_magic == magic ? NULL
                                                        : unknown(label_of("the WAL has format %04X", magic));
}

err *version_check_control(uint32_t control_version)
{
    return control_layout_of(control_version)
               ? NULL
               : unknown(label_of("pg_control has format %u", control_version));
}
