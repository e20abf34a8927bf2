#include "recovery/clone/preview.h"

#include "backup/format/layout.h"
#include "base/path.h"
#include "postgres/server_files.h"
#include "recovery/host/future_files.h"

typedef struct {
    conf_reader server;
    const source *saved;
} source_files;

static err *read_file(void *context, const char *path, buf *content)
{
    const source_files *files = context;
    VEC_EACH (entry, &files->saved->entries)
        if (entry->content && text_equal(entry->path, path)) {
            buf_puts(content, buf_text(entry->content));
            return NULL;
        }
    return files->server.read(files->server.context, path, content);
}

static err *list_files(void *context, const char *directory, strings *names)
{
    const source_files *files = context;
    if (!text_equal(directory, SAVED_CONFIG_FOLDER))
        return files->server.list(files->server.context, *directory ? directory : ".", names);
    VEC_EACH (entry, &files->saved->entries)
        if (entry->content && text_starts_with(entry->path, SAVED_CONFIG_FOLDER "/"))
            strings_add(names, str_copy(path_base(entry->path)));
    return NULL;
}

err *preview_over_sql(const recovery_setup *setup, session *server, const source *saved)
{
    source_files files = {server_files_conf_reader(server), saved};
    return recovery_config_preview(setup, (conf_reader){read_file, list_files, &files});
}

err *preview_over_replication(const recovery_setup *setup, replication *walsender)
{
    static const char *const visible[] = {"port",        "listen_addresses", "shared_buffers", "huge_pages",
                                          "lc_monetary", "lc_numeric",       "lc_time"};
    AUTO_BUF buf text = {0};
    for (size_t i = 0; i < COUNT_OF(visible); i++) {
        AUTO_FREE char *value = NULL;
        TRY(replication_show(walsender, visible[i], &value));
        conf_append(&text, visible[i], value);
    }
    return recovery_config_preview(setup, lone_config_reader(&text));
}
