/* WAL-G's storage tools. They know objects, and nothing of backups or WAL. */
#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "upkeep/setup/probe.h"
#include "wal/objects/raw_objects.h"

typedef struct {
    const char *first, *second;
    strings keys;
    object_layers layers;
    bool recursive, force, from_stdin;
} st_arguments;

#define AT(field) offsetof(st_arguments, field)
#define KEY_ARGUMENT                                                                                         \
    {                                                                                                        \
        "KEY", 0, OPTION_TEXT, AT(first), .positional = true, .required = true,                              \
                                          .help = "the object, relative to the archive"                      \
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

static err *run_ls(invocation *call)
{
    static const char *const headings[] = {"type", "size", "last modified", "name"};
    const st_arguments *given = call->arguments;
    AUTO_LISTING store_listing objects = {0};
    TRY(objects_list(call->archive, given->first, given->recursive, &objects));
    table t = {.columns = COUNT_OF(headings)};
    for (size_t i = 0; i < COUNT_OF(headings); i++)
        table_add(&t, "%s", headings[i]);
    VEC_EACH (object, &objects) {
        bool is_folder = text_ends_with(object->key, "/");
        table_add(&t, "%s", is_folder ? "dir" : "obj");
        table_add(&t, "%" PRIu64, object->size);
        table_add(&t, "%s",
                  is_folder ? "0001-01-01 00:00:00 +0000 UTC" : format_as_go(object->modified).text);
        table_add(&t, "%s", object->key);
    }
    table_say(&t);
    return NULL;
}

static const option ls_options[] = {
    {"FOLDER", 0, OPTION_TEXT, AT(first), .positional = true, .help = "(default: the archive itself)"},
    {"recursive", 'r', OPTION_SWITCH, AT(recursive), .help = "list the objects at any depth"},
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

static err *write_stdout(void *unused, const void *data, size_t length)
{
    (void)unused;
    return fwrite(data, 1, length, stdout) == length ? NULL : err_errno("write the result");
}

static err *run_cat(invocation *call)
{
    const st_arguments *given = call->arguments;
    return object_read(call->archive, given->first, given->layers, (sink){write_stdout, NULL});
}

static const option cat_options[] = {
    KEY_ARGUMENT,
    {"decrypt", 0, OPTION_SWITCH, AT(layers.cipher), .help = "decrypt it, if it is encrypted"},
    {"decompress", 0, OPTION_SWITCH, AT(layers.codec), .help = "decompress it, by its extension"},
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
    return object_get(call->archive, given->first, given->layers, given->second);
}

static const option get_options[] = {
    KEY_ARGUMENT,
    {"DESTINATION", 0, OPTION_PATH, AT(second), .positional = true, .required = true,
     .help = "a new file, or a directory"},
    {"decrypt", 0, OPTION_SWITCH, AT(layers.cipher), .fallback = "on",
     .help = "decrypt it, if it is encrypted"},
    {"decompress", 0, OPTION_SWITCH, AT(layers.codec), .fallback = "on",
     .help = "decompress it, by its extension"},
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

static err *run_put(invocation *call)
{
    const st_arguments *given = call->arguments;
    if (given->from_stdin == (given->second != NULL))
        return err_new(ERR_INVALID, "give either a file and a key, or --read-stdin and a key");
    return object_put(call->archive, given->from_stdin ? NULL : given->first,
                      given->from_stdin ? given->first : given->second, given->layers, given->force);
}

static const option put_options[] = {
    {"FILE", 0, OPTION_TEXT, AT(first), .positional = true, .required = true,
     .help = "left out with --read-stdin"},
    {"KEY", 0, OPTION_TEXT, AT(second), .positional = true, .help = "the codec's extension is added to it"},
    {"read-stdin", 's', OPTION_SWITCH, AT(from_stdin), .help = "store the standard input"},
    {"force", 'f', OPTION_SWITCH, AT(force), .help = "replace an object that exists"},
    {"encrypt", 0, OPTION_SWITCH, AT(layers.cipher), .fallback = "on",
     .help = "encrypt it, if there is a key"},
    {"compress", 0, OPTION_SWITCH, AT(layers.codec), .fallback = "on", .help = "compress it"},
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

static err *run_rm(invocation *call)
{
    size_t count = 0;
    TRY(objects_remove(call->archive, ((const st_arguments *)call->arguments)->first, &count));
    log_info("removed %zu object(s)", count);
    return NULL;
}

static const option rm_options[] = {KEY_ARGUMENT, {0}};

const command st_rm_command = {
    .name = "st rm",
    .summary = "remove an object or a folder; prefer expire",
    .details = "Removes it at once, whatever needs it. `expire` and `delete` keep the archive restorable.",
    .example = "st rm dumps/globals.sql.zst",
    .options = rm_options,
    .run = run_rm,
    ST_COMMAND,
};

static err *run_check_read(invocation *call)
{
    TRY(objects_check_read(call->archive, &((const st_arguments *)call->arguments)->keys));
    log_info("Read check OK");
    return NULL;
}

static const option check_read_options[] = {
    {"KEY...", 0, OPTION_LIST, AT(keys), .positional = true, .help = "objects that must exist"},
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

static err *run_check_write(invocation *call)
{
    TRY(setup_probe_store(call->archive));
    log_info("Write check OK");
    return NULL;
}

static const option no_options[] = {{0}};

const command st_check_write_command = {
    .name = "st check write",
    .summary = "check that the store can be written; prefer check",
    .details = "Writes, reads, lists and removes a small object.",
    .example = "st check write",
    .options = no_options,
    .run = run_check_write,
    ST_COMMAND,
};
