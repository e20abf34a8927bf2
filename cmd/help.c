#include "cmd/help.h"

#include <string.h>

#include "base/text.h"
#include "cmd/describe.h"

#define WIDTH 100
#define HELP_COLUMN 32

/* Continues a line that has reached `column`, and indents further lines as far. */
static void print_wrapped(const char *text, int column)
{
    for (int at = column; *text;) {
        int length = (int)strcspn(text, " \n");
        if (at > column && at + 1 + length > WIDTH)
            at = printf("\n%*s", column, "") - 1;
        at += printf("%s%.*s", at > column ? " " : "", length, text);
        text += length;
        if (*text == '\n')
            at = printf("\n%*s", column, "") - 1;
        text += *text != '\0';
    }
    putchar('\n');
}

static void print_row(const char *left, const char *right)
{
    int used = printf("  %s", left);
    if (used + 2 > HELP_COLUMN) {
        putchar('\n');
        used = 0;
    }
    printf("%*s", HELP_COLUMN - used, "");
    print_wrapped(right, HELP_COLUMN);
}

static void print_option(const option *o, bool with_variables)
{
    AUTO_FREE char *left = describe_form(o);
    AUTO_FREE char *meaning = describe_meaning(o);
    AUTO_FREE char *right =
        with_variables && o->aliases ? str_format("%s\nalso %s", meaning, o->aliases) : str_copy(meaning);
    print_row(left, right);
}

static void print_options(const char *heading, option_list options)
{
    if (options.count > 0)
        printf("\n%s:\n", heading);
    VEC_EACH (o, &options)
        print_option(*o, false);
    VEC_FREE(&options);
}

void help_overview(FILE *out)
{
    fputs("wal-c " PROGRAM_PURPOSE ".\n\nUsage: wal-c COMMAND [OPTIONS]\n", out);
    const char *group = NULL;
    for (const command *const *c = commands; *c; group = (*c++)->group) {
        if (!text_equal((*c)->group, group))
            fprintf(out, "\n%s\n", (*c)->group);
        fprintf(out, "  %-18s %s\n", (*c)->name, (*c)->summary);
    }
    fputs("\n`wal-c COMMAND --help` explains a command, and `wal-c help settings` the settings.\n", out);
}

void help_command(const command *c)
{
    AUTO_FREE char *usage = describe_usage(c);
    printf("Usage: %s\n\n", usage);
    print_wrapped(c->details, 0);
    printf("\nExample:\n  wal-c %s\n", c->example);
    print_options("Options", described_options(c));
    print_options("Settings (all of them: wal-c help settings)", described_settings(c));
}

void help_family(const char *family)
{
    for (const command *const *c = commands; *c; c++) {
        if (!command_is_in_family(*c, family))
            continue;
        AUTO_FREE char *usage = describe_usage(*c);
        printf("%s\n  ", usage);
        print_wrapped((*c)->summary, 2);
        printf("  Example: wal-c %s\n\n", (*c)->example);
    }
    printf("`wal-c %s WORD --help` explains one.\n", family);
}

void help_settings(void)
{
    print_wrapped(settings_introduction, 0);
    putchar('\n');
    for (const option *o = settings_table; o->name; o++)
        if (o->help)
            print_option(o, true);
}
