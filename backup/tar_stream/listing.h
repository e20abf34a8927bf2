/* What WAL-G's own metadata says a backup holds, in any of its formats since v0.2. wal-c writes it too. */
#pragma once

#include <stdatomic.h>

#include "backup/format/relation_names.h"
#include "backup/format/sentinel.h"
#include "base/hash.h"

typedef struct {
    char *path; /* as a tar reader names it, and as valid UTF-8 */
    bool is_incremented, is_skipped;
    bool has_namesakes; /* it stands for several files, and is skipped if any of them is */

    /* For whoever reads the parts. */
    bool is_wanted;
    bool is_newest;       /* no later member changes it */
    bool is_skipped_next; /* by the member that builds on this one */
    atomic_bool was_seen;
    digest *copies; /* of its two versions in the parts, if those must be equal */
} described_file;

typedef struct {
    /* By path. Empty if the backup has no list; then all that its parts hold counts. */
    VEC(described_file) files;
    bool has_leading_slashes;    /* as the deltas that build on it must spell its names */
    strings parts;               /* that it names; there may be more */
    strings parts_with_catalogs; /* those of them that hold the names of tables */
    index_items tablespaces, databases;
    index_items inner_tablespaces; /* those inside the data directory, with their paths in it */
    relation_names names;          /* not sorted */
} backup_contents;

/* Free `out` after a failure too. */
MUST_USE err *contents_load(const backup_info *backup, backup_contents *out);
/* From a sentinel or files_metadata.json, which may be huge: no tree is built of its list of files. */
MUST_USE err *contents_parse(const buf *text, backup_contents *out);
/* NULL if it is not listed. */
described_file *contents_find(const backup_contents *contents, const char *path);
void contents_free(backup_contents *contents);

/* `relation_names_load` for any backup. */
MUST_USE err *contents_load_names(const backup_info *backup, relation_names *names);
