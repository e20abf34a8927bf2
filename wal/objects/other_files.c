#include "wal/objects/other_files.h"

#include <string.h>

#include "archive/wal_objects.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/pg_wal.h"
#include "wal/objects/raw_objects.h"
#include "wal/objects/role.h"

static const object_layers both_layers = {true, true};

bool wal_file_is_other(const char *path)
{
    wal_name name;
    return !wal_name_parse(path_base(path), &name);
}

bool other_file_is_asked_for(const char *name, const char *destination)
{
    return wal_file_is_other(name) && !text_starts_with(path_base(destination), "RECOVERY");
}

/* Readers go by what precedes a dot, so "SEGMENT.gz" would stand in for the segment or for one of its marks.
 */
static err *check_name(const char *name)
{
    wal_name parsed;
    AUTO_FREE char *stem = str_copy_n(name, strcspn(name, "."));
    bool passes_for_wal = wal_name_parse(stem, &parsed) || strstr(name, ".history.");
    if (*stem && !strchr(name, '/') && !passes_for_wal)
        return NULL;
    return err_new(ERR_INVALID, "\"%s\" is not the name of a WAL file, and no other file may have it", name);
}

/* Leaves `*key` NULL if it is stored in no codec. */
static err *find(archive *a, const char *name, char **key)
{
    AUTO_FREE char *prefix = wal_object_key(name, CODEC_NONE);
    AUTO_LISTING store_listing stored = {0};
    TRY(check_name(name));
    TRY(store_list(archive_store(a), &(store_query){.prefix = prefix, .shallow = true}, &stored));
    for (codec c = 0; c < CODEC_COUNT && !*key; c++) {
        AUTO_FREE char *candidate = wal_object_key(name, c);
        *key = store_listing_find(&stored, candidate) ? str_copy(candidate) : NULL;
    }
    return NULL;
}

static err *check_equal(archive *a, const char *key, const char *path)
{
    bool is_equal = false;
    TRY(object_equals_file(a, key, path, &is_equal));
    if (is_equal)
        return NULL;
    return err_new(ERR_CONFLICT, "%s/%s has other content than \"%s\"", archive_location(a), key, path);
}

static err *push(archive *a, const char *path)
{
    AUTO_FREE char *key = NULL;
    AUTO_FREE char *stem = wal_object_key(path_base(path), CODEC_NONE);
    AUTO_FREE char *data_directory = wal_file_data_directory(path);
    TRY(role_check_writer(a, data_directory));
    log_warning("\"%s\" is no file that PostgreSQL archives, so its content is not checked", path);
    TRY(find(a, path_base(path), &key));
    return key ? check_equal(a, key, path) : object_put(a, path, stem, both_layers, false);
}

static err *fetch(archive *a, const char *name, const char *destination, bool *found)
{
    AUTO_FREE char *key = NULL;
    TRY(find(a, name, &key));
    *found = key != NULL;
    return key ? object_get(a, key, both_layers, destination) : NULL;
}

err *other_file_push(const archive_config *config, const char *path)
{
    archive *a = NULL;
    TRY(archive_open(config, &a));
    err *e = push(a, path);
    archive_close(a);
    return e;
}

err *other_file_fetch(const archive_config *config, const char *name, const char *destination, bool *found)
{
    archive *a = NULL;
    TRY(archive_open(config, &a));
    err *e = fetch(a, name, destination, found);
    archive_close(a);
    return e;
}
