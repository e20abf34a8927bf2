#include "recovery/branch/recipe.h"

#include <string.h>
#include <strings.h>

#include "archive/united.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"

#define LARGEST_RECIPE (128 * MIB)

static const char *const arrival_names[] = {
    [DATA_FIRST] = "first", [DATA_INSTANT] = "instant", [DATA_THIN] = "thin"};

err *branch_recipe_read_script(branch_recipe *recipe, const char *path)
{
    TRY(err_wrap(err_as(ERR_INVALID, file_read_all(path, &recipe->script)), "--after-start"));
    recipe->script_name = path_base(path);
    /* A pipe whose writer has failed looks just like this, and would open the branch unmasked. */
    if (strspn(buf_text(&recipe->script), " \t\r\n") == recipe->script.length)
        return err_new(ERR_INVALID, "--after-start: \"%s\" is empty", path);
    return NULL;
}

static json_t *encode_list(const strings *list)
{
    json_t *array = json_array();
    VEC_EACH (item, list)
        json_array_append_new(array, json_text(*item));
    return array;
}

err *branch_recipe_store(archive *branch, const new_server *server)
{
    const branch_recipe *recipe = server->recipe;
    AUTO_BUF buf text = {0}, stored = {0};
    AUTO_JSON json_t *head =
        json_pack("{so so so ss so so so so so so}", "ttl", json_u64((uint64_t)recipe->ttl), "script",
                  json_text(recipe->script_name), "database", json_text(recipe->database), "data",
                  arrival_names[server->data], "set", encode_list(&server->changes.set), "unset",
                  encode_list(&server->changes.unset), "listen_port", json_text(server->changes.listen_port),
                  "pg_bin", json_text(server->programs), "wal_dir", json_text(server->place.wal_directory),
                  "tablespace_mappings", encode_list(&server->place.tablespace_mappings));
    json_print(head, 0, &text);
    buf_putc(&text, '\n');
    buf_append(&text, buf_text(&recipe->script), recipe->script.length);
    TRY(wrap_bytes(archive_own_form(branch), text.data, text.length, &stored));
    return store_replace(archive_store(branch), RECIPE_KEY, stored.data, stored.length);
}

/* Whether one of these NAME or NAME=VALUE is about the same name as `item`. */
static bool names_the_same(const strings *list, const char *item)
{
    size_t length = strcspn(item, "=");
    VEC_EACH (other, list)
        if (strcspn(*other, "=") == length && strncasecmp(*other, item, length) == 0)
            return true;
    return false;
}

static void add_missing(const json_t *array, strings *list, const strings *opposite)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        const char *item = json_string_value(json_array_get(array, i));
        if (item && !names_the_same(list, item) && !names_the_same(opposite, item))
            strings_add(list, str_copy(item));
    }
}

static void default_to(const char **slot, const json_t *head, const char *member)
{
    *slot = *slot ? *slot : json_member_text(head, member);
}

static void complete_server(const json_t *head, new_server *server)
{
    config_changes *changes = &server->changes;
    for (size_t i = 0; i < COUNT_OF(arrival_names) && server->data == DATA_FIRST; i++)
        if (text_equal(arrival_names[i], json_member_text(head, "data")))
            server->data = (data_arrival)i;
    if (!names_the_same(&changes->set, "port"))
        default_to(&changes->listen_port, head, "listen_port");
    AUTO_STRINGS strings overruled = {0};
    VEC_EACH (name, &changes->unset)
        strings_add(&overruled, str_copy(*name));
    if (changes->listen_port)
        strings_add(&overruled, str_copy("port"));
    add_missing(json_object_get(head, "set"), &changes->set, &overruled);
    add_missing(json_object_get(head, "unset"), &changes->unset, &changes->set);
    add_missing(json_object_get(head, "tablespace_mappings"), &server->place.tablespace_mappings,
                &(strings){0});
    default_to(&server->programs, head, "pg_bin");
    default_to(&server->place.wal_directory, head, "wal_dir");
}

static err *decode(const buf *text, branch_recipe *recipe, new_server *server)
{
    size_t head_length = strcspn(buf_text(text), "\n");
    AUTO_BUF buf head = {0};
    uint64_t ttl = 0;
    if (head_length == text->length)
        return err_new(ERR_CORRUPT, "it is cut short");
    buf_append(&head, text->data, head_length);
    TRY(json_parse(&head, &recipe->loaded));
    const char *script_name = json_member_text(recipe->loaded, "script");
    if (script_name && (!path_is_plain(script_name) || strchr(script_name, '/')))
        return err_new(ERR_CORRUPT, "its script's name is a path");
    if (!recipe->script_name && script_name) {
        recipe->script_name = script_name;
        buf_append(&recipe->script, text->data + head_length + 1, text->length - head_length - 1);
    }
    if (recipe->ttl == 0 && json_member_u64(recipe->loaded, "ttl", &ttl))
        recipe->ttl = (double)MIN(ttl, UINT32_MAX);
    default_to(&recipe->database, recipe->loaded, "database");
    complete_server(recipe->loaded, server);
    return NULL;
}

static err *read_recipe(archive *member, void *unused, sink out)
{
    (void)unused;
    return archive_read(member, RECIPE_KEY, archive_own_form(member), out);
}

err *branch_recipe_load(archive *branch, branch_recipe *recipe, new_server *server)
{
    AUTO_BUF buf text = {0};
    collector into = {&text, LARGEST_RECIPE};
    err *e = archive_read_from_members(branch, read_recipe, NULL, collector_sink(&into));
    return e ? err_ignore(ERR_NOT_FOUND, e)
             : store_name_object(archive_store(branch), RECIPE_KEY, decode(&text, recipe, server));
}

void branch_recipe_free(branch_recipe *recipe)
{
    buf_free(&recipe->script);
    json_decref(recipe->loaded);
    *recipe = (branch_recipe){0};
}
