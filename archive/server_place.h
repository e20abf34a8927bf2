/* Where a server runs, as recorded in the archive for messages. */
#pragma once

#include "base/json.h"

/* Either string is NULL if it is not known. */
typedef struct {
    char *host, *data_directory;
} server_place;

/* This host, and the directory if it is not NULL. */
server_place server_place_here(const char *data_directory);
server_place server_place_copy(const server_place *place);
bool server_place_equal(const server_place *a, const server_place *b);
/* Such as `db1 in "/nvme/pg"`. The caller frees it. */
char *server_place_describe(const server_place *place);
void server_place_free(server_place *place);
/* As the members "host" and "data_directory". */
void server_place_put(const server_place *place, json_t *object);
server_place server_place_get(const json_t *object);
