/* The descriptors of this process that belong to unfinished files. */
#pragma once

#include <sys/types.h>

#include "base/common.h"

/* Opens the file wherever its pages are, and returns as `open` does. */
int descriptor_open(size_t file, int flags);
/* Like `ftruncate` and `close`. */
int descriptor_truncate(int fd, off_t length);
int descriptor_close(int fd);
/* Makes the bits of every file durable. Returns 0 or an errno. */
MUST_USE int store_all_bits(void);
/* Returns as a system call does: 0, or -1 with errno set. */
int as_system_result(int error);
