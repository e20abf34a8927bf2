/*
 * Chooses the files of a backup's start-up pack: the most urgent ones that fit its limits.
 *
 * A BASE_BACKUP stream shows each file once, in no useful order, so the choice is made as files are offered.
 * A file that was taken gives way when more urgent ones have come.
 */
#pragma once

#include "backup/format/startup_pack.h"
#include "postgres/startup_files.h"

typedef struct {
    char *path;
    uint64_t size;
    startup_need need;
    uint32_t database;
    bool is_dropped; /* it goes when the choice is next settled */

    /* For the chooser's owner. Both are freed with the file. */
    uint8_t *content;
    uint64_t *hashes;
    bool is_listed;
} chosen_file;

typedef struct {
    uint64_t most_bytes;
    const index_items *databases; /* whose names tell the templates; may be empty */
    VEC(chosen_file) files;       /* sorted by path */
    uint64_t bytes_offered;       /* since the choice was last settled */
    size_t files_offered;
} pack_choice;

/* Pointers to chosen files last until the next of these two calls. */
void pack_choice_offer(pack_choice *choice, const char *path, uint64_t size);
/* Brings the choice within its limits, which offers can exceed by half. */
void pack_choice_settle(pack_choice *choice);

/* NULL if it is not chosen. */
chosen_file *pack_choice_find(const pack_choice *choice, const char *path);
void pack_choice_free(pack_choice *choice);
