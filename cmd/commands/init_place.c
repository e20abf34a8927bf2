#include "cmd/commands/init_place.h"

#include "backup/catalog/catalog.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "cmd/settings/config_places.h"
#include "postgres/control.h"
#include "postgres/postmaster.h"
#include "recovery/configure/hook_commands.h"
#include "upkeep/setup/settings_file.h"

#define LOOK_SECONDS 5

void init_forget_stale_address(settings *s)
{
    const setting_choice *directory = setting_choice_of(s, "pgdata"), *port = setting_choice_of(s, "port");
    if (!directory->text)
        return;
    bool runs = server_is_running(directory->text);
    bool ports_differ = port->text && !text_equal(port->text, postmaster_of(directory->text).port.text);
    if (directory->source == FROM_FILE && port->source > FROM_FILE && (!runs || ports_differ)) {
        setting_forget(s, "pgdata");
    } else if (directory->source > FROM_FILE && port->source == FROM_FILE && ports_differ) {
        setting_forget(s, "port");
        if (setting_choice_of(s, "host")->source == FROM_FILE)
            setting_forget(s, "host");
    }
}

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

static err *look_into(archive_config config, earlier_archive *out)
{
    archive *a = NULL;
    cluster_identity owner = {0};
    catalog backups = {0};
    config.store.retry_timeout = LOOK_SECONDS;
    out->location = str_copy(config.store.location);
    TRY(archive_open(&config, &a));
    err *e = archive_owner(a, &owner);
    out->system_id = owner.system_id;
    if (!e)
        e = catalog_load(a, &backups);
    if (!e && backups.count > 0)
        out->newest = backup_info_copy(VEC_LAST(&backups));
    catalog_free(&backups);
    archive_close(a);
    return e;
}

static void look_behind(const char *file, const archive_config *wanted, earlier_archive *out)
{
    settings theirs;
    settings_init(&theirs);
    err *e = file && file_exists(file) ? settings_load_other(&theirs, file) : NULL;
    const archive_config *named = &theirs.values.archive;
    if (named->store.location && !(text_equal(named->store.location, wanted->store.location) &&
                                   text_equal(named->branch, wanted->branch)))
        e = err_first(e, look_into(*named, out));
    log_and_free(LOG_DEBUG, err_wrap(e, "look at the archive that \"%s\" names", file));
    settings_free(&theirs);
}

/* A restored server's command names its archive itself, and a copy of that command may have lost its file. */
static void look_behind_command(const char *hook, const archive_config *wanted, earlier_archive *out)
{
    AUTO_FREE char *location = hook_option(hook, "--archive");
    archive_config named = *wanted;
    named.store.location = location;
    named.branch = NULL;
    if (location && !out->location && !text_equal(location, wanted->store.location))
        log_and_free(LOG_DEBUG, err_wrap(look_into(named, out), "look at the archive that the server names"));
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
    /* One that wal-c 0.1 or a person wrote. */
    return !named->location || (hooks_read_it && named->system_id == server->cluster.system_id);
}

static predecessor as_predecessor(const earlier_archive *earlier)
{
    return (predecessor){str_copy(earlier->location), earlier->system_id,
                         earlier->newest.server_version / 10000, clock_now()};
}

/*
 * Nothing in a cluster says that pg_upgrade made it. But it carries the WAL position on from the old cluster,
 * which must be stopped for that; and a dump keeps no position, but pg_upgradecluster copies the hooks.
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

err *init_place_choose(const invocation *call, const server_facts *server, init_place *out)
{
    const settings *s = &call->settings;
    const char *found = text_starts_with(s->file, SETTINGS_IN_MEMORY) ? NULL : s->file;
    AUTO_FREE char *hooks_file = hook_settings_path(server->archive_command, server->data_directory);
    AUTO_FREE char *own = settings_file_own(server->data_directory);
    AUTO_EARLIER earlier_archive of_found = {0};
    AUTO_EARLIER earlier_archive of_other = {0};
    *out = (init_place){0};
    if (!hooks_file && archive_command_is_ours(server->archive_command))
        hooks_file = config_search_file(&(settings_search){0});
    bool hooks_read_found = found && text_equal(hooks_file, found);
    look_behind(found, &s->values.archive, &of_found);
    look_behind(hooks_read_found ? NULL : hooks_file, &s->values.archive, &of_other);
    look_behind_command(server->archive_command, &s->values.archive, &of_other);
    const earlier_archive *of_hooks = hooks_read_found && !of_other.location ? &of_found : &of_other;

    bool is_free = found && may_rewrite(found, &of_found, hooks_read_found, server);
    if (call->names_settings_file && !is_free)
        return err_hint(err_new(ERR_CONFLICT,
                                "\"%s\" holds the settings of another server, whose hooks would be "
                                "redirected",
                                found),
                        "name a new file with --config, or none, which saves them in \"%s\"", own);
    bool has_debian_file = file_exists(own) && !path_is_within(own, server->data_directory);
    bool takes_own = !call->names_settings_file && (!is_free || s->values.cluster || has_debian_file);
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

err *init_place_name_predecessor(const invocation *call, const server_facts *server, const char *location,
                                 init_place *place)
{
    AUTO_EARLIER earlier_archive earlier = {0};
    archive_config config = call->settings.values.archive;
    config.store.location = location;
    config.branch = NULL;
    TRY(err_wrap(look_into(config, &earlier), "--upgraded-from"));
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
