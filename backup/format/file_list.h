/*
 * A backup's list of files: the entries of its parts' indexes, without the frames and the page hashes that
 * make those large. It has one section for each part, in the order of the root.
 */
#pragma once

#include "backup/format/sentinel.h"

/* About 14 million files. A backup with more stores no list. */
#define FILE_NAMES_LIMIT (256 * MIB)

typedef struct {
    const char *path; /* valid during the visit */
    bool is_directory;
    uint32_t mode;
    uint64_t size;
    uint32_t part;
} listed_file;
typedef void (*listed_file_visitor)(void *context, const listed_file *file);

/* A list is its opening, followed by its sections. */
void file_list_begin(index_seal root, buf *out);
void file_list_add_section(const part_index *part, buf *out);

/*
 * Visits the files in the order of their parts. Paths and sizes are checked as in a part's index, and each
 * section against what the root says of its part. A failure can come after some visits.
 */
MUST_USE err *file_list_decode(const buf *bytes, index_seal root, const backup_index *index,
                               listed_file_visitor visit, void *context);
/* The same from the archive, for a backup that has a list. */
MUST_USE err *file_list_load(const backup_info *backup, const backup_index *index, listed_file_visitor visit,
                             void *context);
