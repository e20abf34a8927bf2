/* What this process may use of the machine, with affinity, cgroup limits and `ulimit` applied. */
#pragma once

#include "base/common.h"

unsigned machine_cores(void);
uint64_t machine_memory(void);
/* Raises the limit on open files as far as allowed, and returns it. */
uint64_t machine_raise_file_limit(void);
/* The bytes an ordinary user can still write under `path`. False if unknown. */
bool machine_free_space(const char *path, uint64_t *bytes);
