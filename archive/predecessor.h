/*
 * wal-c/predecessor.json names the archive that holds the cluster's history from before a major upgrade. A
 * branch uses its main archive's.
 */
#pragma once

#include "archive/archive.h"
#include "base/json.h"

typedef struct {
    char *location; /* NULL if there is none */
    uint64_t system_id;
    int major_version; /* 0 if unknown */
    instant recorded;
} predecessor;

/* A record that is damaged counts as none, with a warning. */
MUST_USE err *predecessor_get(archive *a, predecessor *out);
/* ERR_CORRUPT unless it is such a record. */
MUST_USE err *predecessor_decode(const json_t *document, predecessor *out);
MUST_USE err *predecessor_put(archive *a, const predecessor *p);
MUST_USE err *predecessor_remove(archive *a);
/* Null if there is none. */
json_t *predecessor_json(const predecessor *p);
/* Such as "s3://bucket/prod (PostgreSQL 15)". The caller frees it. */
char *predecessor_describe(const predecessor *p);
/* Appends a line of advice on where earlier states are, if the archive knows. */
void predecessor_advise(archive *a, buf *advice);
void predecessor_free(predecessor *p);
#define AUTO_PREDECESSOR __attribute__((cleanup(predecessor_free)))
