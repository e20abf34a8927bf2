/* The body of the script for a transaction that changed the catalog. */
#pragma once

#include "recovery/undo/script.h"

/* Both copies must run. It includes what `rows_undo` writes. */
MUST_USE err *schema_undo(copies *c, script *s);
