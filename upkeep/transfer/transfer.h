/*
 * Copies or moves objects between two archives by their keys, as WAL-G's `st copy` and `st transfer` do.
 *
 * Unlike `copy`, this does not judge what it moves. But it must not be a way to lose WAL or a backup:
 * - Neither is ever replaced by other content.
 * - A backup's sentinel arrives last and leaves first, and a backup brings those that it builds on.
 * - Nothing leaves the source until everything has arrived, and has been read back there.
 * - A backup stays in the source while one that builds on it does.
 */
#pragma once

#include "archive/archive.h"

typedef struct {
    /* They may share an engine. */
    archive *from, *to;
    bool moves;
    /* Whether objects that both have take part. Otherwise they are left as they are, in both. */
    bool overwrites;
    unsigned concurrency;
    unsigned most_files, most_backups; /* 0 is no limit */
} transfer_request;

typedef struct {
    _Atomic uint64_t copied, bytes;
    uint64_t removed;
} transfer_totals;

/* The object of that key, or else all in the folder of that name. */
MUST_USE err *transfer_files(const transfer_request *request, const char *key, transfer_totals *totals);
/* `name` is NULL for all, oldest first. */
MUST_USE err *transfer_backups(const transfer_request *request, const char *name, transfer_totals *totals);

typedef struct {
    const char *prefix; /* any start of a key */
    bool decrypts, encrypts;
} object_copy;

/* Replaces nothing: an object that both have must be equal. */
MUST_USE err *transfer_copy(archive *from, archive *to, object_copy what, transfer_totals *totals);
