/*
 * Making a Debian cluster's data directory free for a restore.
 *
 * On a new node the cluster is either missing, or is the running, empty one that apt has made. The first is
 * created, and its initdb output deleted. The second, which is called the stock cluster here, is stopped and
 * its directory is moved aside, never deleted, and only if it holds nothing that anybody made. Both are
 * undone if the restore then writes nothing, as when its plan is refused.
 */
#pragma once

#include "postgres/debian.h"

typedef struct {
    bool created;
    bool is_in_folder;     /* below its real data directory, until `vacancy_make` */
    char *wal_directory;   /* that pg_createcluster gave it, if any */
    char *stock_directory; /* where the stock cluster's files are now */
    bool stock_was_running;
} vacancy;

/*
 * ERR_CONFLICT or ERR_INVALID unless `vacancy_create` can be tried. Gives the directory that it would have.
 */
MUST_USE err *vacancy_plan_creation(const debian_cluster *c, const char *data_directory, char **chosen);
/* `data_directory` may be NULL. Root may call it, and must then call `vacancy_make` as the owner. */
MUST_USE err *vacancy_create(debian_cluster *c, const char *data_directory, vacancy *v);
/* Whether the directory holds a stock cluster. ERR_CONFLICT, with advice, if it holds any other. */
MUST_USE err *vacancy_find_stock(const debian_cluster *c, bool *is_there);
MUST_USE err *vacancy_make(debian_cluster *c, vacancy *v);
/* Undoes the above if the restore failed and the directory is still empty. Frees `v`. */
void vacancy_end(const debian_cluster *c, vacancy *v, bool succeeded);
