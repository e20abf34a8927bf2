/*
 * The first pass of an incremental backup, which chooses the pages to send.
 *
 * File sizes and times prove nothing, so each page is either compared with the parent's hash or, where a page
 * map covers it, sent if the WAL names it. Only the main fork of a relation is stored as an increment; any
 * other file that has changed is stored whole.
 */
#pragma once

#include "backup/push/pack_draft.h"
#include "backup/source/page_check.h"
#include "postgres/page_map.h"

typedef struct {
    entry_kind kind;
    uint64_t size;
    uint64_t *pages; /* of an increment, a bit for each page to send */
    uint32_t page_count;
} file_change;

typedef struct {
    file_change *files; /* one per entry of the source */
    size_t count;
    uint64_t bytes_read, bytes_to_send;
} change_list;

typedef struct {
    const chain *parent;
    const page_map *map; /* NULL compares every page with the parent's hash */
    const page_checker *checker;
    uint32_t pages_per_file;
    pack_draft *pack; /* is told of each file that the parent has */
} change_search;

/* Marks the entries that it finds gone. Free `out` after a failure too. */
MUST_USE err *changes_find(const change_search *search, source *files, change_list *out);
void changes_free(change_list *changes);

static inline bool change_has_page(const file_change *change, size_t page)
{
    return change->pages[page / 64] >> page % 64 & 1;
}
