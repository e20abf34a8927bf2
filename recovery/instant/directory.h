/* An unfinished directory's map, opened by the directory's path and with errors that explain themselves. */
#pragma once

#include "base/err.h"
#include "fillmap/file.h"

typedef struct {
    const char *path; /* borrowed */
    fill_map map;
} fill_directory;

/* ERR_NOT_FOUND if it has no map. Close `out` after a failure too. */
MUST_USE err *fill_directory_open(const char *path, bool writable, fill_directory *out);
/* Opens it for writing, with the live state. */
MUST_USE err *fill_directory_join(const char *path, fill_directory *out);
void fill_directory_close(fill_directory *d);
#define AUTO_FILL_DIRECTORY __attribute__((cleanup(fill_directory_close)))

/* Of the pages that are not yet durable here. */
uint64_t fill_directory_missing_bytes(const fill_directory *d);
/* Waits for the filler to leave, and takes its role, so that no other starts until `d` is closed. */
MUST_USE err *fill_directory_displace_filler(fill_directory *d, double seconds);

/* These turn the result of a function of fillmap/ into an error. 0 gives NULL. */
MUST_USE err *fill_map_error(const fill_directory *d, int error);
MUST_USE err *fill_file_error(const fill_directory *d, size_t file, int error);

/* Removes the guards, which may be gone already. */
MUST_USE err *fill_guards_remove(const char *data_directory);
/* Removes the folder with the state, likewise. */
MUST_USE err *fill_state_remove(const char *data_directory);
