/* What the names in a data directory mean to a backup. Paths are relative to the data directory. */
#pragma once

#include "base/mem.h"

typedef enum { FORK_MAIN, FORK_FSM, FORK_VM, FORK_INIT } relation_fork;

typedef struct {
    uint32_t node;
    relation_fork fork;
    uint32_t file_number; /* the suffix of a relation that spans several files */
} relation_file;

/* The database whose folder holds the path; 0 if there is none. */
uint32_t data_file_database(const char *path);

/* False unless the path is a file of a permanent or unlogged relation. */
bool relation_file_parse(const char *path, relation_file *out);

/* Whether this is one of the server's own directories, or lies in one. */
bool data_path_is_essential(const char *path);
/* Whether the server needs this directory to exist, but nothing in it. */
bool data_directory_is_transient(const char *path);
/* Whether a backup leaves this file out. `siblings` holds the sorted names in its directory. */
bool data_file_is_transient(const char *path, const strings *siblings);
