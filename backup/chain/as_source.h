/* The files that a chain restores to, as a source. Every page read is checked against the index. */
#pragma once

#include "backup/chain/chain.h"
#include "backup/source/source.h"

typedef struct {
    const char *part_name; /* NULL for the data, which may fill many parts */
    source files;
} chain_section;

typedef struct chain_reader chain_reader;

/* Files must be opened by one thread, section by section and in the order they are listed. */
typedef struct {
    VEC(chain_section) sections; /* the data comes first */
    chain_reader *reader;
} chain_source;

/* Loads indexes as tasks of `group`. Close `out` before that ends, after a failure too. */
MUST_USE err *chain_source_open(const chain *members, task_group *group, chain_source *out);
void chain_source_close(chain_source *s);
