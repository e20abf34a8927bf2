/* What `check` finds out about this host's keys. */
#pragma once

#include "archive/archive.h"

typedef struct {
    char *finding; /* NULL if the host does not encrypt */
    err *warning;  /* may be NULL */
} key_report;

/*
 * Tries the key that the host encrypts with. A host with the secret OpenPGP key also copies the history
 * files for those without (archive/wal_notes.h). The caller frees both members.
 */
MUST_USE err *key_check(archive *a, key_report *out);
