/* The files that a backup or a clone takes, wherever they are read from. */
#pragma once

#include "backup/format/index.h"
#include "base/throttle.h"

typedef struct {
    char *path;    /* relative to the data directory, which is "" */
    buf *content;  /* for a file that exists only in memory */
    uint64_t size; /* when it was listed */
    int64_t modified;
    uint32_t mode;
    bool is_directory;
    bool vanished; /* set by whoever finds it gone */
    bool resumed;  /* a part that is stored already holds it */
} source_entry;

typedef struct source source;

typedef struct {
    const source *source;
    const source_entry *entry;
    char *full_path; /* for messages */
    uint64_t size;   /* whatever is appended later is in the WAL */
    int fd;
    void *handle; /* the driver's */
} source_file;

/* The contracts are those of `source_open` and its siblings, which handle in-memory files themselves. */
typedef struct {
    err *(*open)(source_file *file); /* may correct the size */
    err *(*read)(const source_file *file, uint64_t offset, void *into, size_t length);
    void (*close)(source_file *file);
} source_driver;

struct source {
    const source_driver *driver;
    void *context;    /* the driver's */
    unsigned readers; /* how many reads at once it takes to hide their latency; 0 for a local disk */
    char *root;
    const char *withheld; /* a file to leave out under whatever name it is found; may be NULL */
    size_t reader_memory; /* what each read holds on its way, outside the budget */
    VEC(source_entry) entries;
    index_items tablespaces; /* not the in-place ones, which are plain directories */
    uint64_t size;
    throttle *rate; /* of reading; may be NULL */
};

/* Takes over what the entry points to. */
void source_add(source *s, source_entry entry);
/* Takes over `content`; NULL adds a directory. */
void source_add_virtual(source *s, const char *path, buf *content);
/* ERR_INVALID if no backup can hold a file so large. */
MUST_USE err *source_check_size(const source_entry *entry);
void source_sort(source *s);
/* In a sorted source that is not empty. NULL if it has no such entry. */
source_entry *source_find(const source *s, char *path);
void source_free(source *s);

/* For tasks that each read and look at up to 1 MiB. Submitting waits while they are busy. */
pool *source_reader_pool(const source *s, const engine *e);

/* Any thread may call these. The entry need not be listed. ERR_NOT_FOUND if it has vanished, as is normal. */
MUST_USE err *source_open(const source *s, const source_entry *entry, source_file **out);
/* Reads zeros where the file has shrunk. */
MUST_USE err *source_read(const source_file *file, uint64_t offset, void *into, size_t length);
void source_close(source_file *file);
