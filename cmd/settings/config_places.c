#include "cmd/settings/config_places.h"

#include <pwd.h>
#include <unistd.h>

#include "backup/format/layout.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "cmd/settings/wal_g.h"
#include "fillmap/names.h"
#include "upkeep/setup/settings_file.h"

#define SYSTEM_FILE "/etc/wal-c.conf"

const char *const config_variables[] = {"WALC_CONFIG", "WALG_CONFIG_PATH", NULL};

char *config_named_file(const settings_search *search)
{
    const char *named = search->file;
    for (const char *const *variable = config_variables; *variable && !(named && *named); variable++)
        named = getenv(*variable);
    /* A restored server's commands name its own file so, and pg_rewind runs them in another directory. */
    if (text_equal(named, RESTORED_SETTINGS_FILE) && search->data_directory && !file_exists(named)) {
        AUTO_FREE char *own = path_join(search->data_directory, named);
        if (file_exists(own))
            return path_absolute(own);
    }
    return named && *named ? path_absolute(named) : NULL;
}

char *config_user_file(void)
{
    const char *base = getenv("XDG_CONFIG_HOME");
    AUTO_FREE char *home = process_home();
    if (base && *base == '/')
        return path_join(base, "wal-c/wal-c.conf");
    return home ? path_join(home, ".config/wal-c/wal-c.conf") : str_copy(SYSTEM_FILE);
}

/* In WAL-G's order. Flat TOML, properties and INI files are `key = value` lines. */
static void add_wal_g_places(strings *places, const char *home)
{
    static const char *const extensions[] = {"json",       "toml",   "yaml", "yml",
                                             "properties", "dotenv", "env",  "ini"};
    for (size_t i = 0; home && i < COUNT_OF(extensions); i++)
        strings_add(places, str_format("%s/.walg.%s", home, extensions[i]));
}

char *config_search_file(const settings_search *search)
{
    AUTO_STRINGS strings places = {0};
    AUTO_FREE char *home = process_home();
    /* The directory's own file comes first: the user's may well be another cluster's. */
    AUTO_FREE char *own = search->data_directory ? settings_file_find_own(search->data_directory) : NULL;
    /* `init` does not start from what a restore has left, which may name a branch that is being given up. */
    if (own && (!search->may_be_new || settings_file_is_signed(own)))
        return path_absolute(own);
    /* A copy loses that file when it is promoted, but reads from its archive until it is whole. */
    if (search->data_directory && search->tries_fill && dir_has(search->data_directory, FILL_SETTINGS_FILE)) {
        AUTO_FREE char *of_fill = path_join(search->data_directory, FILL_SETTINGS_FILE);
        return path_absolute(of_fill);
    }
    if (called_as_wal_g()) {
        /* WAL-G asks the user database, which `su` and `sudo` cannot mislead by keeping HOME. */
        const struct passwd *user = getpwuid(getuid());
        add_wal_g_places(&places, home);
        add_wal_g_places(&places, user ? user->pw_dir : NULL);
    }
    strings_add(&places, config_user_file());
    strings_add(&places, str_copy(SYSTEM_FILE));
    add_wal_g_places(&places, home);
    VEC_EACH (place, &places)
        if (file_exists(*place))
            return path_absolute(*place);
    return config_user_file();
}
