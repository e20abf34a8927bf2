/* A second handle on an archive, through another store. */
#pragma once

#include "archive/archive.h"

/* Takes over `s`. The handle is a main archive, and borrows its keys, engine and settings from `original`. */
archive *archive_open_beside(archive *original, store *s);
