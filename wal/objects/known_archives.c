#include "wal/objects/known_archives.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/staged.h"
#include "base/text.h"
#include "postgres/control.h"

/* The file has a line for each archive. */
static char *line_for(const archive *a)
{
    AUTO_FREE char *identity = text_one_line(store_identity(archive_store(archive_main(a))));
    return str_format("\n%s\n", identity);
}

static err *read_list(const archive *a, const char *path, buf *text, bool *is_known)
{
    AUTO_FREE char *line = line_for(a);
    TRY(err_ignore(ERR_NOT_FOUND, file_read_all(path, text)));
    *is_known = strstr(buf_text(text), line) != NULL;
    return NULL;
}

err *known_archives_refuse_vanished(archive *a, const char *data_directory)
{
    AUTO_FREE char *path = path_join(data_directory, ARCHIVES_FILE);
    AUTO_BUF buf text = {0};
    bool is_known = false, is_there = true;
    TRY(read_list(a, path, &text, &is_known));
    TRY(is_known ? archive_is_established(a, &is_there) : NULL);
    return is_there ? NULL : archive_vanished(a);
}

err *known_archives_add(const archive *a, const char *data_directory)
{
    AUTO_FREE char *path = path_join(data_directory, ARCHIVES_FILE);
    AUTO_FREE char *line = line_for(a);
    AUTO_BUF buf text = {0};
    bool is_known = false;
    TRY(read_list(a, path, &text, &is_known));
    if (is_known || !dir_has(data_directory, CONTROL_PATH))
        return NULL;
    if (text.length == 0)
        buf_puts(&text, "# wal-c begins no new archive at these places, where this server has had one.\n");
    buf_puts(&text, line + text_ends_with(buf_text(&text), "\n"));
    return file_replace(path, text.data, text.length);
}

err *known_archives_forget(const archive *a, const char *data_directory)
{
    AUTO_FREE char *path = path_join(data_directory, ARCHIVES_FILE);
    AUTO_FREE char *line = line_for(a);
    AUTO_BUF buf text = {0};
    bool is_known = false;
    struct stat status;
    TRY(read_list(a, path, &text, &is_known));
    /* Replaced by another user, the file could no longer be read by the server. */
    if (!is_known || archive_branch_name(a) || stat(path, &status) != 0 || status.st_uid != geteuid())
        return NULL;
    const char *at = strstr(text.data, line);
    AUTO_FREE char *rest = str_format("%.*s\n%s", (int)(at - text.data), text.data, at + strlen(line));
    return file_replace(path, rest, strlen(rest));
}
