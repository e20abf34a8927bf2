#include "recovery/restore/preview.h"

#include "backup/chain/lookup.h"
#include "backup/format/layout.h"
#include "base/log.h"
#include "postgres/heap_rows.h"
#include "recovery/host/future_files.h"

/* Any other file that a configuration names costs up to two more round trips. */
/* clang-format off */
static const char *const usual_files[] = {
    MAIN_CONFIG_FILE, AUTOMATIC_CONFIG_FILE, "postgresql.base.conf", "pg_hba.conf", "pg_ident.conf",
    "server.crt", "server.key", "conf.d", "conf.d/", SAVED_CONFIG_FOLDER, (SAVED_CONFIG_FOLDER "/"),
    (SHARED_CATALOG_MAP), "global/1262", NULL};
/* clang-format on */

typedef struct {
    restore_preview *preview;
    chain_lookup *lookup;
} backup_reading;

err *restore_preview_begin(const recovery_setup *setup, restore_preview *out)
{
    *out = (restore_preview){setup};
    if (!setup->server->forced)
        return NULL;
    *out = (restore_preview){setup, *setup, *setup->server};
    out->real_server.role = role_of_writer(setup->archive);
    out->real_server.start = START_NOW;
    out->real_server.forced = NULL;
    out->real.server = &out->real_server;
    out->real.fit = &out->real_fit;
    host_request host = setup->fit->request;
    /* On production's own host, a real restore would come only once production is gone. */
    host.replaces_neighbour = setup->beside_source;
    host.skipped = NULL;
    return host_fit_begin(&host, NULL, &out->real_fit);
}

static err *fetch_usual_files(void *reading)
{
    return chain_lookup_expect(((backup_reading *)reading)->lookup, usual_files);
}

static err *find_programs(void *reading)
{
    restore_preview *preview = ((backup_reading *)reading)->preview;
    host_fit_find_programs(preview->setup->fit);
    if (preview->real.fit)
        host_fit_find_programs(preview->real.fit);
    return NULL;
}

static err *check_both(restore_preview *preview, conf_reader source, bool sees_only_some)
{
    preview->setup->fit->sees_only_some = preview->real_fit.sees_only_some = sees_only_some;
    TRY(recovery_config_preview(preview->setup, source));
    return preview->real.fit ? recovery_config_preview(&preview->real, source) : NULL;
}

static err *check_from_frames(backup_reading *reading)
{
    TRY(RUN_TOGETHER(reading, fetch_usual_files, find_programs));
    return check_both(reading->preview, chain_lookup_reader(reading->lookup), false);
}

err *restore_preview_backup(restore_preview *preview, const chain *members)
{
    backup_reading reading = {preview};
    TRY(chain_lookup_with_outline(members, preview->outline, &reading.lookup));
    err *e = reading.lookup ? check_from_frames(&reading) : NULL;
    bool is_done = reading.lookup && !e;
    preview->downloaded = chain_lookup_free(reading.lookup);
    /* ERR_INVALID is a fault in the configuration, which would stop the restore after the download too. */
    if (is_done || err_is(e, ERR_CANCELLED) || err_is(e, ERR_INVALID))
        return e;
    log_info("the configuration can be checked against this host only after the download: %s",
             e ? err_message(e) : "this backup cannot be read in pieces");
    err_free(e);
    return check_both(preview, lone_config_reader(&(buf){0}), true);
}

err *restore_preview_files(restore_preview *preview)
{
    if (!preview->real.fit || !preview->real_fit.sees_only_some)
        return NULL;
    preview->real_fit.sees_only_some = false;
    return recovery_config_preview(&preview->real, directory_reader(preview->real.data_directory));
}

void restore_preview_free(restore_preview *preview)
{
    host_fit_free(&preview->real_fit);
}
