#include "storage/aws/profile.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"

static char *unquote(char *text)
{
    size_t length = strlen(text);
    if (length < 2 || !strchr("\"'", *text) || strchr(text + 1, *text) != text + length - 1)
        return text;
    text[length - 1] = '\0';
    return text + 1;
}

static bool heading_names(char *heading, const char *name, bool is_config)
{
    heading[strcspn(heading, "]")] = '\0';
    heading = text_trim(heading + 1);
    size_t word = strlen("profile");
    if (is_config && text_starts_with(heading, "profile") && isspace((unsigned char)heading[word]))
        return text_equal(unquote(text_trim(heading + word)), name);
    return text_equal(heading, name) && (!is_config || text_equal(name, "default"));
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

void profile_parse(char *text, const char *name, bool is_config, profile_section *out)
{
    if (text_starts_with(text, BYTE_ORDER_MARK))
        text += strlen(BYTE_ORDER_MARK);
    bool wanted = false;
    /* Lines indented under a setting with no value, such as "s3 =", are that setting's, not the profile's. */
    size_t nested_beyond = SIZE_MAX;
    for (char *line; (line = text_next_line(&text));) {
        size_t indent = strspn(line, " \t");
        line = text_trim(line);
        char *equals = strchr(line, '=');
        if (*line == '[') {
            wanted = heading_names(line, name, is_config);
            out->found |= wanted;
            nested_beyond = SIZE_MAX;
        } else if (wanted && equals && *line != '#' && *line != ';' && indent <= nested_beyond) {
            *equals = '\0';
            const char *setting = text_trim(line);
            bool is_command = strcasecmp(setting, "credential_process") == 0;
            const char *value = is_command ? text_trim(equals + 1) : unquote(without_comment(equals + 1));
            nested_beyond = *value ? SIZE_MAX : indent;
            strings_add(&out->names, str_copy(setting));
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

static err *load_section(const char *configured, bool is_config, const char *name, profile_section *out)
{
    const char *given = configured ? configured : is_config ? "~/.aws/config" : "~/.aws/credentials";
    AUTO_FREE char *home = text_starts_with(given, "~/") ? process_home() : NULL;
    AUTO_FREE char *path = home ? path_join(home, given + 2) : str_copy(given);
    AUTO_BUF buf text = {0};
    err *e = err_ignore(ERR_NOT_FOUND, file_read_all(path, &text));
    if (e && !configured) {
        /* After "su" or "sudo", HOME is often another user's. */
        log_and_free(LOG_DEBUG, e);
        return NULL;
    }
    if (!e && text.data)
        profile_parse(text.data, name, is_config, out);
    return err_as(ERR_INVALID, e);
}

err *profile_load(const aws_config *aws, const char *name, profile *out)
{
    out->name = str_copy(name ? name : aws->profile ? aws->profile : "default");
    TRY(load_section(aws->shared_credentials_file, false, out->name, &out->credentials));
    return load_section(aws->config_file, true, out->name, &out->config);
}

const char *profile_get(const profile *p, const char *setting)
{
    const char *value = profile_section_get(&p->credentials, setting);
    return value ? value : profile_section_get(&p->config, setting);
}

void profile_free(profile *p)
{
    strings_free(&p->credentials.names);
    strings_free(&p->credentials.values);
    strings_free(&p->config.names);
    strings_free(&p->config.values);
    free(p->name);
    *p = (profile){0};
}

char *profile_region(const aws_config *aws)
{
    AUTO_PROFILE profile p = {0};
    log_and_free(LOG_DEBUG, profile_load(aws, NULL, &p));
    return str_copy(profile_get(&p, "region"));
}
