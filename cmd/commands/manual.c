#include "cmd/manual/manual.h"
#include "base/text.h"
#include "cmd/cli/command.h"

typedef struct {
    const char *format, *directory;
} arguments;

static const option options[] = {
    {"FORMAT", 0, OPTION_CHOICE, offsetof(arguments, format), .value = "man|markdown", .positional = true,
     .required = true, .help = "man or markdown"},
    {"DIR", 0, OPTION_PATH, offsetof(arguments, directory), .positional = true, .required = true,
     .help = "where the pages go"},
    {0},
};

static err *run(invocation *call)
{
    const arguments *given = call->arguments;
    return (text_equal(given->format, "man") ? manual_write_man : manual_write_markdown)(given->directory);
}

const command manual_command = {
    .name = "manual",
    .group = "Shell and manual",
    .summary = "write the reference of commands and settings, as man pages or Markdown",
    .details = "The pages come from the same tables as this help. The packages and `cmake --install` bring "
               "them; this is for a program that was copied by itself.",
    .example = "manual man ~/.local/share/man",
    .options = options,
    .arguments_size = sizeof(arguments),
    .ignores_settings = true,
    .run = run,
};
