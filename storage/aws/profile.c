#include "storage/aws/profile.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"

static char *unquote(char *text)
{
    size_t length = strlen(text);
    if (length < 2 || !strchr("\"'", *text) || strchr(text + 1, *text) != text + length - 1)
        return text;
    text[length - 1] = '\0';
    return text + 1;
}

static bool heading_names(char *heading, const char *kind, const char *name)
{
    heading[strcspn(heading, "]")] = '\0';
    heading = text_trim(heading + 1);
    if (kind && text_starts_with(heading, kind) && isspace((unsigned char)heading[strlen(kind)]))
        return text_equal(unquote(text_trim(heading + strlen(kind))), name);
    return text_equal(heading, name) &&
           (!kind || (text_equal(kind, "profile") && text_equal(name, "default")));
}

/* A comment follows white space, since keys may hold "#" and ";". */
static char *without_comment(char *value)
{
    for (char *at = value; *at; at++) {
        if (isspace((unsigned char)at[0]) && (at[1] == '#' || at[1] == ';')) {
            *at = '\0';
            break;
        }
    }
    return text_trim(value);
}

void profile_parse(char *text, const char *kind, const char *name, profile_section *out)
{
    if (text_starts_with(text, BYTE_ORDER_MARK))
        text += strlen(BYTE_ORDER_MARK);
    bool wanted = false;
    /* Lines indented under a setting with no value, such as "s3 =", are that setting's, not the profile's. */
    size_t nested_beyond = SIZE_MAX;
    const char *parent = NULL;
    for (char *line; (line = text_next_line(&text));) {
        size_t indent = strspn(line, " \t");
        line = text_trim(line);
        char *equals = strpbrk(line, "=:"); /* AWS's tools take either. */
        if (*line == '[') {
            wanted = heading_names(line, kind, name);
            out->found |= wanted;
            nested_beyond = SIZE_MAX;
        } else if (wanted && equals && *line != '#' && *line != ';') {
            *equals = '\0';
            const char *setting = text_trim(line);
            bool is_command = strcasecmp(setting, "credential_process") == 0;
            const char *value = is_command ? text_trim(equals + 1) : unquote(without_comment(equals + 1));
            bool is_nested = indent > nested_beyond;
            if (!is_nested) {
                nested_beyond = *value ? SIZE_MAX : indent;
                parent = setting;
            }
            strings_add(&out->names,
                        is_nested ? str_format("%.100s.%s", parent, setting) : str_copy(setting));
            strings_add(&out->values, str_copy(value));
        }
    }
}

const char *profile_section_get(const profile_section *section, const char *setting)
{
    for (size_t i = section->names.count; i > 0; i--)
        if (strcasecmp(section->names.items[i - 1], setting) == 0)
            return *section->values.items[i - 1] ? section->values.items[i - 1] : NULL;
    return NULL;
}

static char *file_path(const char *configured, bool is_config)
{
    const char *given = configured ? configured : is_config ? "~/.aws/config" : "~/.aws/credentials";
    AUTO_FREE char *home = text_starts_with(given, "~/") ? process_home() : NULL;
    return home ? path_join(home, given + 2) : str_copy(given);
}

static err *load_section(const char *configured, const char *kind, const char *name, profile_section *out)
{
    AUTO_FREE char *path = file_path(configured, kind != NULL);
    AUTO_BUF buf text = {0};
    err *e = err_ignore(ERR_NOT_FOUND, file_read_all(path, &text));
    if (e && !configured) {
        /* After "su" or "sudo", HOME is often another user's. */
        log_and_free(LOG_DEBUG, e);
        return NULL;
    }
    if (!e && text.data)
        profile_parse(text.data, kind, name, out);
    return err_as(ERR_INVALID, e);
}

err *profile_section_load(const aws_config *aws, const char *kind, const char *name, profile_section *out)
{
    TRY(load_section(aws->config_file, kind, name, out));
    return out->found ? NULL : err_new(ERR_INVALID, "AWS's config file has no section [%s %s]", kind, name);
}

void profile_section_free(profile_section *section)
{
    strings_free(&section->names);
    strings_free(&section->values);
}

static const char *name_or_default(const aws_config *aws, const char *name)
{
    return name ? name : aws->profile ? aws->profile : "default";
}

err *profile_load(const aws_config *aws, const char *name, profile *out)
{
    out->name = str_copy(name_or_default(aws, name));
    TRY(load_section(aws->shared_credentials_file, NULL, out->name, &out->credentials));
    return load_section(aws->config_file, "profile", out->name, &out->config);
}

static err *explain_file(err *e, const char *configured, bool is_config, const char *name)
{
    AUTO_FREE char *path = file_path(configured, is_config);
    AUTO_BUF buf text = {0};
    AUTO_PROFILE_SECTION profile_section misnamed = {0};
    err *unread = err_ignore(ERR_NOT_FOUND, file_read_all(path, &text));
    if (unread) {
        e = err_hint(e, "%s; if the profile is there, let the user who runs wal-c read that file",
                     err_message(unread));
        err_free(unread);
        return e;
    }
    /* Each file's kind of heading is a common slip in the other. "[default]" is right in both. */
    if (text.data && !text_equal(name, "default"))
        profile_parse(text.data, is_config ? NULL : "profile", name, &misnamed);
    return misnamed.found ? err_hint(e, "in \"%s\", the profile's heading must be [%s%s]", path,
                                     is_config ? "profile " : "", name)
                          : e;
}

err *profile_explain(err *e, const aws_config *aws, const char *name)
{
    name = name_or_default(aws, name);
    return explain_file(explain_file(e, aws->shared_credentials_file, false, name), aws->config_file, true,
                        name);
}

err *profile_require(const aws_config *aws, const char *name, const profile *p)
{
    if (p->credentials.found || p->config.found || (!name && text_equal(p->name, "default")))
        return NULL;
    err *e = err_new(ERR_INVALID, "there is no AWS profile \"%s\"", p->name);
    return err_hint(profile_explain(e, aws, name),
                    "check ~/.aws/credentials and ~/.aws/config of the user who runs wal-c");
}

const char *profile_get(const profile *p, const char *setting)
{
    const char *value = profile_section_get(&p->credentials, setting);
    return value ? value : profile_section_get(&p->config, setting);
}

err *profile_switch(const profile *p, const char *configured, const char *setting, bool *out)
{
    const char *text = configured ? configured : profile_get(p, setting);
    return text ? err_wrap(parse_switch(text, out), "AWS's setting %s", setting) : NULL;
}

void profile_free(profile *p)
{
    profile_section_free(&p->credentials);
    profile_section_free(&p->config);
    free(p->name);
    *p = (profile){0};
}

char *profile_setting(const aws_config *aws, const char *setting)
{
    AUTO_PROFILE profile p = {0};
    log_and_free(LOG_DEBUG, profile_load(aws, NULL, &p));
    return str_copy(profile_get(&p, setting));
}
