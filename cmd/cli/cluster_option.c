#include "cmd/cli/cluster_option.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backup/catalog/lineage.h"
#include "backup/format/layout.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "base/user.h"
#include "cmd/settings/config_places.h"
#include "postgres/local_server.h"
#include "postgres/postmaster.h"
#include "postgres/service.h"
#include "upkeep/setup/settings_file.h"

/* Commands share these options by name, wherever their own structs keep them. */
static const option *own_option(const command_line *line, const char *name)
{
    return option_named(line->command->options, name);
}

static void *field_of(const command_line *line, const invocation *call, const char *name)
{
    const option *o = own_option(line, name);
    return o ? (char *)call->arguments + o->offset : NULL;
}

static const char *text_of(const command_line *line, const invocation *call, const char *name)
{
    const char **field = field_of(line, call, name);
    return field ? *field : NULL;
}

static bool is_on(const command_line *line, const invocation *call, const char *name)
{
    const bool *field = field_of(line, call, name);
    return field && *field;
}

static err *set(command_line *line, invocation *call, const char *name, const char *text)
{
    const option *o = own_option(line, name);
    return o && text ? option_store(o, text, call->arguments, &line->owned) : NULL;
}

static err *set_unless_given(command_line *line, invocation *call, const char *name, const char *text)
{
    const option *o = own_option(line, name);
    bool given = o && (o->type == OPTION_NUMBER ? *(unsigned *)field_of(line, call, name) != 0
                                                : text_of(line, call, name) != NULL);
    return given ? NULL : set(line, call, name, text);
}

static bool makes_server(const command_line *line)
{
    return own_option(line, "DIR") && own_option(line, "start");
}

static bool lacks_directory(const command_line *line, const invocation *call)
{
    const option *o = own_option(line, "DIR");
    return o && o->required && !text_of(line, call, "DIR");
}

/* In `backup-fetch --cluster 18/main LATEST`, the parser has taken the backup's name for the directory. */
static err *shift_backup_name(command_line *line, invocation *call)
{
    const char **directory = field_of(line, call, "DIR");
    if (!directory || !*directory)
        return NULL;
    const char *word = path_base(*directory);
    if (makes_server(line) || !own_option(line, "NAME") || text_of(line, call, "NAME") ||
        !(text_equal(word, LATEST_BACKUP) || text_starts_with(word, "base_")))
        return NULL;
    *directory = NULL;
    return set(line, call, "NAME", word);
}

static const char *given_directory(const command_line *line, const invocation *call)
{
    const char *positional = text_of(line, call, "DIR"), *flag = text_of(line, call, "pgdata");
    const setting_choice *setting = setting_choice_of(&call->settings, "pgdata");
    return positional ? positional : flag ? flag : makes_server(line) ? NULL : setting->text;
}

static err *refuse_missing(const debian_cluster *wanted)
{
    AUTO_CLUSTERS debian_clusters all = {0};
    AUTO_STRINGS strings titles = {0};
    debian_clusters_list(&all);
    VEC_EACH (c, &all)
        strings_add(&titles, str_copy(c->title));
    AUTO_FREE char *list = strings_join(&titles, ", ");
    return err_hint(err_new(ERR_INVALID, "there is no cluster %s", wanted->title), "this host has %s",
                    *list ? list : "no cluster of Debian's kind; name a data directory instead");
}

static err *find_or_create(command_line *line, invocation *call, cluster_choice *choice)
{
    debian_cluster *c = &choice->cluster;
    TRY(shift_backup_name(line, call));
    const char *directory = given_directory(line, call);
    if (c->data_directory && directory && !path_is_same_place(directory, c->data_directory))
        return err_hint(err_new(ERR_INVALID, "the data directory of cluster %s is \"%s\", not \"%s\"",
                                c->title, c->data_directory, directory),
                        "leave out the directory, or --cluster");
    if (c->data_directory)
        return NULL;
    if (!makes_server(line))
        return refuse_missing(c);
    if (!is_on(line, call, "dry-run"))
        return vacancy_create(c, directory, &choice->vacancy);
    TRY(vacancy_plan_creation(c, directory, &c->data_directory));
    log_info("cluster %s would be created in \"%s\"", c->title, c->data_directory);
    return NULL;
}

/*
 * Credentials often come in a file that only root may read, so it is copied into memory before root is given
 * up.
 */
static err *become_owner(uid_t owner, settings_search *search, char **copy)
{
    AUTO_FREE char *named = config_named_file(search);
    AUTO_BUF buf text = {0};
    if (named)
        TRY(err_wrap(err_ignore(ERR_NOT_FOUND, file_read_all(named, &text)), "read the settings"));
    TRY(user_become(owner));
    *copy = str_copy(named);
    if (text.length > 0 && access(named, R_OK) != 0) {
        int fd = memfd_create("settings", MFD_CLOEXEC);
        TRY(fd < 0 ? err_errno("read the settings") : file_write_at(fd, named, text.data, text.length, 0));
        str_replace(copy, str_format(SETTINGS_IN_MEMORY "%d", fd));
    }
    search->file = *copy;
    return NULL;
}

