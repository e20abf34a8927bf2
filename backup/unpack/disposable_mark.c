#include "backup/unpack/disposable_mark.h"

#include <strings.h>

#include "base/file.h"
#include "base/json.h"
#include "base/staged.h"
#include "base/text.h"
#include "postgres/conf.h"
#include "postgres/ownership.h"

static bool means_off(const char *value)
{
    static const char *const spellings[] = {"off", "false", "no", "0"};
    bool is_off = !value;
    for (size_t i = 0; i < COUNT_OF(spellings) && !is_off; i++)
        is_off = strcasecmp(value, spellings[i]) == 0;
    return is_off;
}

err *configured_archiver(const char *data_directory, char **archiver)
{
    static const char *const files[] = {"postgresql.conf", "postgresql.auto.conf"};
    AUTO_BUF buf text = {0};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        AUTO_FREE char *path = path_join(data_directory, files[i]);
        TRY(err_ignore(ERR_NOT_FOUND, conf_flatten(path, &text, NULL)));
        buf_putc(&text, '\n');
    }
    AUTO_FREE char *mode = conf_value(&text, "archive_mode");
    AUTO_FREE char *command = conf_value(&text, "archive_command");
    AUTO_FREE char *library = conf_value(&text, "archive_library");
    AUTO_FREE char *setting = library && *library
                                  ? str_format("archive_library = %s", library)
                                  : str_format("archive_command = %s", command ? command : "");
    *archiver = text_as_utf8(means_off(mode) ? "" : setting);
    return NULL;
}

err *disposable_mark(const char *data_directory, bool is_disposable)
{
    AUTO_FREE char *path = path_join(data_directory, DISPOSABLE_FILE);
    AUTO_FREE char *archiver = NULL;
    if (!is_disposable) {
        if (!file_exists(path))
            return NULL;
        TRY(path_remove_all(path));
        return dir_sync(data_directory);
    }
    /* A reused directory's old configuration may be in any state. */
    err_free(configured_archiver(data_directory, &archiver));
    AUTO_JSON json_t *mark = json_pack("{ss so}", "directory", directory_identity(data_directory).text,
                                       "archiver", json_text(archiver));
    AUTO_BUF buf text = {0};
    json_print(mark, 2, &text);
    buf_putc(&text, '\n');
    return file_replace(path, text.data, text.length);
}

err *disposable_read(const char *data_directory, char **archiver)
{
    AUTO_FREE char *path = path_join(data_directory, DISPOSABLE_FILE);
    AUTO_BUF buf text = {0};
    AUTO_JSON json_t *mark = NULL;
    TRY(file_read_all(path, &text));
    TRY(err_wrap(json_parse(&text, &mark), "\"%s\"", path));
    if (!text_equal(json_member_text(mark, "directory"), directory_identity(data_directory).text))
        return err_new(ERR_CONFLICT,
                       "its files were copied from a directory that wal-c made, but not by wal-c");
    str_replace(archiver, str_copy(json_member_text(mark, "archiver")));
    return NULL;
}
