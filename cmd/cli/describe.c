#include "cmd/cli/describe.h"

#include "base/text.h"

static const option json_option = {"json", 0, OPTION_SWITCH, .help = "print the result as JSON"};
const option config_option = {"config", 0, OPTION_PATH, .value = "FILE",
                              .help = "read settings from this file"};

const char settings_introduction[] =
    "A setting is a flag (`--s3-region`), a variable (`WALC_S3_REGION`) or a line in the configuration file "
    "(`s3-region = eu-west-1`), in that order of precedence. Secrets have no flag. The file is the one "
    "named by `--config` or `WALC_CONFIG`, or else the first of `wal-c.conf` in the data directory, "
    "`~/.config/wal-c/wal-c.conf`, `/etc/wal-c.conf` and WAL-G's `~/.walg.json`, `.yaml` or `.env`. "
    "`wal-c check --settings` shows what is in force.";

option_list described_options(const command *c)
{
    option_list list = {0};
    for (const option *o = c->options; o->name; o++)
        if (o->help)
            VEC_PUSH(&list, o);
    if (c->has_json)
        VEC_PUSH(&list, &json_option);
    return list;
}

option_list described_settings(const command *c)
{
    option_list list = {0};
    if (c->ignores_settings)
        return list;
    VEC_PUSH(&list, &config_option);
    for (const option *o = settings_table; o->name; o++)
        if (o->help && (o->groups & (c->settings | SETTINGS_ARCHIVE)) && !option_named(c->options, o->name))
            VEC_PUSH(&list, o);
    return list;
}

char *describe_usage(const command *c)
{
    buf usage = {0};
    buf_printf(&usage, "wal-c %s", c->name);
    for (const option *o = c->options; o->name; o++)
        if (o->positional)
            buf_printf(&usage, o->required ? " %s" : " [%s]", o->name);
    if (!c->ignores_settings)
        buf_puts(&usage, " [OPTIONS]");
    return buf_take(&usage);
}

char *describe_form(const option *o)
{
    buf form = {0};
    if (o->letter)
        buf_printf(&form, "-%c, ", o->letter);
    bool on_by_default = o->type == OPTION_SWITCH && text_equal(o->fallback, "on");
    buf_printf(&form, "%s%s", o->positional || o->secret ? "" : on_by_default ? "--[no-]" : "--", o->name);
    if (o->value && !o->positional)
        buf_printf(&form, o->implied ? "[=%s]" : " %s", o->value);
    return buf_take(&form);
}

char *describe_meaning(const option *o)
{
    return o->fallback ? str_format("%s (default %s)", o->help, o->fallback) : str_copy(o->help);
}
