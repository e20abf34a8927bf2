/* Giving up, by hand, the hold of an unfinished directory that no longer exists. */
#pragma once

#include "archive/fill_hold.h"

/*
 * Appends the hold of this name to `out`, and removes it if `confirm` is set. A directory that is on this
 * host and still unfinished is refused. Free `out` after a failure too.
 */
MUST_USE err *delete_hold(archive *a, const char *name, bool confirm, fill_holds *out);
