/* The PostgreSQL processes that /proc shows. Each has its data directory as its working directory. */
#pragma once

#include <sys/types.h>

#include "base/mem.h"

/* Whether `pid` means to us a process of PostgreSQL that works in this directory. */
bool server_process_works_in(pid_t pid, const char *data_directory);

typedef struct {
    pid_t found;      /* one that works in the directory, or 0 */
    bool is_complete; /* no process of this host that might do so was hidden from us */
} process_search;

process_search server_processes_search(const char *data_directory);

/* Adds a path to each directory in which a visible server runs. For a container's, it leads through /proc. */
void server_processes_list_directories(strings *directories);
