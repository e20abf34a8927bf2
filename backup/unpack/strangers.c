#include "backup/unpack/strangers.h"

#include <string.h>
#include <sys/stat.h>

#include "archive/archive.h"
#include "archive/marker.h"
#include "base/file.h"
#include "base/text.h"
#include "postgres/control.h"

/* NULL if it is an ordinary folder. */
static const char *describe(const char *folder)
{
    static const struct {
        const char *sign, *kind;
    } signs[] = {
        {CONTROL_PATH, "another data directory"},
        {MARKER_KEY, "an archive"},
        {BACKUP_FOLDER, "an archive"},
        {WAL_FOLDER, "an archive"},
    };
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (dir_has(folder, signs[i].sign))
            return signs[i].kind;
    return NULL;
}

/* A folder whose name is a number may be a version, as in "17/main", unless it is one of many relations'. */
static bool holds_relations(const char *parent, const char *name)
{
    const char *base = path_base(parent);
    return !name[strspn(name, "0123456789")] && (text_equal(base, "base") || text_starts_with(base, "PG_"));
}

err *strangers_refuse(const char *data_directory)
{
    AUTO_STRINGS strings names = {0};
    err_free(dir_list(data_directory, &names));
    VEC_EACH (name, &names) {
        AUTO_FREE char *path = path_join(data_directory, *name);
        struct stat status;
        if (holds_relations(data_directory, *name) || lstat(path, &status) != 0 || !S_ISDIR(status.st_mode))
            continue;
        const char *kind = describe(path);
        if (kind)
            return err_hint(err_new(ERR_CONFLICT, "\"%s\" is %s, and would be removed too", path, kind),
                            "move it out, or remove it yourself if nobody needs it");
        TRY(strangers_refuse(path));
    }
    return NULL;
}
