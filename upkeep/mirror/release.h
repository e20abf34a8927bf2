/* Ending the mirroring of the archives that leave the list. They stay whole archives. */
#pragma once

#include "archive/archive.h"

/*
 * Before the policy is changed to this host's own list: each mirror that it leaves out gives back the WAL
 * that only it has, and stops taking more. One that does not answer is given up with a warning.
 */
MUST_USE err *mirrors_release_others(archive *first);
