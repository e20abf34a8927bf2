/* The files that a backup takes from a data directory on this host. */
#pragma once

#include "backup/format/index.h"

typedef struct {
    char *path;    /* relative to the data directory, which is "" */
    buf *content;  /* for a file that exists only in memory */
    uint64_t size; /* when it was listed */
    int64_t modified;
    uint32_t mode;
    bool is_directory;
    bool vanished; /* set by the packer */
} source_entry;

typedef struct {
    char *root;
    const char *withheld; /* a file to leave out under whatever name it is found; may be NULL */
    VEC(source_entry) entries;
    index_items tablespaces; /* not the in-place ones, which are plain directories */
    uint64_t size;
} source;

/*
 * Adds all that the backup needs but pg_control, following links, and sorts the entries by path.
 * Call it only after the backup has started on the server.
 */
MUST_USE err *source_scan(source *s, const char *tablespace_folder);
/* Takes over `content`; NULL adds a directory. */
void source_add_virtual(source *s, const char *path, buf *content);
void source_free(source *s);

/* One incarnation of a file, which stays readable even if it is replaced or removed. */
typedef struct {
    const source_entry *entry;
    char *full_path;
    int fd;
    uint64_t size; /* when it was opened; whatever is appended later is in the WAL */
} source_file;

/* ERR_NOT_FOUND if it has vanished, which is normal. */
MUST_USE err *source_open(const source *s, const source_entry *entry, source_file **out);
/* Reads zeros where the file has shrunk, and leaves the page cache as it was. Any thread may call it. */
MUST_USE err *source_read(const source_file *file, uint64_t offset, void *into, size_t length);
void source_close(source_file *file);
