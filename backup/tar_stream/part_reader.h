/* Reads one tar part from its start, in any codec, and hands on its files' pages. It unpacks increments. */
#pragma once

#include "backup/chain/chain.h"
#include "base/hash.h"
#include "base/progress.h"

typedef struct {
    char *key;
    uint64_t size;
} stored_part;

typedef struct {
    const char *path;
    uint32_t mode;
    uint64_t size; /* once restored */
    bool is_increment;
    bool is_newest; /* no later member changes it */

    /* For `admit`. */
    bool had_leading_slash;
    char *renamed;   /* owns `path` if `admit` has replaced that; the reader frees it */
    digest *content; /* if `admit` sets this, it gets the entry's digest, taken or not */
} streamed_file;

/* Several parts call these at once. Any may be NULL. */
typedef struct {
    err *(*directory)(void *context, const char *path, uint32_t mode);
    /* Leaving `*handle` NULL passes over the content. */
    err *(*open)(void *context, const streamed_file *file, void **handle);
    /* Whole pages, in order, except at the file's end. */
    err *(*write)(void *handle, uint64_t offset, const uint8_t *bytes, size_t length);
    /* After a failure too. */
    void (*close)(void *handle);
    void *context;
} file_visitor;

typedef enum { ENTRY_IS_FILE, ENTRY_IS_DIRECTORY, ENTRY_IS_LINK } tar_entry_type;

typedef struct {
    const chain_member *member;
    const stored_part *part;
    /* Says whether to take the entry, and fills in the flags of `file`. */
    err *(*admit)(void *context, const stored_part *part, tar_entry_type type, streamed_file *file,
                  bool *taken);
    void *context;
    const file_visitor *visitor;
    progress *bar;    /* gets the stored bytes; may be NULL */
    uint64_t *key_id; /* gets that of the key which opened it; may be NULL */
    size_t listed;    /* how many files the backup lists */
} part_reading;

/*
 * If the member has an index, every page that is taken is checked against it first. A part that expands far
 * beyond what its backup can explain is ERR_CORRUPT.
 */
MUST_USE err *part_read(const part_reading *reading);
