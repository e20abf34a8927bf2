/* The file in which pg_prewarm's worker notes the pages in shared buffers. Its bytes are not trusted. */
#pragma once

#include "postgres/data_files.h"

#define PREWARM_FILE "autoprewarm.blocks"

typedef struct {
    uint32_t database, tablespace, node;
    relation_fork fork;
    uint32_t block; /* within the relation's fork */
} prewarm_page;

/* Set `visit` and `context`, and leave the rest zeros. */
typedef struct {
    void (*visit)(void *context, const prewarm_page *page);
    void *context;

    uint64_t fields[5];
    size_t field;
    bool has_digit, is_malformed; /* of the current field, and of the line */
} prewarm_reader;

/* Takes the file's bytes in order, cut anywhere. Lines that name no page are passed over. */
void prewarm_read(prewarm_reader *reader, const uint8_t *bytes, size_t length);

/* The path of the file that holds the page, relative to the data directory. The caller frees it. */
char *prewarm_page_path(const prewarm_page *page, const char *tablespace_folder, uint32_t pages_per_file);
