#pragma once

#include "base/buf.h"

/* Writes a page and its folders. Unlike all else that wal-c writes, they are for everyone to read. */
MUST_USE err *page_save(const char *path, const buf *page);
