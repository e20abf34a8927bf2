#include "upkeep/setup/place.h"

#include "backup/catalog/catalog.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/control.h"
#include "postgres/postmaster.h"
#include "recovery/configure/hook_commands.h"
#include "upkeep/setup/probe.h"
#include "upkeep/setup/settings_file.h"

/* An archive that was in use before this command. */
typedef struct {
    char *location;     /* NULL if there is none, or it is the command's own */
    uint64_t system_id; /* 0 if it cannot be read */
    backup_info newest; /* empty if it has none */
} earlier_archive;

static void earlier_archive_free(earlier_archive *earlier)
{
    free(earlier->location);
    backup_info_free(&earlier->newest);
}
#define AUTO_EARLIER __attribute__((cleanup(earlier_archive_free)))

static err *read_archive(archive_config config, earlier_archive *out)
{
    archive *a = NULL;
    cluster_identity owner = {0};
    AUTO_CATALOG catalog backups = {0};
    config.store.retry_timeout = TRIAL_RETRY_SECONDS;
    out->location = str_copy(config.store.location);
    TRY(archive_open(&config, &a));
    err *e = archive_owner(a, &owner);
    out->system_id = owner.system_id;
    if (!e)
        e = catalog_load(a, &backups);
    if (!e && backups.count > 0)
        out->newest = backup_info_copy(VEC_LAST(&backups));
    archive_close(a);
    return e;
}

static void read_archive_of_file(const place_request *request, const char *file, earlier_archive *out)
{
    const archive_config *wanted = request->archive, *named = NULL;
    err *e = file && file_exists(file) ? request->load_settings(request->context, file, &named) : NULL;
    if (named && named->store.location &&
        !(text_equal(named->store.location, wanted->store.location) &&
          text_equal(named->branch, wanted->branch)))
        e = err_first(e, read_archive(*named, out));
    log_and_free(LOG_DEBUG, err_wrap(e, "look at the archive that \"%s\" names", file));
}

/* A restored server's command names its archive itself, and a copy of that command may have lost its file. */
static void read_archive_of_command(const char *hook, const archive_config *wanted, earlier_archive *out)
{
    AUTO_FREE char *location = hook_option(hook, "--archive");
    archive_config named = *wanted;
    named.store.location = location;
    named.branch = NULL;
    if (location && !out->location && !text_equal(location, wanted->store.location))
        log_and_free(LOG_DEBUG,
                     err_wrap(read_archive(named, out), "look at the archive that the server names"));
}

static bool may_rewrite(const char *file, const earlier_archive *named, bool hooks_read_it,
                        const server_facts *server)
{
    if (!file_exists(file))
        return true;
    /* If it names this archive, no other cluster can be using it, or the archive will refuse this one. */
    settings_file_owner owner = settings_file_owner_for(file, server->data_directory,
                                                        named->location ? server->cluster.system_id : 0);
    if (owner != FILE_DOES_NOT_SAY)
        return owner == FILE_IS_ITS_OWN;
    /* The file has no signature, so wal-c 0.1 or a person wrote it. */
    return !named->location || (hooks_read_it && named->system_id == server->cluster.system_id);
}

static predecessor as_predecessor(const earlier_archive *earlier)
{
    return (predecessor){str_copy(earlier->location), earlier->system_id,
                         earlier->newest.server_version / 10000, clock_now()};
}

/*
 * Nothing in a cluster says that an upgrade made it, so this goes by the signs. The old cluster is of an
 * earlier version and is not running. And either the new one continues its WAL position, as after pg_upgrade,
 * or it has a copy of its hooks, as after pg_upgradecluster's dump and restore.
 */
static bool was_upgraded_from(const earlier_archive *earlier, bool inherits_hooks, const server_facts *server)
{
    const backup_info *backup = &earlier->newest;
    if (!backup->name || earlier->system_id == server->cluster.system_id ||
        backup->server_version / 10000 >= server->major_version)
        return false;
    control there = {0};
    if (backup->data_directory && server_is_running(backup->data_directory))
        err_free(control_read(backup->data_directory, &there, NULL));
    return there.system_id != earlier->system_id && (inherits_hooks || server->position >= backup->finish);
}

err *init_place_choose(const place_request *request, const server_facts *server, init_place *out)
{
    const char *found = request->found_file;
    AUTO_FREE char *hooks_file = hook_settings_path(server->archive_command, server->data_directory);
    AUTO_FREE char *own = settings_file_own(server->data_directory);
    AUTO_EARLIER earlier_archive of_found = {0};
    AUTO_EARLIER earlier_archive of_other = {0};
    *out = (init_place){0};
    if (!hooks_file && archive_command_is_ours(server->archive_command))
        hooks_file = str_copy(request->default_file);
    bool hooks_read_found = found && text_equal(hooks_file, found);
    read_archive_of_file(request, found, &of_found);
    read_archive_of_file(request, hooks_read_found ? NULL : hooks_file, &of_other);
    read_archive_of_command(server->archive_command, request->archive, &of_other);
    const earlier_archive *of_hooks = hooks_read_found && !of_other.location ? &of_found : &of_other;

    bool is_free = found && may_rewrite(found, &of_found, hooks_read_found, server);
    if (request->file_was_named && !is_free)
        return err_hint(err_new(ERR_CONFLICT,
                                "\"%s\" holds the settings of another server, whose hooks would be "
                                "redirected",
                                found),
                        "name a new file with --config, or none, which saves them in \"%s\"", own);
    bool has_debian_file = file_exists(own) && !path_is_within(own, server->data_directory);
    bool takes_own = !request->file_was_named && (!is_free || request->cluster_was_named || has_debian_file);
    out->path = str_copy(takes_own ? own : found);
    out->is_own = text_equal(out->path, own);
    out->spared = is_free ? NULL : str_copy(found);

    out->inherits_hooks = of_hooks->system_id && of_hooks->system_id != server->cluster.system_id;
    out->previous_location = out->inherits_hooks ? NULL : str_copy(of_hooks->location);
    if (was_upgraded_from(of_hooks, true, server))
        out->upgraded_from = as_predecessor(of_hooks);
    else if (was_upgraded_from(&of_found, false, server))
        out->upgraded_from = as_predecessor(&of_found);
    return NULL;
}

err *init_place_name_predecessor(const archive *a, const server_facts *server, const char *location,
                                 init_place *place)
{
    AUTO_EARLIER earlier_archive earlier = {0};
    archive_config config = *archive_settings(a);
    config.store.location = location;
    config.branch = NULL;
    TRY(err_wrap(read_archive(config, &earlier), "--upgraded-from"));
    if (earlier.system_id == server->cluster.system_id)
        return err_new(ERR_INVALID, "--upgraded-from: %s is an archive of this very cluster", location);
    predecessor_free(&place->upgraded_from);
    place->upgraded_from = as_predecessor(&earlier);
    return NULL;
}

void init_place_free(init_place *place)
{
    free(place->path);
    free(place->spared);
    free(place->previous_location);
    predecessor_free(&place->upgraded_from);
}
