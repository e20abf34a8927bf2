#include "cmd/cli/help.h"

#include <string.h>

#include "base/text.h"
#include "cmd/cli/describe.h"
#include "cmd/cli/output.h"

#define WIDEST 100
#define OPTION_COLUMN 32
#define COMMAND_COLUMN 21
/* With less room than this beside a name, its text goes below it. */
#define NARROWEST_TEXT 36
#define BELOW_COLUMN 6

/* Continues a line that has reached `column`, and indents further lines as far. */
static void print_wrapped(FILE *out, const char *text, int column)
{
    int width = MIN(output_columns(out), WIDEST);
    for (int at = column; *text;) {
        int length = (int)strcspn(text, " \n");
        if (at > column && at + 1 + length > width)
            at = fprintf(out, "\n%*s", column, "") - 1;
        at += fprintf(out, "%s%.*s", at > column ? " " : "", length, text);
        text += length;
        if (*text == '\n')
            at = fprintf(out, "\n%*s", column, "") - 1;
        text += *text != '\0';
    }
    fputc('\n', out);
}

static void print_row(FILE *out, const char *name, const char *text, int column)
{
    if (output_columns(out) < column + NARROWEST_TEXT)
        column = BELOW_COLUMN;
    int used = fprintf(out, "  %s", name);
    if (used + 2 > column) {
        fputc('\n', out);
        used = 0;
    }
    fprintf(out, "%*s", column - used, "");
    print_wrapped(out, text, column);
}

static void print_option(const option *o, bool with_variables)
{
    AUTO_FREE char *left = describe_form(o);
    AUTO_FREE char *meaning = describe_meaning(o);
    AUTO_FREE char *right =
        with_variables && o->aliases ? str_format("%s\nalso %s", meaning, o->aliases) : str_copy(meaning);
    print_row(stdout, left, right, OPTION_COLUMN);
}

static void print_options(const char *heading, option_list options)
{
    if (options.count > 0)
        print_wrapped(stdout, heading, 0);
    VEC_EACH (o, &options)
        print_option(*o, false);
    VEC_FREE(&options);
}

void help_overview(FILE *out)
{
    print_wrapped(out, "wal-c " PROGRAM_PURPOSE ".\n\nUsage: wal-c COMMAND [OPTIONS]", 0);
    const char *group = NULL;
    for (const command *const *c = commands; *c; group = (*c++)->group) {
        if (!text_equal((*c)->group, group))
            fprintf(out, "\n%s\n", (*c)->group);
        print_row(out, (*c)->name, (*c)->summary, COMMAND_COLUMN);
    }
    print_wrapped(out, "\n`wal-c COMMAND --help` explains a command, and `wal-c help settings` the settings.",
                  0);
}

void help_command(const command *c)
{
    AUTO_FREE char *usage = describe_usage(c);
    printf("Usage: %s\n\n", usage);
    print_wrapped(stdout, c->details, 0);
    printf("\nExample:\n  wal-c %s\n", c->example);
    print_options("\nOptions:", described_options(c));
    print_options("\nSettings (all of them: wal-c help settings):", described_settings(c));
}

void help_family(const char *family)
{
    for (const command *const *c = commands; *c; c++) {
        if (!command_is_in_family(*c, family))
            continue;
        AUTO_FREE char *usage = describe_usage(*c);
        printf("%s\n  ", usage);
        print_wrapped(stdout, (*c)->summary, 2);
        printf("  Example: wal-c %s\n\n", (*c)->example);
    }
    printf("`wal-c %s WORD --help` explains one.\n", family);
}

void help_settings(void)
{
    print_wrapped(stdout, settings_introduction, 0);
    putchar('\n');
    for (const option *o = settings_table; o->name; o++)
        if (o->help)
            print_option(o, true);
}
