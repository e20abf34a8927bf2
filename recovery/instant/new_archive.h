/* Letting an unfinished directory reach its backup by other settings, or in another archive. */
#pragma once

#include "archive/archive.h"

/* Fails unless these settings can read the very backup that the directory was restored from. */
MUST_USE err *new_archive_try(archive_config *config, const char *data_directory);
/* Moves the directory's hold, and calls `save` while both archives have one. `from` may be NULL. */
MUST_USE err *new_archive_switch(archive_config *from, archive_config *to, const char *data_directory,
                                 task_function save, void *argument);
