/*
 * The process that brings an unfinished directory's pages. It stays for as long as the server or a `wal-c
 * fill` does, and until the directory is whole.
 */
#pragma once

#include "archive/archive.h"

/* Reads a settings file, and calls `use` with the archive that it describes. */
typedef err *(*settings_user)(const archive_config *config, const char *data_directory);
typedef err *(*settings_reader)(const char *file, settings_user use, const char *data_directory);

/* Opens the main archive, whichever branch the settings name. It changes `config`, and borrows it. */
MUST_USE err *filler_open_archive(archive_config *config, archive **out);
/* Starts one in the background, unless one is running. The process must have no other thread. */
MUST_USE err *filler_start(const char *data_directory, settings_reader read_settings);
/* Runs this program to start one. */
MUST_USE err *filler_spawn(const char *data_directory);
/* Removes the directory's hold on its backup. */
MUST_USE err *filler_give_up_hold(const char *data_directory, settings_reader read_settings);
