/* The reference pages, made from the tables of commands and settings. Each function replaces its files. */
#pragma once

#include "base/err.h"

/* man1/wal-c.1, a page beside it for each command, and man5/wal-c.conf.5. */
MUST_USE err *manual_write_man(const char *directory);
/* commands.md and settings-table.md. */
MUST_USE err *manual_write_markdown(const char *directory);
