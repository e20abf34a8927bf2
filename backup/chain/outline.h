/*
 * What a chain restores to, without its pages: all that laying out a directory needs.
 *
 * It comes in one round trip, from the newest member's list of files and its start-up pack. Those only repeat
 * what the parts hold. So if they are missing or damaged, or the backup is older than they are, the parts'
 * indexes are read instead, and no file comes with its content.
 */
#pragma once

#include "backup/chain/chain.h"
#include "backup/format/hot_list.h"
#include "backup/format/startup_pack.h"

typedef struct {
    char *path; /* relative to the data directory, which is "" */
    bool is_directory;
    uint32_t mode;
    uint64_t size;
    uint32_t part; /* of the newest member, which lists it */
    const uint8_t
        *content; /* all of it, checked, if it came with the outline; else NULL, as for empty files */
} outline_file;

typedef struct {
    VEC(outline_file) files; /* sorted by path, with the label and pg_control */
    uint64_t downloaded;     /* the stored bytes of the packs */
    uint8_t *contents;       /* which the files' contents point into */
} chain_outline;

/* Every member must have frames. Free `out` after a failure too. */
MUST_USE err *chain_outline_load(const chain *members, chain_outline *out);
/* The first file whose path is not before this one, as a place in `files`. */
size_t chain_outline_seek(const chain_outline *outline, const char *path);
/* NULL if there is no such file or directory. */
const outline_file *chain_outline_find(const chain_outline *outline, const char *path);
void chain_outline_free(chain_outline *outline);

/* How many of its parts' indexes can be read at once within the memory. */
unsigned chain_member_index_readers(const chain_member *member);
/* The newest member's. Empty if it has none. Free `out` after a failure too. */
MUST_USE err *chain_packs_load(const chain *members, startup_packs *out);

/*
 * Pages that the source had in use when the backup was taken. The hottest come first, and none comes twice.
 * An incremental's are followed by its full backup's, whose files may since have gone or shrunk. Empty if
 * nothing is known; a hot list that cannot be read only causes a warning. Free `out` after a failure too.
 */
MUST_USE err *chain_hot_ranges_load(const chain *members, hot_ranges *out);
