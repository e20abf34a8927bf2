#include "postgres/debian.h"

#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/staged.h"
#include "base/text.h"
#include "postgres/conf.h"
#include "postgres/system_tool.h"

#define DIGITS "0123456789"
#define NAME_LETTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_.-"
#define LOG_FOLDER "/var/log/postgresql"

static char *folder_from(const char *variable, const char *usual)
{
    const char *named = getenv(variable);
    return path_absolute(named && *named ? named : usual);
}

static char *config_root(void)
{
    return folder_from("PG_CLUSTER_CONF_ROOT", "/etc/postgresql");
}

static char *link_target(const debian_cluster *c, const char *name)
{
    AUTO_FREE char *path = path_join(c->config_directory, name);
    char target[4096];
    ssize_t length = readlink(path, target, sizeof target);
    return length > 0 ? str_copy_n(target, (size_t)length) : NULL;
}

static void load(debian_cluster *c)
{
    AUTO_FREE char *main_file = path_join(c->config_directory, "postgresql.conf");
    buf_free(&c->config);
    /* Debian's tools pass over what they cannot read, too. */
    err_free(conf_flatten(main_file, &c->config, NULL));
    AUTO_FREE char *named = conf_value(&c->config, "data_directory");
    /* Old releases left a link instead, and some people keep the data in the folder itself. */
    if (!named && file_exists(main_file))
        named = link_target(c, "pgdata");
    if (!named && file_exists(main_file))
        named = str_copy(c->config_directory);
    str_replace(&c->data_directory, named ? path_absolute(named) : NULL);
}

err *debian_cluster_named(const char *text, debian_cluster *out)
{
    *out = (debian_cluster){0};
    size_t digits = strspn(text, DIGITS);
    const char *name = text + digits + (text[digits] == '/' || text[digits] == '-');
    if (digits != 2 || *text == '0' || name == text + digits || !*name || strchr(".-", *name) ||
        name[strspn(name, NAME_LETTERS)])
        return err_hint(err_new(ERR_INVALID, "\"%s\" is not the name of a cluster", text),
                        "write the version and the name as pg_lsclusters shows them, such as 18/main");
    AUTO_FREE char *root = config_root();
    out->version = (int)strtol(text, NULL, 10);
    out->name = str_copy(name);
    out->title = str_format("%d/%s", out->version, name);
    out->config_directory = path_join(root, out->title);
    load(out);
    return NULL;
}

void debian_cluster_free(debian_cluster *c)
{
    free(c->name);
    free(c->title);
    free(c->config_directory);
    free(c->data_directory);
    buf_free(&c->config);
    *c = (debian_cluster){0};
}

static void list_version(const char *root, const char *version, debian_clusters *out)
{
    AUTO_FREE char *folder = path_join(root, version);
    AUTO_STRINGS strings names = {0};
    err_free(dir_list(folder, &names));
    VEC_EACH (name, &names) {
        AUTO_FREE char *title = path_join(version, *name);
        debian_cluster c;
        err_free(debian_cluster_named(title, &c));
        if (c.data_directory)
            VEC_PUSH(out, c);
        else
            debian_cluster_free(&c);
    }
}

void debian_clusters_list(debian_clusters *out)
{
    AUTO_FREE char *root = config_root();
    AUTO_STRINGS strings versions = {0};
    err_free(dir_list(root, &versions));
    VEC_EACH (version, &versions)
        list_version(root, *version, out);
}

void debian_clusters_free(debian_clusters *list)
{
    VEC_EACH (c, list)
        debian_cluster_free(c);
    VEC_FREE(list);
}

bool debian_cluster_of(const char *data_directory, debian_cluster *out)
{
    AUTO_CLUSTERS debian_clusters all = {0};
    debian_clusters_list(&all);
    *out = (debian_cluster){0};
    VEC_EACH (c, &all) {
        if (path_is_same_place(c->data_directory, data_directory)) {
            *out = *c;
            *c = (debian_cluster){0};
            return true;
        }
    }
    return false;
}

char *debian_main_file(const char *data_directory)
{
    AUTO_CLUSTER debian_cluster c;
    return debian_cluster_of(data_directory, &c) ? path_join(c.config_directory, "postgresql.conf") : NULL;
}

char *debian_programs(const debian_cluster *c)
{
    return str_format("/usr/lib/postgresql/%d/bin", c->version);
}

char *debian_log_path(const debian_cluster *c)
{
    char *linked = link_target(c, "log");
    return linked ? linked : str_format(LOG_FOLDER "/postgresql-%d-%s.log", c->version, c->name);
}

