/* Mends backups. Private to this folder. */
#pragma once

#include "upkeep/repair/sources.h"

/* Mends what it can of the backup's objects, and brings back a parent that is gone. */
MUST_USE err *repair_backup(repair *r, const char *name);
