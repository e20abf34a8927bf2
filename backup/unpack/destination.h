/*
 * The directories that a restore writes. From opening until the commit they hold no pg_control, so no
 * server can start on them, and a rerun recognises them as its own.
 */
#pragma once

#include "backup/format/sentinel.h"
#include "backup/unpack/partial.h"
#include "postgres/control.h"

typedef struct {
    const char *directory;
    strings tablespace_mappings;   /* "OLD=NEW", with \= for an equals sign in a path */
    const char *tablespace_spec;   /* a file for WAL-G's --restore-spec; may be NULL */
    const char *tablespace_parent; /* gets a directory for each tablespace; may be NULL */
    const char *wal_directory;     /* NULL keeps pg_wal inside */
    bool delta;                    /* may reuse a stopped directory of the same cluster */
    bool ignore_space;
    bool keeps_inside;   /* a copy or a branch: a tablespace that is given no place goes into the directory */
    const char *primary; /* that the server will stream from; may be NULL */
    bool replays_wal;    /* which may create tablespaces that the backup does not have */
    bool shares_with_archive; /* a tablespace may lie beside the folders of an archive that is a directory */
    partial_request only;
} destination_request;

typedef struct {
    char *link;     /* "pg_tblspc/16384" */
    char *location; /* where it points */
    char *folder;   /* ours, inside the location */
    bool in_place;  /* `link` is the location itself, a directory */
    bool is_reused; /* the folder exists, and is proved to be this directory's */
} tablespace_place;

typedef struct {
    char *root;
    char *wal_directory;
    VEC(tablespace_place) tablespaces;
    strings mapped_from, mapped_to;
    bool reused;    /* it holds files already, which are kept where their content is right */
    bool is_fenced; /* it streams beside another server of its cluster; see postgres/tablespace_fence.h */
    strings mounts; /* below the root */
    partial_fetch *partial; /* NULL if it gets every file */
    /* Ends an instant restore that the directory holds. Set it before opening, or such a one is refused. */
    err *(*abandon_fill)(const char *data_directory);

    /* Once open. */
    int lock_fd;
    strings directories; /* to sync */
    struct stale_files *stale;
} destination;

/* Decides where everything goes and whether it may, changing nothing. Free `out` after a failure too. */
MUST_USE err *destination_plan(const destination_request *request, const backup_info *backup,
                               const backup_index *index, destination *out);
/* The sum over its file systems. False if unknown. */
bool destination_free_space(const destination *d, uint64_t *bytes);
/* Locks the directory, marks it as unfinished and makes the links. */
MUST_USE err *destination_open(destination *d);
/* Creates a directory entry, or says where a file's bytes go; `*path` stays NULL if nowhere. */
MUST_USE err *destination_place(destination *d, const index_entry *entry, char **path);
/* Removes all that the directory held and that has not been placed. */
MUST_USE err *destination_prune(destination *d);
/* Once every file is written: prunes, and syncs the directories. */
MUST_USE err *destination_settle(destination *d);
/* The pg_control that has been written but is not in place yet. */
MUST_USE err *destination_control(const destination *d, control *out);
/* Puts pg_control in place, unless a mask has left it out. */
MUST_USE err *destination_commit(destination *d);
void destination_free(destination *d);
