/* WAL-G's storage tools. They know objects, and nothing of backups or WAL. */
#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "cmd/cli/output.h"
#include "cmd/commands/st_target.h"
#include "upkeep/setup/probe.h"
#include "wal/objects/raw_objects.h"

typedef struct {
    const char *first, *second, *target, *version;
    strings keys;
    object_layers layers;
    bool recursive, force, from_stdin, is_pattern, all_versions;
} st_arguments;

#define AT(field) offsetof(st_arguments, field)
#define KEY_ARGUMENT                                                                                         \
    {                                                                                                        \
        "KEY", 0, OPTION_TEXT, AT(first), .positional = true, .required = true,                              \
                                          .help = "the object, relative to the archive"                      \
    }
/* clang-format off */
#define TARGET_OPTION \
    {"target", 't', OPTION_TEXT, AT(target), .value = "NAME", .fallback = "default", \
     .help = "a mirror, a failover storage, default for the archive itself, or all"}
#define GLOB_OPTION {"glob", 'g', OPTION_SWITCH, AT(is_pattern), .help = "take *, ? and [...] as a shell does"}
/* clang-format on */
/* Defines a command's `run`, which calls `each` for the storages that --target names. */
#define ON_STORAGES(run, each)                                                                               \
    static err *run(invocation *call)                                                                        \
    {                                                                                                        \
        return st_on_storages(call, ((const st_arguments *)call->arguments)->target, each);                  \
    }
#define ST_COMMAND .group = "Objects", .arguments_size = sizeof(st_arguments)

/* As Go prints a time, which gives the column four words. */
static label format_as_go(instant when)
{
    label text = format_instant(when);
    char *separator = strchr(text.text, 'T');
    if (separator)
        *separator = ' ';
    return label_of("%.*s +0000 UTC", (int)strcspn(text.text, "Z"), text.text);
}

static table table_of_objects(bool has_versions)
{
    static const char *const headings[] = {"type", "size", "last modified", "name", "version", "state"};
    table t = {.columns = has_versions ? 6 : 4};
    for (size_t i = 0; i < t.columns; i++)
        table_add(&t, "%s", headings[i]);
    return t;
}

static void add_object(table *t, const store_object *object)
{
    bool is_folder = text_ends_with(object->key, "/");
    table_add(t, "%s", is_folder ? "dir" : "obj");
    table_add(t, "%" PRIu64, object->size);
    table_add(t, "%s", is_folder ? "0001-01-01 00:00:00 +0000 UTC" : format_as_go(object->modified).text);
    table_add(t, "%s", object->key);
}

static void say_objects(const store_listing *objects)
{
    table t = table_of_objects(false);
    VEC_EACH (object, objects)
        add_object(&t, object);
    table_say(&t);
}

/* The folders come from `objects`. */
static void say_versions(const store_listing *objects, const store_versions *versions)
{
    table t = table_of_objects(true);
    VEC_EACH (object, objects) {
        if (!text_ends_with(object->key, "/"))
            continue;
        add_object(&t, object);
        table_add(&t, "%s", "");
        table_add(&t, "%s", "");
    }
    VEC_EACH (version, versions) {
        add_object(&t, &(store_object){version->key, version->size, version->modified});
        table_add(&t, "%s", version->id ? version->id : "");
        table_add(&t, "%s%s%s", version->is_current ? "LATEST" : "",
                  version->is_current && version->is_deletion ? " " : "",
                  version->is_deletion ? "DELETE" : "");
    }
    table_say(&t);
}

static err *list_folder(archive *a, const st_arguments *given, const char *folder)
{
    AUTO_LISTING store_listing objects = {0};
    AUTO_VERSIONS store_versions versions = {0};
    TRY(objects_list(a, folder, given->recursive, &objects));
    TRY(given->all_versions ? objects_list_versions(a, folder, given->recursive, &versions) : NULL);
    if (versions.count > 0)
        say_versions(&objects, &versions);
    else
        say_objects(&objects);
    return NULL;
}

static err *list(archive *a, const void *arguments)
{
    const st_arguments *given = arguments;
    AUTO_STRINGS strings folders = {0};
    if (!given->is_pattern || !given->first || text_equal(given->first, "/"))
        return list_folder(a, given, given->first);
    AUTO_FREE char *pattern = str_format("%s/", given->first);
    TRY(objects_match(a, pattern, &folders));
    VEC_EACH (folder, &folders) {
        say("%s:", *folder);
        TRY(list_folder(a, given, *folder));
        putchar('\n');
    }
    return NULL;
}
ON_STORAGES(run_ls, list)

