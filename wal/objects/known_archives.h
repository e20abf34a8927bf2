/*
 * A server remembers, in its data directory, each archive that it has written to. An archive that is gone
 * then cannot pass for one that has not begun: a directory whose disk is not mounted looks just like a new
 * one, and what was stored there would be hidden by the next mount.
 */
#pragma once

#include "archive/archive.h"

#define ARCHIVES_FILE "wal-c.archives"

/* ERR_INVALID if the server has written to this archive, and it is no longer there. */
MUST_USE err *known_archives_refuse_vanished(archive *a, const char *data_directory);
/* Does nothing unless it is a server's directory. */
MUST_USE err *known_archives_add(const archive *a, const char *data_directory);
/* For an archive that was emptied on purpose, which the server may then begin again. */
MUST_USE err *known_archives_forget(const archive *a, const char *data_directory);
