/*
 * Refuses what comes from a version of PostgreSQL that postgres/versions.h does not list.
 *
 * A new version may change any format a little. If wal-c took its segments as long as they happened to parse,
 * archiving would look healthy until the first promotion or crash, and stop then. So it refuses the first
 * segment, which the server keeps. Every refusal is an ERR_INVALID that names the known versions.
 */
#pragma once

#include "base/err.h"

MUST_USE err *version_check_major(int major);
MUST_USE err *version_check_wal(uint16_t magic);
MUST_USE err *version_check_control(uint32_t control_version);
