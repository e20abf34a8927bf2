/* WAL-G's --restore-spec: a JSON file that gives each tablespace's location by its OID. */
#pragma once

#include "backup/unpack/destination.h"

/* Sets the location of each tablespace of `d` that the file names. The file's base_prefix is ignored. */
MUST_USE err *tablespace_spec_apply(const char *path, destination *d);