static const option ls_options[] = {
    {"FOLDER", 0, OPTION_TEXT, AT(first), .positional = true, .help = "(default: the archive itself)"},
    {"recursive", 'r', OPTION_SWITCH, AT(recursive), .help = "list the objects at any depth"},
    {"all-versions", 0, OPTION_SWITCH, AT(all_versions),
     .help = "also list old versions and deletions, in a versioned bucket"},
    GLOB_OPTION,
    TARGET_OPTION,
    {0},
};

const command st_ls_command = {
    .name = "st ls",
    .summary = "list objects",
    .details = "Lists a folder of the archive, with the columns of WAL-G.",
    .example = "st ls wal_005",
    .options = ls_options,
    .run = run_ls,
    ST_COMMAND,
};

static err *describe(archive *a, const void *arguments)
{
    AUTO_LISTING store_listing alone = {0};
    TRY(object_stat(a, ((const st_arguments *)arguments)->first, &alone));
    say_objects(&alone);
    return NULL;
}
ON_STORAGES(run_stat, describe)

static const option stat_options[] = {KEY_ARGUMENT, TARGET_OPTION, {0}};

const command st_stat_command = {
    .name = "st stat",
    .summary = "show one object's size and time",
    .details = "Prints the object as `st ls` does, and fails if there is none.",
    .example = "st stat wal_005/00000002.history.zst",
    .options = stat_options,
    .run = run_stat,
    ST_COMMAND,
};

/* The key as it was typed, or with --glob all that match it. */
static err *named_keys(archive *a, const st_arguments *given, strings *keys)
{
    if (given->is_pattern)
        return objects_match(a, given->first, keys);
    strings_add(keys, str_copy(given->first));
    return NULL;
}

static err *write_stdout(void *unused, const void *data, size_t length)
{
    (void)unused;
    return fwrite(data, 1, length, stdout) == length ? NULL : err_errno("write the result");
}

static err *print(archive *a, const void *arguments)
{
    const st_arguments *given = arguments;
    AUTO_STRINGS strings keys = {0};
    TRY(named_keys(a, given, &keys));
    VEC_EACH (key, &keys)
        if (!given->is_pattern || !text_ends_with(*key, "/"))
            TRY(object_read(a, *key, given->layers, (sink){write_stdout, NULL}));
    return NULL;
}
ON_STORAGES(run_cat, print)

static const option cat_options[] = {
    KEY_ARGUMENT,
    {"decrypt", 0, OPTION_SWITCH, AT(layers.cipher), .help = "decrypt it, if it is encrypted"},
    {"decompress", 0, OPTION_SWITCH, AT(layers.codec), .help = "decompress it, by its extension"},
    GLOB_OPTION,
    TARGET_OPTION,
    {0},
};

const command st_cat_command = {
    .name = "st cat",
    .summary = "print an object",
    .details = "Writes an object to stdout, as it is stored unless the options say otherwise.",
    .example = "st cat wal_005/00000002.history.zst --decrypt --decompress",
    .options = cat_options,
    .run = run_cat,
    ST_COMMAND,
};

static err *run_get(invocation *call)
{
    const st_arguments *given = call->arguments;
    archive *a = NULL;
    TRY(st_open_storage(call->archive, given->target, &a));
    return object_get(a, given->first, given->layers, given->second);
}

static const option get_options[] = {
    KEY_ARGUMENT,
    {"DESTINATION", 0, OPTION_PATH, AT(second), .positional = true, .required = true,
     .help = "a new file, or a directory"},
    {"decrypt", 0, OPTION_SWITCH, AT(layers.cipher), .fallback = "on",
     .help = "decrypt it, if it is encrypted"},
    {"decompress", 0, OPTION_SWITCH, AT(layers.codec), .fallback = "on",
     .help = "decompress it, by its extension"},
    {"target", 't', OPTION_TEXT, AT(target), .value = "NAME", .fallback = "default",
     .help = "a mirror, a failover storage, or default for the archive itself"},
    {0},
};

const command st_get_command = {
    .name = "st get",
    .summary = "download an object",
    .details = "Writes an object's content to a file that does not exist yet.",
    .example = "st get wal_005/000000010000000000000042.zst /tmp/000000010000000000000042",
    .options = get_options,
    .run = run_get,
    ST_COMMAND,
};

static err *put(archive *a, const void *arguments)
{
    const st_arguments *given = arguments;
    if (given->from_stdin == (given->second != NULL))
        return err_new(ERR_INVALID, "give either a file and a key, or --read-stdin and a key");
    if (given->from_stdin && text_equal(given->target, EVERY_STORAGE))
        return err_new(ERR_INVALID, "the standard input can be read only once, so name one --target");
    return object_put(a, given->from_stdin ? NULL : given->first,
                      given->from_stdin ? given->first : given->second, given->layers, given->force);
}
ON_STORAGES(run_put, put)

