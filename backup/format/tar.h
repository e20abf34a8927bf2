/* Tar headers: ustar, with a PAX header in front where a value does not fit. */
#pragma once

#include "base/buf.h"

#define TAR_BLOCK 512
#define TAR_END_SIZE ((size_t)2 * TAR_BLOCK)

typedef struct {
    const char *name;
    bool is_directory;
    uint32_t mode;
    uint64_t size;
    int64_t modified; /* seconds since 1970 */
} tar_entry;

void tar_append_header(buf *out, const tar_entry *entry);
