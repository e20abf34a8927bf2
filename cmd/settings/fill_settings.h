/* The settings file of an unfinished directory's filler. Unlike a server's, it keeps flags that tune a run.
 */
#pragma once

#include "cmd/settings/settings.h"
#include "recovery/instant/filler.h"

/* Puts the flags of these groups into the file's text. `*changed` says whether there were any. */
MUST_USE err *fill_settings_add_flags(const settings *s, unsigned groups, buf *text, bool *changed);
/* A `settings_reader`. The file outranks the environment. */
MUST_USE err *fill_settings_read(const char *file, settings_user use, const char *data_directory);
/*
 * Takes over the flags in `given`, and the file `replacement` unless that is NULL. If the archive refuses the
 * saved secrets, it takes those of the environment. A running filler notices, and starts again.
 */
MUST_USE err *fill_settings_change(const settings *given, const char *replacement,
                                   const char *data_directory);
