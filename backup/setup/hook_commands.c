#include "backup/setup/hook_commands.h"

#include <string.h>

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
    append_word(&command, " --config ", setup->settings_path);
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
    buf_printf(&command, "%s%s%s %%f %%p", setup->accept_gap ? " --accept-gap" : "", options ? " " : "",
               options ? options : "");
    return buf_take(&command);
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
