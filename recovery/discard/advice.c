#include "recovery/discard/advice.h"

#include "backup/unpack/disposable_mark.h"
#include "backup/unpack/stale.h"
#include "base/file.h"
#include "postgres/server_processes.h"

err *discard_advise_other_path(err *e)
{
    AUTO_STRINGS strings servers = {0}, copies = {0};
    if (!e)
        return NULL;
    server_processes_list_directories(&servers);
    VEC_EACH (server, &servers) {
        AUTO_FREE char *archiver = NULL;
        AUTO_FREE char *path = path_resolve(*server);
        if (err_succeeded(disposable_read(path, &archiver)) && !strings_contain(&copies, path))
            strings_add(&copies, str_copy(path));
    }
    AUTO_FREE char *list = strings_join(&copies, ", ");
    return err_hint(e, "nothing was removed; check the path%s%s",
                    *list ? ". These copies and branches run here: " : "", list);
}

err *discard_refuse_kept_wal(const char *data_directory)
{
    AUTO_FREE char *folder = path_join(data_directory, "pg_wal/" UNARCHIVED_FOLDER);
    AUTO_STRINGS strings batches = {0};
    TRY(err_ignore(ERR_NOT_FOUND, dir_list(folder, &batches)));
    if (batches.count == 0)
        return NULL;
    return err_hint(err_new(ERR_CONFLICT,
                            "\"%s\" keeps WAL that the directory's earlier server never archived, which may "
                            "hold commits that exist nowhere else",
                            folder),
                    "move that folder out to keep it; or --give-up-wal removes it too");
}
