#include "recovery/host/future_files.h"

#include "base/path.h"
#include "base/text.h"
#include "recovery/host/server_config.h"

static err *note_failure(future_files *files, err *e)
{
    if (e && !files->failure && !err_is(e, ERR_NOT_FOUND) && !err_is(e, ERR_INVALID))
        files->failure = err_new(err_is(e, ERR_CANCELLED) ? ERR_CANCELLED : ERR_SYSTEM, "%s", err_message(e));
    return e;
}

/* Asking a source again after it has failed would take all its retries again. */
static err *read_file(void *context, const char *path, buf *content)
{
    future_files *files = context;
    AUTO_FREE char *inside = conf_path_inside(files->data_directory, path);
    if (!inside)
        return conf_local_files.read(NULL, path, content);
    return files->failure ? err_new(ERR_SYSTEM, "%s", err_message(files->failure))
                          : note_failure(files, files->source.read(files->source.context, inside, content));
}

static err *list_files(void *context, const char *directory, strings *names)
{
    future_files *files = context;
    AUTO_FREE char *inside = conf_path_inside(files->data_directory, directory);
    if (!inside)
        return conf_local_files.list(NULL, directory, names);
    return files->failure ? err_new(ERR_SYSTEM, "%s", err_message(files->failure))
                          : note_failure(files, files->source.list(files->source.context, inside, names));
}

conf_reader future_files_reader(future_files *files)
{
    return (conf_reader){read_file, list_files, files, .reaches_this_host = true};
}

static err *read_below(void *directory, const char *name, buf *content)
{
    AUTO_FREE char *path = path_join(directory, name);
    return conf_local_files.read(NULL, path, content);
}

static err *list_below(void *directory, const char *name, strings *names)
{
    AUTO_FREE char *path = path_join(directory, name);
    return conf_local_files.list(NULL, path, names);
}

conf_reader directory_reader(const char *directory)
{
    return (conf_reader){read_below, list_below, (void *)directory};
}

static err *read_lone(void *text, const char *path, buf *content)
{
    if (!text_equal(path, MAIN_CONFIG_FILE))
        return err_new(ERR_NOT_FOUND, "\"%s\" is not known yet", path);
    buf_puts(content, buf_text(text));
    return NULL;
}

static err *list_lone(void *text, const char *directory, strings *names)
{
    (void)text, (void)names;
    return err_new(ERR_NOT_FOUND, "\"%s\" is not known yet", directory);
}

conf_reader lone_config_reader(const buf *text)
{
    return (conf_reader){read_lone, list_lone, (void *)text};
}