/* Only a command that makes a server keeps the right to start and stop its service. */
static err *leave_root(const command_line *line, const invocation *call, const cluster_choice *choice,
                       settings_search *search, char **file)
{
    const char *directory = choice->cluster.version ? choice->cluster.data_directory
                            : makes_server(line)    ? given_directory(line, call)
                                                    : NULL;
    AUTO_SERVICE service owner = {0};
    uid_t user = 0;
    if (geteuid() != 0 || !directory)
        return NULL;
    bool is_owned = service_of(directory, &owner);
    if (!is_owned && !choice->cluster.version)
        return NULL;
    TRY(is_owned ? service_owner(&owner, &user) : debian_owner(&choice->cluster, &user));
    if (is_owned && makes_server(line))
        TRY(service_keep_control(&owner));
    return become_owner(user, search, file);
}

static err *require_owner(const debian_cluster *c)
{
    uid_t owner = 0;
    if (!file_exists(c->config_directory))
        return NULL;
    TRY(debian_owner(c, &owner));
    AUTO_FREE char *name = process_user_name(owner);
    return owner == geteuid()
               ? NULL
               : err_hint(err_new(ERR_DENIED, "cluster %s belongs to the user %s", c->title, name),
                          "run this with sudo");
}

static const char *owned(settings *s, char *text)
{
    strings_add(&s->owned, text);
    return text;
}

/* The address is looked up at each run and never saved: an upgrade swaps the ports of two clusters. */
static void address_cluster(settings *s, const debian_cluster *c)
{
    postmaster running = postmaster_of(c->data_directory);
    bool is_up = *running.host && server_is_running(c->data_directory);
    if (setting_choice_of(s, "host")->source != FROM_FLAG) {
        setting_forget(s, "host");
        s->values.connection.host = owned(s, is_up ? str_copy(running.host) : debian_socket_directory(c));
    }
    if (setting_choice_of(s, "port")->source != FROM_FLAG) {
        setting_forget(s, "port");
        s->values.connection.port = owned(s, str_copy((is_up ? running.port : debian_port(c)).text));
    }
}

static err *load_for_cluster(command_line *line, invocation *call, const debian_cluster *c,
                             settings_search *search)
{
    settings *s = &call->settings;
    AUTO_FREE char *named = config_named_file(search);
    AUTO_FREE char *found =
        named ? NULL : settings_file_of_cluster(c, makes_server(line) || line->command->creates_settings);
    AUTO_FREE char *programs = debian_programs(c);
    TRY(require_owner(c));
    TRY(set(line, call, "DIR", c->data_directory));
    TRY(set(line, call, "pgdata", text_of(line, call, "pgdata") ? c->data_directory : NULL));
    TRY(set_unless_given(line, call, "pg-bin", programs));
    setting_forget(s, "pgdata");
    TRY(makes_server(line) ? NULL : settings_choose_flag(s, setting_named("pgdata"), c->data_directory));
    TRY(settings_load(s, &(settings_search){named ? named : found, c->data_directory,
                                            search->may_be_new || (found && !file_exists(found)),
                                            search->tries_fill}));
    /* A command that makes a server connects to its source, if to anything. */
    if (!makes_server(line))
        address_cluster(s, c);
    if (s->values.archive.store.location || line->command->archive_is_optional || makes_server(line) ||
        line->command->creates_settings)
        return NULL;
    return err_hint(err_new(ERR_INVALID, "cluster %s has no archive yet", c->title),
                    "give it one with `wal-c init --cluster %s --archive s3://bucket/path`", c->title);
}

/* If nothing else names an archive and just one cluster here has a settings file, that file is used. */
static err *load_only_cluster(const command_line *line, settings *s)
{
    AUTO_CLUSTERS debian_clusters all = {0};
    AUTO_STRINGS strings files = {0};
    const debian_cluster *only = NULL;
    debian_clusters_list(&all);
    VEC_EACH (c, &all) {
        AUTO_FREE char *own = path_join(c->config_directory, RESTORED_SETTINGS_FILE);
        if (access(own, R_OK) == 0) {
            strings_add(&files, str_copy(own));
            only = c;
        }
    }
    if (files.count > 1)
        return err_hint(err_new(ERR_INVALID, "no archive is named, and several clusters here have one"),
                        "name the cluster, as in --cluster %s", only->title);
    if (!only)
        return NULL;
    uid_t owner = 0;
    TRY(geteuid() == 0 ? debian_owner(only, &owner) : NULL);
    TRY(owner ? user_become(owner) : NULL);
    str_replace(&s->file, NULL);
    TRY(settings_load(s, &(settings_search){files.items[0]}));
    if (makes_server(line) || local_server_is_named(&s->values.connection))
        return NULL;
    s->values.data_directory = owned(s, str_copy(only->data_directory));
    address_cluster(s, only);
    return NULL;
}

