/* What a chain restores to, without its pages: all that laying out a directory needs. */
#pragma once

#include "backup/chain/chain.h"

typedef struct {
    char *path; /* relative to the data directory, which is "" */
    bool is_directory;
    uint32_t mode;
    uint64_t size;
    uint32_t part;          /* of the newest member, which lists it */
    const uint8_t *content; /* all of it, checked, if it came with the outline; else NULL */
} outline_file;

typedef struct {
    VEC(outline_file) files; /* sorted by path, with the label and pg_control */
    uint64_t downloaded;
} chain_outline;

/* Every member must have frames. Free `out` after a failure too. */
MUST_USE err *chain_outline_load(const chain *members, chain_outline *out);
void chain_outline_free(chain_outline *outline);

/* Pages that the source had in use when the backup was taken. */
typedef struct {
    char *path;
    uint32_t first_page, pages;
} hot_range;
typedef VEC(hot_range) hot_ranges;

/* The hottest come first. Empty if nothing is known. Free `out` after a failure too. */
MUST_USE err *chain_hot_ranges_load(const chain *members, hot_ranges *out);
void hot_ranges_free(hot_ranges *ranges);
