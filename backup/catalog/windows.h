/* The stretches of a timeline's past to which it can be recovered. */
#pragma once

#include "backup/catalog/lineage.h"
#include "wal/read/replay.h"

/* From the end of `first` to the end of the unbroken WAL. Points into the lineage. */
typedef struct {
    const timeline *timeline;
    const backup_info *first, *last; /* the backups in it that end earliest and start latest */
    lsn begin;                       /* of its WAL */
    wal_reach reach;

    /* Set by `windows_find_times`. */
    instant complete_until; /* every commit up to this time is in it */
    lsn last_position;      /* the end of its last whole record */
} recovery_window;
typedef VEC(recovery_window) recovery_windows;

/* Appends the windows on the timeline's ancestry, oldest first. With `only`, just that backup's. */
void lineage_windows(const lineage *model, const timeline *t, const backup_info *only, recovery_windows *out);
/* Appends only the windows that reach into the timeline's own WAL, beyond its fork. */
void lineage_own_windows(const lineage *model, const timeline *t, recovery_windows *out);
/* Reads the end of each window's WAL. */
MUST_USE err *windows_find_times(const lineage *model, recovery_windows *windows);

/* False if the WAL ends so soon after the backup that no later time is known to be recoverable. */
static inline bool window_has_times(const recovery_window *window)
{
    return window->complete_until >= window->first->finish_time;
}

static inline instant window_end_time(const recovery_window *window)
{
    return MAX(window->complete_until, window->first->finish_time);
}

static inline wal_path lineage_path(const lineage *model, const timeline *t)
{
    return (wal_path){model->archive, &model->tree, &t->history};
}
