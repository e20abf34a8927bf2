/*
 * Giving a Debian cluster the configuration that a restore has left in its data directory.
 *
 * Debian's service reads /etc/postgresql/VERSION/NAME and never looks in the data directory, so without this
 * step it would start the restored data with the stock settings. What says where the cluster lives stays as
 * this host has it. Whatever is replaced is kept in a folder replaced-TIME there. Where the backup has no
 * such file, as WAL-G's of a Debian cluster have none, the host's stays.
 *
 * For any other directory, these functions do nothing.
 */
#pragma once

#include "base/buf.h"
#include "base/mem.h"

/* For the plan: whether the cluster can take a server of this version. */
MUST_USE err *cluster_files_check(const char *data_directory, int major_version);
/* Where the server's hooks find their settings. The caller frees it. */
char *cluster_files_settings_path(const char *data_directory, bool keep_inside);
/* Before other settings are written to that path: keeps those that a cluster has there. */
MUST_USE err *cluster_files_keep_settings(const char *path, const buf *replacement);
/* Moves the files. Adds what does not come back to `notes`. */
MUST_USE err *cluster_files_install(const char *data_directory, strings *notes);
