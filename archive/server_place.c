#include "archive/server_place.h"

#include "archive/state.h"
#include "base/mem.h"
#include "base/process.h"
#include "base/text.h"

server_place server_place_here(const char *data_directory)
{
    AUTO_FREE char *host = process_host_name();
    /* As it will be after a round trip through JSON. */
    return (server_place){text_as_utf8(host), data_directory ? text_as_utf8(data_directory) : NULL};
}

server_place server_place_copy(const server_place *place)
{
    return (server_place){str_copy(place->host), str_copy(place->data_directory)};
}

bool server_place_equal(const server_place *a, const server_place *b)
{
    return text_equal(a->host, b->host) && text_equal(a->data_directory, b->data_directory);
}

char *server_place_describe(const server_place *place)
{
    const char *host = place->host ? place->host : "an unknown host";
    return place->data_directory ? str_format("%s in \"%s\"", host, place->data_directory) : str_copy(host);
}

void server_place_free(server_place *place)
{
    str_replace(&place->host, NULL);
    str_replace(&place->data_directory, NULL);
}

void server_place_put(const server_place *place, json_t *object)
{
    json_object_set_new(object, "host", json_text(place->host));
    json_object_set_new(object, "data_directory", json_text(place->data_directory));
}

server_place server_place_get(const json_t *object)
{
    return (server_place){str_copy(json_member_text(object, "host")),
                          str_copy(json_member_text(object, "data_directory"))};
}
