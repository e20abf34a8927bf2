/* Making what has arrived durable, and ending the fill once all has. */
#pragma once

#include "recovery/instant/directory.h"
#include "recovery/instant/source.h"

/* Stores the bits of every file that has changed, and releases those that are complete. */
MUST_USE err *settle_files(fill_directory *d, bool *all_released);
/* Once all are released: durably records that the directory is whole. */
MUST_USE err *settle_declare_whole(fill_directory *d);
/*
 * Removes every trace of the fill from a whole directory. It can be repeated after a crash. `main` may be
 * NULL, which leaves the hold.
 */
MUST_USE err *settle_clean_up(const char *data_directory, const fill_source *source, archive *main);
