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
} post;

/* Free `out` after a failure too. */
MUST_USE err *post_find(const worker_config *config, const char *data_directory, post *out);
void post_free(post *p);

/* `*taken` is false if another watcher has it. A fork inherits the lock. */
MUST_USE err *post_take(post *p, bool *taken);
/* Also takes it from a watcher with other settings or another program, which sees its file go and leaves. */
MUST_USE err *post_take_over(post *p, bool in_any_case, bool *taken);
/* False once another watcher has it. A file that a cleaner of /tmp has removed is made again. */
bool post_keep(post *p);
void post_leave(post *p);

/* After `post_take`, whoever has it. */
MUST_USE err *post_note_stored(const post *p, const char *segment);
/* 0 unless the last stored segment is of this timeline. */
lsn post_stored_until(const post *p, timeline_id timeline, uint32_t segment_size);
