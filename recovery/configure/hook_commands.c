#include "recovery/configure/hook_commands.h"

#include <string.h>

#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "postgres/conf.h"

static void append_word(buf *command, const char *before, const char *text)
{
    AUTO_FREE char *word = conf_command_word(text);
    buf_printf(command, "%s%s", before, word);
}

static buf command_for(const hook_setup *setup, const char *verb)
{
    AUTO_FREE char *program = process_own_path();
    buf command = {0};
    append_word(&command, "", program);
    append_word(&command, " ", verb);
    /* The server runs its commands in the data directory, wherever that has been moved to. */
    AUTO_FREE char *folder = path_parent(setup->settings_path);
    bool is_inside = text_equal(folder, setup->data_directory);
    append_word(&command, " --config ", is_inside ? path_base(setup->settings_path) : setup->settings_path);
    if (setup->location)
        append_word(&command, " --archive ", setup->location);
    if (setup->branch)
        append_word(&command, " --branch ", setup->branch);
    return command;
}

char *archive_command_for(const hook_setup *setup)
{
    buf command = command_for(setup, "wal-push");
    buf_puts(&command, " %p");
    return buf_take(&command);
}

char *restore_command_for(const hook_setup *setup, const char *options)
{
    buf command = command_for(setup, "wal-fetch");
    if (setup->without)
        append_word(&command, " --without-archive ", setup->without);
    buf_printf(&command, "%s%s%s %%f %%p", setup->accept_gap ? " --accept-gap" : "", options ? " " : "",
               options ? options : "");
    return buf_take(&command);
}

/* Undoes conf_command_word. NULL after the last word. */
static char *next_word(const char **cursor)
{
    const char *at = *cursor + strspn(*cursor, " \t");
    buf word = {0};
    if (!*at)
        return NULL;
    for (char quote = '\0'; *at && (quote || !strchr(" \t", *at)); at++) {
        if (quote ? *at == quote : *at == '\'' || *at == '"') {
            quote = (char)(quote ? '\0' : *at);
            continue;
        }
        at += (*at == '%' && at[1] == '%') || (*at == '\\' && !quote && at[1]);
        buf_putc(&word, *at);
    }
    *cursor = at;
    return buf_take(&word);
}

char *hook_option(const char *command, const char *flag)
{
    if (!strstr(command, "wal-c") || !(strstr(command, " wal-push ") || strstr(command, " wal-fetch ")))
        return NULL;
    for (;;) {
        AUTO_FREE char *word = next_word(&command);
        if (!word || text_equal(word, flag))
            return next_word(&command);
        if (text_starts_with(word, flag) && word[strlen(flag)] == '=')
            return str_copy(word + strlen(flag) + 1);
    }
}

char *hook_settings_path(const char *command, const char *data_directory)
{
    AUTO_FREE char *named = hook_option(command, "--config");
    if (named && *named != '/')
        str_replace(&named, path_join(data_directory, named));
    return named ? path_absolute(named) : NULL;
}

bool archive_command_is_ours(const char *command)
{
    bool quoted = false;
    for (const char *at = command; *at; at++) {
        if (!quoted && *at == '\\' && at[1])
            at++;
        else if (*at == '\'')
            quoted = !quoted;
        else if (!quoted && strchr(";&|`\n", *at))
            return false;
    }
    return strstr(command, "wal-c") && strstr(command, " wal-push ");
}
