/* WAL-G's --restore-spec: a JSON file that gives each tablespace's location by its OID. */
#pragma once

#include "backup/unpack/destination.h"

/* Moves the tablespaces of `d` that the file names. The links go in the destination, whatever its
 * base_prefix. */
MUST_USE err *tablespace_spec_apply(const char *path, destination *d);
