#include "backup/unpack/selection.h"

#include "base/text.h"
#include "postgres/data_files.h"

err *selection_make(const backup_index *index, const strings *wanted, skipped_databases *out)
{
    static const char *const always[] = {"template0", "template1", "postgres", NULL};
    AUTO_STRINGS strings known = {0};
    VEC_EACH (database, &index->databases) {
        strings_add(&known, str_copy(database->text));
        if (wanted->count > 0 && !text_among(database->text, always) &&
            !strings_contain(wanted, database->text))
            VEC_PUSH(out, database);
    }
    VEC_EACH (name, wanted) {
        if (strings_contain(&known, *name))
            continue;
        AUTO_FREE char *list = strings_join(&known, ", ");
        return err_hint(err_new(ERR_INVALID, "the backup has no database named \"%s\"", *name),
                        "it has %s; for one that was created since, leave out --only-database", list);
    }
    return NULL;
}

bool selection_wants(const skipped_databases *skipped, const char *path)
{
    uint32_t oid = skipped->count ? data_file_database(path) : 0;
    VEC_EACH (database, skipped)
        if ((*database)->oid == oid)
            return false;
    return true;
}
