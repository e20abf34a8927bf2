#include "recovery/host/changes.h"

#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "base/units.h"
#include "recovery/host/setting_table.h"

#define HIGHEST_PORT 65535
#define OWN_PREFIX "wal_c."

const char *config_changes_objection(const char *name, bool is_standby)
{
    const host_setting *row = host_setting_find(name);
    if (strncasecmp(name, OWN_PREFIX, strlen(OWN_PREFIX)) == 0)
        return "it records what wal-c has made this server";
    if (is_standby && strcasecmp(name, "recovery_min_apply_delay") == 0)
        return NULL;
    if (row && row->objection)
        return row->objection;
    for (const char *const *steering = conf_recovery_settings; *steering; steering++)
        if (strcasecmp(name, *steering) == 0)
            return "it steers the recovery, which follows options such as --to-time, --pause and --standby";
    return NULL;
}

static err *add_change(const char *name, const char *value, bool is_standby, conf_settings *out)
{
    const char *dot = strchr(name, '.'), *objection = config_changes_objection(name, is_standby);
    /* A configuration file has no way to quote a name. */
    bool has_bad_dot = dot && (!conf_name_length(dot + 1) || strchr(dot + 1, '.'));
    if (!*name || name[conf_name_length(name)] || has_bad_dot)
        return err_new(ERR_INVALID, "\"%s\" is not the name of a setting", name);
    if (objection)
        return err_hint(err_new(ERR_INVALID, "%s cannot be changed here", name), "%s", objection);
    conf_settings_put(out, name, value);
    return NULL;
}

static err *add_assignment(const char *assignment, bool is_standby, conf_settings *out)
{
    const char *equals = strchr(assignment, '=');
    if (!equals)
        return err_hint(err_new(ERR_INVALID, "\"%s\" is not NAME=VALUE", assignment),
                        "for example: --set shared_buffers=2GB");
    AUTO_FREE char *name = str_copy_n(assignment, (size_t)(equals - assignment));
    return add_change(text_trim(name), equals + 1, is_standby, out);
}

static err *add_port(const config_changes *changes, conf_settings *out)
{
    uint64_t port = 0;
    if (conf_settings_find(out, "port"))
        return err_new(ERR_INVALID, "--set or --unset names the port as well");
    if (config_changes_pick_port(changes))
        return NULL;
    err_free(parse_number(changes->listen_port, &port));
    if (port < 1 || port > HIGHEST_PORT)
        return err_new(ERR_INVALID, "\"%s\" is neither auto nor a number between 1 and %d",
                       changes->listen_port, HIGHEST_PORT);
    conf_settings_put(out, "port", label_of("%u", (unsigned)port).text);
    return NULL;
}

err *config_changes_parse(const config_changes *changes, bool is_standby, conf_settings *out)
{
    VEC_EACH (assignment, &changes->set)
        TRY(err_wrap(add_assignment(*assignment, is_standby, out), "--set"));
    VEC_EACH (name, &changes->unset) {
        const conf_setting *earlier = conf_settings_find(out, *name);
        if (earlier && earlier->value)
            return err_new(ERR_INVALID, "%s is given to both --set and --unset", *name);
        TRY(err_wrap(add_change(*name, NULL, is_standby, out), "--unset"));
    }
    return changes->listen_port ? err_wrap(add_port(changes, out), "--listen-port") : NULL;
}

bool config_changes_pick_port(const config_changes *changes)
{
    return changes->listen_port && strcasecmp(changes->listen_port, "auto") == 0;
}
