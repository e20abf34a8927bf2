/* The settings file that a server's hooks read, long after the command that wrote it has ended. */
#pragma once

#include "cmd/settings/settings.h"

typedef enum {
    SAVED_FOR_COPY,    /* needs the archive only until its recovery ends */
    SAVED_FOR_SERVER,  /* needs it for good */
    SAVED_FOR_PATRONI, /* likewise, but runs in the environment that we were given */
} saved_for;

/*
 * The text of that file, with secrets in it, and the variables that would override it. ERR_INVALID if a
 * server that needs the archive for good would have no credentials that last. `a` may be NULL.
 */
MUST_USE err *saved_settings_for_server(const settings *s, archive *a, saved_for use,
                                        const char *data_directory, buf *out, strings *hidden_variables);
/*
 * The same for `init`, once it has claimed the archive, which gets the policy. `predecessor` may be NULL, or
 * the archive that the server had before, whose policy a new one inherits.
 */
MUST_USE err *saved_settings_for_init(const settings *s, archive *a, const char *data_directory,
                                      const char *predecessor, buf *out);