static const option put_options[] = {
    {"FILE", 0, OPTION_TEXT, AT(first), .positional = true, .required = true,
     .help = "left out with --read-stdin"},
    {"KEY", 0, OPTION_TEXT, AT(second), .positional = true, .help = "the codec's extension is added to it"},
    {"read-stdin", 's', OPTION_SWITCH, AT(from_stdin), .help = "store the standard input"},
    {"force", 'f', OPTION_SWITCH, AT(force), .help = "replace an object that exists"},
    {"encrypt", 0, OPTION_SWITCH, AT(layers.cipher), .fallback = "on",
     .help = "encrypt it, if there is a key"},
    {"compress", 0, OPTION_SWITCH, AT(layers.codec), .fallback = "on", .help = "compress it"},
    TARGET_OPTION,
    {0},
};

const command st_put_command = {
    .name = "st put",
    .summary = "upload a file",
    .details = "Stores any file, with none of the checks of wal-push.",
    .example = "st put globals.sql dumps/globals.sql",
    .options = put_options,
    .run = run_put,
    ST_COMMAND,
};

static bool has_key_in(const strings *keys, const char *folder)
{
    VEC_EACH (key, keys)
        if (text_starts_with(*key, folder))
            return true;
    return false;
}

/* A pattern does so by matching the two folders, or by ending in a star within both. */
static bool empties_archive(const char *pattern, const strings *keys)
{
    const char *slash = strrchr(pattern, '/');
    if (slash && text_consists_of(slash + 1, "*"))
        return has_key_in(keys, WAL_FOLDER) && has_key_in(keys, BACKUP_FOLDER);
    return strings_contain(keys, WAL_FOLDER) && strings_contain(keys, BACKUP_FOLDER);
}

static err *remove_named(archive *a, const void *arguments)
{
    const st_arguments *given = arguments;
    AUTO_STRINGS strings keys = {0};
    bool is_for_good = given->all_versions || given->version;
    size_t total = 0;
    if (given->version && (given->all_versions || given->is_pattern))
        return err_new(ERR_INVALID, "--version-id cannot go with --all-versions or --glob");
    TRY(named_keys(a, given, &keys));
    if (given->is_pattern && empties_archive(given->first, &keys))
        return err_hint(err_new(ERR_INVALID, "\"%s\" matches all of the WAL and the backups", given->first),
                        "`wal-c delete everything` empties an archive");
    VEC_EACH (key, &keys) {
        size_t count = 0;
        TRY(is_for_good ? objects_remove_versions(a, *key, given->version, &count)
                        : objects_remove(a, *key, &count));
        total += count;
    }
    log_info("removed %zu %s(s)", total, is_for_good ? "version" : "object");
    return NULL;
}
ON_STORAGES(run_rm, remove_named)

static const option rm_options[] = {
    KEY_ARGUMENT,
    {"all-versions", 0, OPTION_SWITCH, AT(all_versions),
     .help = "remove every version too, so that nothing can bring it back"},
    {"version-id", 0, OPTION_TEXT, AT(version), .value = "ID", .help = "remove only this version, for good"},
    GLOB_OPTION,
    TARGET_OPTION,
    {0},
};

const command st_rm_command = {
    .name = "st rm",
    .summary = "remove an object or a folder; prefer expire",
    .details = "Removes it at once, whatever needs it. `expire` and `delete` keep the archive restorable.",
    .example = "st rm dumps/globals.sql.zst",
    .options = rm_options,
    .run = run_rm,
    ST_COMMAND,
};

static err *check_read(archive *a, const void *arguments)
{
    TRY(objects_check_read(a, &((const st_arguments *)arguments)->keys));
    log_info("Read check OK");
    return NULL;
}
ON_STORAGES(run_check_read, check_read)

static const option check_read_options[] = {
    {"KEY...", 0, OPTION_LIST, AT(keys), .positional = true, .help = "objects that must exist"},
    TARGET_OPTION,
    {0},
};

const command st_check_read_command = {
    .name = "st check read",
    .summary = "check that the store can be listed",
    .details = "Writes nothing, so it suits credentials that only read.",
    .example = "st check read",
    .options = check_read_options,
    .run = run_check_read,
    ST_COMMAND,
};

static err *check_write(archive *a, const void *unused)
{
    (void)unused;
    TRY(setup_probe_store(a));
    log_info("Write check OK");
    return NULL;
}
ON_STORAGES(run_check_write, check_write)

static const option check_write_options[] = {TARGET_OPTION, {0}};

const command st_check_write_command = {
    .name = "st check write",
    .summary = "check that the store can be written; prefer check",
    .details = "Writes, reads, lists and removes a small object.",
    .example = "st check write",
    .options = check_write_options,
    .run = run_check_write,
    ST_COMMAND,
};
