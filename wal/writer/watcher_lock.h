/*
 * A server has one watcher for each archive: the process that holds the lock on this file. The file starts
 * with that watcher's identity, made from its settings and its program. After that comes the name of the last
 * segment that the hooks have stored.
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
/* Also takes it from a watcher with another identity. That one sees its file disappear, and exits. */
MUST_USE err *watcher_lock_take_over(watcher_lock *lock, bool even_if_same, bool *taken);
/* False once another watcher has it. A file that a cleaner of /tmp has removed is made again. */
bool watcher_lock_keep(watcher_lock *lock);
void watcher_lock_release(watcher_lock *lock);

/* Call it after `watcher_lock_take`, whether or not that got the lock. */
MUST_USE err *watcher_lock_note_stored(const watcher_lock *lock, const char *segment);
/* The end of the last stored segment; 0 unless that is of this timeline. */
lsn watcher_lock_stored_until(const watcher_lock *lock, timeline_id timeline, uint32_t segment_size);
