#include "recovery/configure/cluster_files.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backup/format/layout.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/staged.h"
#include "base/text.h"
#include "postgres/conf_tree.h"
#include "postgres/debian.h"
#include "postgres/versions.h"
#include "recovery/host/server_config.h"

#define KEPT_PREFIX "replaced-"
#define HOSTS_FILE "pg_hosts.conf"
#define DROP_IN_FOLDER "conf.d"
#define DISABLED_MARK "# disabled by wal-c: "

/* The main file is always written last, since until then the cluster is found by the old one. */
static const char *const server_files[] = {"pg_hba.conf", "pg_ident.conf", MAIN_CONFIG_FILE};

/* Some people link the folder to the data directory, which then needs nothing moved. */
static bool find_cluster(const char *data_directory, debian_cluster *c)
{
    return debian_cluster_of(data_directory, c) && !path_is_within(c->config_directory, data_directory);
}

err *cluster_files_check(const char *data_directory, int major_version)
{
    AUTO_CLUSTER debian_cluster c;
    if (!find_cluster(data_directory, &c))
        return NULL;
    if (c.version != major_version)
        return err_hint(
            err_new(ERR_INVALID, "the data is of PostgreSQL %d, and the directory is cluster %s's",
                    major_version, c.title),
            "install postgresql-%d, and give --cluster %d/%s", major_version, major_version, c.name);
    if (access(c.config_directory, W_OK) != 0)
        return err_hint(
            err_errno("write the configuration of cluster %s to \"%s\"", c.title, c.config_directory),
            "give that folder to the server's user with chown, as pg_createcluster does");
    return NULL;
}

/* One folder for all that this process replaces. */
static char *kept_path(const char *config_directory, const char *name)
{
    static label folder;
    if (!*folder.text)
        folder =
            label_of(KEPT_PREFIX "%s-%d", format_instant_as(clock_now(), "%Y%m%dT%H%M%SZ").text, getpid());
    return str_format("%s/%s/%s", config_directory, folder.text, name);
}

/* Keeps a copy of a file unless it is absent or holds `replacement`, which may be NULL. */
static err *keep(const char *config_directory, const char *name, const buf *replacement, bool *is_same)
{
    AUTO_FREE char *path = path_join(config_directory, name);
    AUTO_FREE char *kept = kept_path(config_directory, name);
    AUTO_FREE char *folder = path_parent(kept);
    AUTO_BUF buf text = {0};
    *is_same = false;
    if (!file_exists(path))
        return NULL;
    TRY(file_read_all(path, &text));
    *is_same = replacement && text_equal(buf_text(&text), buf_text(replacement));
    if (*is_same)
        return NULL;
    TRY(dir_create_all(folder));
    return file_replace(kept, text.data, text.length);
}

char *cluster_files_settings_path(const char *data_directory, bool keep_inside)
{
    AUTO_CLUSTER debian_cluster c = {0};
    bool outside = !keep_inside && find_cluster(data_directory, &c);
    return path_join(outside ? c.config_directory : data_directory, RESTORED_SETTINGS_FILE);
}

err *cluster_files_keep_settings(const char *path, const buf *replacement)
{
    AUTO_FREE char *folder = path_parent(path);
    return dir_has(folder, "PG_VERSION") ? NULL : keep(folder, path_base(path), replacement, &(bool){false});
}

static err *set_mode(const char *path, mode_t mode)
{
    return chmod(path, mode) != 0 ? err_errno("set the mode of \"%s\"", path) : NULL;
}

/*
 * The folder is public, since every user's psql reads the configuration to find the port. A link in its place
 * is moved aside, since it may lead to what other clusters share.
 */
static err *make_folder(const debian_cluster *c, const char *name)
{
    AUTO_FREE char *path = path_join(c->config_directory, name);
    AUTO_FREE char *parent = path_parent(name);
    if (strchr(name, '/'))
        TRY(make_folder(c, parent));
    struct stat status;
    bool exists = lstat(path, &status) == 0;
    if (exists && S_ISDIR(status.st_mode))
        return NULL;
    if (exists) {
        AUTO_FREE char *kept = kept_path(c->config_directory, name);
        AUTO_FREE char *folder = path_parent(kept);
        TRY(dir_create_all(folder));
        if (rename(path, kept) != 0)
            return err_errno("move \"%s\" aside", path);
    }
    TRY(dir_create_all(path));
    return set_mode(path, 0755);
}

