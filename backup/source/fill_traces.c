#include "backup/source/fill_traces.h"

#include "base/file.h"
#include "base/text.h"
#include "fillmap/names.h"

bool path_is_fill_trace(const char *path)
{
    return text_equal(path, FILL_FOLDER) || text_equal(path, FILL_SERVER_GUARD) ||
           text_equal(path, FILL_WALKER_GUARD) || text_ends_with(path, FILL_SIDE_SUFFIX);
}

bool directory_has_fill_traces(const char *data_directory)
{
    return dir_has(data_directory, FILL_FOLDER) || dir_has(data_directory, FILL_SERVER_GUARD) ||
           dir_has(data_directory, FILL_WALKER_GUARD);
}

err *fill_refusal(const char *data_directory)
{
    AUTO_FREE char *word = data_directory ? text_shell_word(data_directory) : str_copy("DIR");
    return err_hint(err_new(ERR_CONFLICT,
                            "the server's data directory is unfinished: it is an instant restore "
                            "or a thin copy that still lacks pages"),
                    "on the server's host, `wal-c fill %s` returns when the directory is whole", word);
}

err *fill_refuse_local(const char *data_directory)
{
    return dir_has(data_directory, FILL_FOLDER) ? fill_refusal(data_directory) : NULL;
}

err *fill_refuse_remote(session *server, const char *data_directory)
{
    AUTO_FREE char *found = NULL;
    TRY(session_value(server, "SELECT 1 FROM pg_stat_file($1, true) WHERE isdir", FILL_FOLDER, &found));
    return found ? fill_refusal(data_directory) : NULL;
}
