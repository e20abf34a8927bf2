/* This host's files as they will be once a data directory is filled, which is before anything is copied. */
#pragma once

#include "postgres/conf.h"

typedef struct {
    const char *data_directory;
    conf_reader source; /* of what goes into it, by relative paths */
    err *failure;       /* the source's first error, which a check may have mistaken for a missing file */
} future_files;

conf_reader future_files_reader(future_files *files);
/* A source that is a directory on this host. */
conf_reader directory_reader(const char *directory);
/* A source that has only a postgresql.conf, with this text. */
conf_reader lone_config_reader(const buf *text);