static err *write_file(const debian_cluster *c, const conf_tree_file *file)
{
    AUTO_FREE char *path = path_join(c->config_directory, file->path);
    AUTO_FREE char *folder = path_parent(file->path);
    bool is_same = false;
    if (strchr(file->path, '/'))
        TRY(make_folder(c, folder));
    TRY(keep(c->config_directory, file->path, &file->text, &is_same));
    if (is_same)
        return NULL;
    TRY(file_replace(path, file->text.data, file->text.length));
    return set_mode(path, file->mode);
}

/* What the host has in an included folder would be in force beside the backup's settings. */
static err *clear_folder(const debian_cluster *c, const conf_tree *tree, const char *folder)
{
    AUTO_FREE char *path = path_join(c->config_directory, folder);
    AUTO_STRINGS strings names = {0};
    TRY(make_folder(c, folder));
    TRY(conf_local_files.list(NULL, path, &names));
    VEC_EACH (name, &names) {
        AUTO_FREE char *relative = path_join(folder, *name);
        AUTO_FREE char *file = path_join(path, *name);
        if (**name == '.' || !text_ends_with(*name, ".conf") || conf_tree_find(tree, relative))
            continue;
        TRY(keep(c->config_directory, relative, NULL, &(bool){false}));
        TRY(path_remove_all(file));
    }
    return dir_sync(path);
}

/* Whether the backup may supply this path. The names listed here always belong to the host. */
static bool may_supply(const char *path)
{
    static const char *const own[] = {RESTORED_SETTINGS_FILE, "log", "pgdata", "PG_VERSION", NULL};
    AUTO_FREE char *first = str_copy_n(path, strcspn(path, "/"));
    return !text_among(first, own) && !text_starts_with(first, KEPT_PREFIX);
}

/* Rewrites the lines that set it, or that did until the restore, so that the file looks as it used to. */
static bool rewrite(buf *text, const char *name, const char *value)
{
    buf edited = {0};
    bool found = false;
    for (char *cursor = text->data, *line; (line = text_next_line(&cursor));) {
        const char *bare = line;
        while (text_starts_with(bare, DISABLED_MARK))
            bare += strlen(DISABLED_MARK);
        AUTO_FREE char *old = conf_value(&(buf){(char *)bare, strlen(bare)}, name);
        found |= old != NULL;
        if (old && !text_equal(old, value))
            conf_append(&edited, name, value);
        else
            buf_printf(&edited, "%s\n", old ? bare : line);
    }
    buf_free(text);
    *text = edited;
    return found;
}

/* A NULL value changes nothing. */
static void set(conf_tree *tree, const char *name, const char *value)
{
    bool found = false;
    VEC_EACH (file, &tree->files)
        found |= value && rewrite(&file->text, name, value);
    if (value && !found)
        conf_append(&conf_tree_find(tree, MAIN_CONFIG_FILE)->text, name, value);
}

static void set_as_host_has(conf_tree *tree, const debian_cluster *c, const char *name)
{
    AUTO_FREE char *value = conf_value(&c->config, name);
    set(tree, name, value);
}

static void set_file_location(conf_tree *tree, const debian_cluster *c, const char *setting, const char *file)
{
    AUTO_FREE char *path = path_join(c->config_directory, file);
    if (conf_tree_find(tree, file))
        set(tree, setting, path);
    else
        set_as_host_has(tree, c, setting);
}

static bool is_debians_title(const char *cluster_name)
{
    size_t digits = strspn(cluster_name, "0123456789");
    return digits > 0 && cluster_name[digits] == '/';
}

static void fit_to_cluster(conf_tree *tree, const debian_cluster *c, const buf *folded)
{
    AUTO_FREE char *cluster_name = conf_value(folded, "cluster_name");
    AUTO_FREE char *sockets = conf_value(folded, "unix_socket_directories");
    set(tree, "data_directory", c->data_directory);
    set_file_location(tree, c, "hba_file", "pg_hba.conf");
    set_file_location(tree, c, "ident_file", "pg_ident.conf");
    set_file_location(tree, c, "hosts_file", HOSTS_FILE);
    set_as_host_has(tree, c, "external_pid_file");
    set_as_host_has(tree, c, "stats_temp_directory");
    if (!cluster_name || is_debians_title(cluster_name))
        set_as_host_has(tree, c, "cluster_name");
    if (!sockets)
        set_as_host_has(tree, c, "unix_socket_directories");
    /* Whoever runs a Debian cluster expects this folder to count. */
    if (!strings_contain(&tree->directories, DROP_IN_FOLDER)) {
        conf_append(&conf_tree_find(tree, MAIN_CONFIG_FILE)->text, "include_dir", DROP_IN_FOLDER);
        strings_add(&tree->directories, str_copy(DROP_IN_FOLDER));
    }
}