char *debian_setting(const debian_cluster *c, const char *name)
{
    AUTO_FREE char *path = path_join(c->data_directory, "postgresql.auto.conf");
    AUTO_BUF buf automatic = {0};
    err_free(conf_flatten(path, &automatic, NULL));
    char *value = conf_value(&automatic, name);
    return value ? value : conf_value(&c->config, name);
}

char *debian_usual_data_directory(const debian_cluster *c)
{
    AUTO_FREE char *folder = folder_from("PGSYSCONFDIR", "/etc/postgresql-common");
    AUTO_FREE char *path = path_join(folder, "createcluster.conf");
    AUTO_BUF buf defaults = {0};
    AUTO_BUF buf directory = {0};
    err_free(conf_flatten(path, &defaults, NULL));
    AUTO_FREE char *pattern = conf_value(&defaults, "data_directory");
    for (const char *at = pattern && *pattern ? pattern : "/var/lib/postgresql/%v/%c"; *at; at++) {
        if (*at != '%' || !at[1] || !strchr("vc%", at[1]))
            buf_putc(&directory, *at);
        else if (*++at == 'v')
            buf_printf(&directory, "%d", c->version);
        else
            buf_puts(&directory, *at == 'c' ? c->name : "%");
    }
    return path_absolute(buf_text(&directory));
}

label debian_port(const debian_cluster *c)
{
    AUTO_FREE char *port = debian_setting(c, "port");
    return label_of("%s", port ? port : "5432");
}

char *debian_socket_directory(const debian_cluster *c)
{
    AUTO_FREE char *list = debian_setting(c, "unix_socket_directories");
    AUTO_FREE char *first = list ? str_copy_n(list, strcspn(list, ",")) : NULL;
    return str_copy(first && *text_trim(first) ? text_trim(first) : "/var/run/postgresql");
}

err *debian_owner(const debian_cluster *c, uid_t *owner)
{
    AUTO_FREE char *main_file = path_join(c->config_directory, "postgresql.conf");
    struct stat config = {0}, data = {0};
    bool has_config = stat(main_file, &config) == 0;
    bool has_data = has_config && stat(c->data_directory, &data) == 0;
    /* Whoever can edit the configuration could otherwise have root act as any user. */
    if (has_data && (data.st_uid == 0 || (config.st_uid != 0 && config.st_uid != data.st_uid)))
        return err_hint(err_new(ERR_DENIED, "the data directory \"%s\" does not belong to cluster %s's user",
                                c->data_directory, c->title),
                        "give it to the owner of \"%s\" with chown", main_file);
    *owner = has_data ? data.st_uid : config.st_uid;
    const struct passwd *usual = *owner ? NULL : getpwnam("postgres");
    if (usual)
        *owner = usual->pw_uid;
    return *owner ? NULL
                  : err_hint(err_new(ERR_INVALID, "there is no user postgres"), "apt install postgresql-%d",
                             c->version);
}

err *debian_cluster_create(debian_cluster *c, const char *data_directory)
{
    AUTO_FREE char *usual = debian_usual_data_directory(c);
    AUTO_FREE char *directory_option = str_format("--datadir=%s", data_directory ? data_directory : usual);
    AUTO_FREE char *log_option = str_format("--logfile=%s.log", c->config_directory);
    label version = label_of("%d", c->version);
    const char *argv[8] = {"pg_createcluster", version.text, c->name}, **next = argv + 3;
    if (data_directory)
        *next++ = directory_option;
    /* A user other than postgres, with a root of their own, has no place among the usual logs. */
    if (geteuid() != 0 && access(LOG_FOLDER, W_OK) != 0)
        *next++ = log_option;
    *next++ = "--";
    *next = "--no-sync";
    TRY(err_wrap(system_tool_run(argv, NULL), "create cluster %s", c->title));
    load(c);
    return c->data_directory ? NULL : err_new(ERR_SYSTEM, "pg_createcluster made no cluster %s", c->title);
}

err *debian_cluster_move(debian_cluster *c, const char *data_directory)
{
    AUTO_FREE char *main_file = path_join(c->config_directory, "postgresql.conf");
    AUTO_BUF buf text = {0};
    TRY(file_read_all(main_file, &text));
    conf_remove(&text, "data_directory");
    conf_append(&text, "data_directory", data_directory);
    TRY(file_replace(main_file, text.data, text.length));
    load(c);
    return chmod(main_file, 0644) != 0 ? err_errno("set the mode of \"%s\"", main_file) : NULL;
}

err *debian_cluster_drop(const debian_cluster *c)
{
    return system_tool_run((const char *[]){"pg_dropcluster", label_of("%d", c->version).text, c->name, NULL},
                           NULL);
}

err *debian_cluster_control(const debian_cluster *c, const char *action)
{
    return system_tool_run(
        (const char *[]){"pg_ctlcluster", "--skip-systemctl-redirect", c->title, action, NULL}, NULL);
}
