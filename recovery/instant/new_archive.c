/*
 * Two addresses may lead to one archive, and an archive that was moved has brought the old hold along. So the
 * new hold gets a name of its own, and the old name is then removed from both.
 */
#include "recovery/instant/new_archive.h"

#include "archive/fill_hold.h"
#include "base/hash.h"
#include "base/log.h"
#include "recovery/instant/directory.h"
#include "recovery/instant/filler.h"
#include "recovery/instant/source.h"

err *new_archive_try(archive_config *config, const char *data_directory)
{
    AUTO_FILL_SOURCE fill_source source = {0};
    archive *main = NULL;
    opened_source opened;
    TRY(fill_source_load(data_directory, &source));
    TRY(filler_open_archive(config, &main));
    err *e = fill_source_open(&source, main, &opened);
    opened_source_close(&opened);
    archive_close(main);
    return err_wrap(e, "open backup %s", source.members.items[0]);
}

static void leave(archive_config *config, const fill_source *source)
{
    archive *main = NULL;
    err *e = filler_open_archive(config, &main);
    e = e ? e : fill_source_let_go(source, main);
    archive_close(main);
    log_and_free(LOG_WARNING, err_hint(e, "if that archive is still in use, run `wal-c delete hold %s` on it",
                                       fill_hold_name(source->hold_id).text));
}

/* The filler makes do without a hold too, and says so. */
static err *enter(archive_config *config, const fill_source *source, const char *data_directory)
{
    AUTO_FILL_DIRECTORY fill_directory d = {0};
    archive *main = NULL;
    TRY(fill_directory_open(data_directory, false, &d));
    TRY(filler_open_archive(config, &main));
    log_and_free(LOG_WARNING,
                 fill_source_hold(source, main, data_directory, fill_map_has(&d.map, FILL_THIN)));
    archive_close(main);
    return NULL;
}

err *new_archive_switch(archive_config *from, archive_config *to, const char *data_directory,
                        task_function save, void *argument)
{
    AUTO_FILL_SOURCE fill_source source = {0};
    TRY(fill_source_load(data_directory, &source));
    fill_source renamed = source;
    renamed.hold_id = random64();
    TRY(enter(to, &renamed, data_directory));
    err *e = fill_source_save(&renamed, data_directory);
    e = e ? e : save(argument);
    leave(to, e ? &renamed : &source);
    if (!e && from)
        leave(from, &source);
    return e;
}
