/*
 * A server has one watcher for each archive: the one that holds the lock on this file. The file names that
 * watcher's settings and program, and after those the hooks note the last segment that they have stored.
 */
#pragma once

#include "wal/worker/config.h"

typedef struct {
    char *path;
    label identity;
    int fd;
} watcher_lock;

/* Free `out` after a failure too. */
MUST_USE err *watcher_lock_init(const worker_config *config, const char *data_directory, watcher_lock *out);
void watcher_lock_free(watcher_lock *lock);

/* `*taken` is false if another watcher has it. A fork inherits the lock. */
MUST_USE err *watcher_lock_take(watcher_lock *lock, bool *taken);
/* Also takes it from a watcher with other settings or another program, which sees its file go and leaves. */
MUST_USE err *watcher_lock_take_over(watcher_lock *lock, bool even_if_same, bool *taken);
/* False once another watcher has it. A file that a cleaner of /tmp has removed is made again. */
bool watcher_lock_keep(watcher_lock *lock);
void watcher_lock_release(watcher_lock *lock);

/* After `watcher_lock_take`, whoever has it. */
MUST_USE err *watcher_lock_note_stored(const watcher_lock *lock, const char *segment);
/* 0 unless the last stored segment is of this timeline. */
lsn watcher_lock_stored_until(const watcher_lock *lock, timeline_id timeline, uint32_t segment_size);
