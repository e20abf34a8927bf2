/* Finds, in a versioned bucket, when an archive that looks empty or damaged was last whole. */
#pragma once

#include "archive/archive.h"

typedef struct {
    size_t objects; /* that it needs, and that are deleted or overwritten; 0 if there is no sign of harm */
    instant last_whole; /* just before that began; 0 if there is no sign of harm */
} archive_harm;

/* With `met_damage`, an object that was overwritten with as many bytes counts too. */
MUST_USE err *archive_find_harm(archive *a, bool met_damage, archive_harm *out);