/* The main file is public, unless an earlier backup or an outside include has folded a secret into it. */
static void hide_secrets(conf_tree_file *main_file)
{
    AUTO_FREE char *text = str_copy(buf_text(&main_file->text));
    for (char *cursor = text, *line; (line = text_next_line(&cursor));)
        if (line[strspn(line, " \t")] != '#' && (strcasestr(line, "password=") || strcasestr(line, "secret")))
            main_file->mode = 0640;
}

/* Leaves `folded` empty if there is no such file. */
static err *add_to_tree(conf_tree *tree, const char *folder, const char *name, buf *folded)
{
    AUTO_FREE char *path = path_join(folder, name);
    buf_free(folded);
    if (!file_exists(path))
        return NULL;
    TRY(err_ignore(ERR_NOT_FOUND, conf_tree_fold(&conf_local_files, path, folded, NULL)));
    if (!text_equal(name, MAIN_CONFIG_FILE))
        log_and_free(LOG_WARNING, conf_inline_name_lists(&conf_local_files, folded, folder));
    conf_tree_unfold(folded, name, text_equal(name, MAIN_CONFIG_FILE) ? 0644 : 0640, tree);
    return NULL;
}

static err *write_tree(const debian_cluster *c, const conf_tree *tree)
{
    const conf_tree_file *main_file = conf_tree_find(tree, MAIN_CONFIG_FILE);
    VEC_EACH (folder, &tree->directories)
        TRY(may_supply(*folder) ? clear_folder(c, tree, *folder) : NULL);
    VEC_EACH (file, &tree->files)
        TRY(file != main_file && may_supply(file->path) ? write_file(c, file) : NULL);
    return main_file ? write_file(c, main_file) : NULL;
}

/* Debian's tools, when other users run them, cannot see a port that is set in the data directory. */
static err *publish_port(conf_tree *tree, const char *automatic_file, buf *automatic)
{
    TRY(err_ignore(ERR_NOT_FOUND, file_read_all(automatic_file, automatic)));
    AUTO_FREE char *port = conf_value(automatic, "port");
    set(tree, "port", port);
    conf_remove(automatic, "port");
    return NULL;
}

static err *install(const debian_cluster *c, strings *notes)
{
    AUTO_CONF_TREE conf_tree tree = {0};
    AUTO_BUF buf folded = {0};
    AUTO_BUF buf automatic = {0};
    AUTO_FREE char *automatic_file = path_join(c->data_directory, AUTOMATIC_CONFIG_FILE);
    if (major_has(c->version, PG_HAS_HOSTS_FILE))
        TRY(add_to_tree(&tree, c->data_directory, HOSTS_FILE, &folded));
    for (size_t i = 0; i < COUNT_OF(server_files); i++) {
        TRY(add_to_tree(&tree, c->data_directory, server_files[i], &folded));
        if (!conf_tree_find(&tree, server_files[i]))
            strings_add(notes, str_format("%s, which the backup lacks: the one in %s stays", server_files[i],
                                          c->config_directory));
    }
    if (conf_tree_find(&tree, MAIN_CONFIG_FILE)) {
        fit_to_cluster(&tree, c, &folded);
        hide_secrets(conf_tree_find(&tree, MAIN_CONFIG_FILE));
    } else {
        TRY(add_to_tree(&tree, c->config_directory, MAIN_CONFIG_FILE, &folded));
    }
    TRY(publish_port(&tree, automatic_file, &automatic));
    TRY(write_tree(c, &tree));
    TRY(file_replace(automatic_file, automatic.data, automatic.length));
    /* Left here, they would let pg_ctl start a server that the service knows nothing of. */
    for (size_t i = 0; i < COUNT_OF(server_files); i++) {
        AUTO_FREE char *path = path_join(c->data_directory, server_files[i]);
        TRY(path_remove_all(path));
    }
    return dir_sync(c->data_directory);
}

err *cluster_files_install(const char *data_directory, strings *notes)
{
    AUTO_CLUSTER debian_cluster c;
    if (!find_cluster(data_directory, &c))
        return NULL;
    TRY(err_wrap(install(&c, notes), "configure cluster %s", c.title));
    AUTO_FREE char *kept = kept_path(c.config_directory, "");
    if (file_exists(kept))
        log_info("the configuration is in \"%s\", and the files that it replaced are in \"%s\"",
                 c.config_directory, kept);
    return NULL;
}
