/*
 * Keeps what steers one recovery from outliving it.
 *
 * A target that stayed in postgresql.auto.conf would stop the next replica that is made from this server.
 * Keeping such settings in an included file is not enough, because ALTER SYSTEM writes what is included into
 * postgresql.auto.conf itself. It keeps their order, though. So they stand between two markers, and the
 * server's recovery_end_command removes that block however the server is promoted.
 */
#pragma once

#include "base/buf.h"

/* Appends `settings` as such a block, together with the command that removes it. */
void recovery_block_append(buf *automatic, const buf *settings);
void recovery_block_remove(buf *automatic);

/* Removes the block, and the files with secrets that only the recovery needed. It can be repeated. */
MUST_USE err *recovery_end(const char *data_directory);
/* The same if a block has outlived its recovery: the server crashed first, or had another command. */
MUST_USE err *recovery_end_if_missed(const char *data_directory);
