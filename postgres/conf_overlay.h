/*
 * Changes to configuration files that are held in memory, over the files that some reader gives. The same
 * code can thus edit a directory on disk, or show what it would make of one that is still in a backup.
 */
#pragma once

#include "postgres/conf.h"

typedef struct {
    char *path;
    buf content;
    bool is_removed;
} overlaid_file;

typedef struct {
    const conf_reader *base;
    VEC(overlaid_file) files; /* in the order of their last change */
} conf_overlay;

/* Reads the files as they are with the changes. */
conf_reader conf_overlay_reader(conf_overlay *overlay);
/* Whether the file is there and can be read. */
bool conf_overlay_has(conf_overlay *overlay, const char *path);
/* Copies `content`. NULL removes the file. */
void conf_overlay_put(conf_overlay *overlay, const char *path, const buf *content);
/* Makes the changes on this host, durably and in order, and forgets them. */
MUST_USE err *conf_overlay_commit(conf_overlay *overlay);
void conf_overlay_free(conf_overlay *overlay);

/*
 * What `path` is relative to `directory`, by the text alone; NULL if it leads outside. The caller frees it.
 */
char *conf_path_inside(const char *directory, const char *path);