static err *load_without_cluster(const command_line *line, invocation *call, settings_search *search)
{
    const command *c = line->command;
    settings *s = &call->settings;
    TRY(settings_load(s, search));
    if (s->values.cluster)
        return err_hint(err_new(ERR_INVALID, "\"%s\" sets cluster, which chooses a settings file", s->file),
                        "give --cluster, or set WALC_CLUSTER");
    bool has_nothing = !s->values.archive.store.location && !file_exists(s->file);
    bool names_no_server = makes_server(line) || (!search->data_directory && !s->values.data_directory);
    return has_nothing && names_no_server && !c->archive_is_optional && !c->creates_settings
               ? load_only_cluster(line, s)
               : NULL;
}

static err *choose_cluster(command_line *line, invocation *call, cluster_choice *out)
{
    const char *flag = setting_choice_of(&call->settings, "cluster")->text,
               *variable = getenv("WALC_CLUSTER");
    if (!flag && !(variable && *variable))
        return lacks_directory(line, call) ? err_new(ERR_INVALID, "DIR is missing") : NULL;
    TRY(debian_cluster_named(flag ? flag : variable, &out->cluster));
    return find_or_create(line, call, out);
}

err *cluster_option_name_directory(command_line *line, invocation *call, cluster_choice *out)
{
    uid_t owner = 0;
    if (!lacks_directory(line, call) &&
        !(own_option(line, "DIR") && settings_is_given(&call->settings, "cluster")))
        return NULL;
    TRY(choose_cluster(line, call, out));
    TRY(geteuid() == 0 ? debian_owner(&out->cluster, &owner) : NULL);
    TRY(owner ? user_become(owner) : NULL);
    return set(line, call, "DIR", out->cluster.data_directory);
}

err *cluster_option_load(command_line *line, invocation *call, cluster_choice *out)
{
    const command *c = line->command;
    settings_search search = {line->config_file, NULL, c->creates_settings, c->tries_fill_settings};
    AUTO_FREE char *file = NULL;
    TRY(choose_cluster(line, call, out));
    TRY(leave_root(line, call, out, &search, &file));
    AUTO_FREE char *named = config_named_file(&search);
    call->names_settings_file = named && !text_starts_with(named, SETTINGS_IN_MEMORY);
    /* Empty the new cluster at once: if what follows fails, it is dropped again only if it is empty. */
    TRY(out->vacancy.created ? vacancy_make(&out->cluster, &out->vacancy) : NULL);
    if (out->cluster.version)
        return load_for_cluster(line, call, &out->cluster, &search);
    search.data_directory = c->data_directory ? c->data_directory(call->arguments) : NULL;
    return load_without_cluster(line, call, &search);
}

/* The plan is made for an empty directory beside the stock cluster, whose port would be free by then. */
static err *pretend_vacancy(command_line *line, invocation *call, const debian_cluster *c)
{
    bool has_stock = false;
    TRY(vacancy_find_stock(c, &has_stock));
    if (!has_stock)
        return NULL;
    AUTO_FREE char *beside = str_format("%s.planned", c->data_directory);
    log_info("cluster %s is empty, and would be stopped and moved aside", c->title);
    TRY(set(line, call, "start", "off"));
    call->refuses_start = true;
    return set(line, call, "DIR", beside);
}

err *cluster_option_prepare(command_line *line, invocation *call, cluster_choice *choice)
{
    AUTO_CLUSTER debian_cluster c = {0};
    if (!makes_server(line) || !given_directory(line, call) ||
        !debian_cluster_of(given_directory(line, call), &c))
        return NULL;
    /* Clients expect the old port. Among several clusters, though, each has been given its own. */
    TRY(debian_cluster_count() > 1 ? set_unless_given(line, call, "listen-port", debian_port(&c).text)
                                   : NULL);
    TRY(set_unless_given(line, call, "wal-dir", choice->vacancy.wal_directory));
    if (!choice->cluster.version || choice->vacancy.created || is_on(line, call, "delta"))
        return NULL;
    /* A mistyped address is no reason to stop a server, even for a moment. */
    if (!line->command->archive_is_optional)
        TRY(archive_owner(call->archive, &(cluster_identity){0}));
    return is_on(line, call, "dry-run") ? pretend_vacancy(line, call, &c)
                                        : vacancy_make(&c, &choice->vacancy);
}

void cluster_option_end(cluster_choice *choice, bool succeeded)
{
    vacancy_end(&choice->cluster, &choice->vacancy, succeeded);
    debian_cluster_free(&choice->cluster);
}
