#include "backup/push/spool.h"

#include <sys/stat.h>

#include "backup/format/layout.h"
#include "backup/source/local.h"
#include "backup/unpack/unpack_tars.h"
#include "base/file.h"
#include "base/log.h"
#include "base/machine.h"

enum { DATA, LABELS, CONTROL };

static err *place(void *context, const index_entry *entry, char **path)
{
    spool *s = context;
    bool is_directory = entry->kind == ENTRY_DIRECTORY;
    size_t section = text_equal(entry->path, CONTROL_PATH) ? CONTROL
                     : path_is_label(entry->path)          ? LABELS
                                                           : DATA;
    source_add(&s->content.sections.items[section].files,
               (source_entry){str_copy(entry->path), .mode = entry->mode, .is_directory = is_directory});
    *path = path_join(s->directory, entry->path);
    return is_directory ? dir_create_all(*path) : NULL;
}

/* Increments may have changed the sizes since the files were placed. */
static err *measure(source *files, instant modified)
{
    source_sort(files);
    VEC_EACH (entry, &files->entries) {
        AUTO_FREE char *path = path_join(files->root, entry->path);
        struct stat status;
        if (stat(path, &status) != 0)
            return err_errno("examine \"%s\"", path);
        entry->size = entry->is_directory ? 0 : (uint64_t)status.st_size;
        entry->modified = modified / MICROS_PER_SECOND;
        files->size += entry->size;
    }
    return NULL;
}

static err *make_directory(const backup_info *backup, const char *parent, spool *out)
{
    uint64_t room = 0;
    if (machine_free_space(parent, &room) && room < backup->size)
        return err_new(ERR_INVALID, "unpacking the chain takes %s, and \"%s\" has %s free",
                       format_size(backup->size).text, parent, format_size(room).text);
    AUTO_FREE char *pattern = path_join(parent, "wal-c-merge.XXXXXX");
    out->directory = str_copy(mkdtemp(pattern));
    return out->directory ? NULL : err_errno("create a directory in \"%s\"", parent);
}

err *spool_open(tar_chain *c, const char *parent, spool *out)
{
    static const char *const names[] = {[DATA] = NULL, [LABELS] = LABEL_PART, [CONTROL] = CONTROL_PART};
    const backup_info *backup = c->members.items[0].member->backup;
    unpack_totals totals;
    *out = (spool){0};
    TRY(err_hint(make_directory(backup, parent, out), "name another place with --scratch"));
    log_info("unpacking the chain into \"%s\", since its parts can only be read in order", out->directory);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        VEC_PUSH(&out->content.sections,
                 (chain_section){names[i], {.driver = &local_driver, .root = str_copy(out->directory)}});
    TRY(unpack_tars(&(tar_unpack_job){c, out->directory, place, out, &(skipped_databases){0}}, &totals));
    VEC_EACH (section, &out->content.sections)
        TRY(measure(&section->files, backup->finish_time));
    return NULL;
}

void spool_close(spool *s)
{
    VEC_EACH (section, &s->content.sections)
        source_free(&section->files);
    VEC_FREE(&s->content.sections);
    if (s->directory)
        log_and_free(LOG_WARNING, path_remove_all(s->directory));
    free(s->directory);
}
