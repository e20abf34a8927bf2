/* Proves, without restoring, that an archive holds what it should, and says what any damage costs. */
#pragma once

#include "upkeep/verify/cost.h"

typedef struct {
    const char *backup;   /* with its chain and the WAL that makes it consistent; NULL for everything */
    bool trusts_readings; /* leaves out the members of its chain that have read back sound before */
    bool quick;           /* only presence and sizes */
} verify_request;

typedef struct {
    char *object; /* a backup's name, or the key of a WAL object */
    bool is_backup;
    char *problem;
    wal_range missing; /* the segments that are missing from this one on; else zeros */
} damage;

typedef struct {
    lineage model; /* less what is damaged */
    VEC(damage) damage;
    damage_cost cost;
    strings unchecked; /* sentences */
    size_t backups, wal_objects;
} verify_result;

/* Damage is a result, not an error. Free `out` after a failure too. */
MUST_USE err *archive_verify(archive *a, const verify_request *request, verify_result *out);
/* ERR_CORRUPT unless the backup and its WAL read back sound, and each member of its chain does or did. */
MUST_USE err *backup_validate(archive *a, const char *name);
void verify_result_free(verify_result *result);
#define AUTO_VERIFY_RESULT __attribute__((cleanup(verify_result_free)))
