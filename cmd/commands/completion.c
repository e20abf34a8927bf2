#include "cmd/cli/completion.h"
#include "cmd/cli/command.h"

typedef struct {
    const char *shell;
    strings words;
} arguments;

static const option options[] = {
    {"SHELL", 0, OPTION_CHOICE, offsetof(arguments, shell), .value = "bash|zsh|fish", .positional = true,
     .required = true, .help = "bash, zsh or fish"},
    {"WORD...", 0, OPTION_LIST, offsetof(arguments, words), .positional = true,
     .help = "after --, a command line whose last word is to be completed; the scripts ask this way"},
    {0},
};

static err *run(invocation *call)
{
    const arguments *given = call->arguments;
    if (given->words.count > 0)
        completion_answer(&given->words);
    else
        fputs(completion_script(given->shell), stdout);
    return NULL;
}

const command completion_command = {
    .name = "completion",
    .group = "Shell and manual",
    .summary = "print the script that completes commands and options in bash, zsh or fish",
    .details = "The packages and `cmake --install` bring these scripts. Otherwise put `source <(wal-c "
               "completion bash)` in ~/.bashrc, the same for zsh in ~/.zshrc after compinit, or `wal-c "
               "completion fish | source` in config.fish.",
    .example = "completion bash",
    .options = options,
    .arguments_size = sizeof(arguments),
    .ignores_settings = true,
    .run = run,
};
