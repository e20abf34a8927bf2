#include "cmd/help.h"

#include <string.h>

#include "base/text.h"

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
    AUTO_BUF buf left = {0};
    AUTO_BUF buf right = {0};
    if (!o->help)
        return;
    if (o->letter)
        buf_printf(&left, "-%c, ", o->letter);
    bool on_by_default = o->type == OPTION_SWITCH && text_equal(o->fallback, "on");
    buf_printf(&left, "%s%s", o->positional || o->secret ? "" : on_by_default ? "--[no-]" : "--", o->name);
    if (o->value)
        buf_printf(&left, o->implied ? "[=%s]" : " %s", o->value);
    buf_puts(&right, o->help);
    if (o->fallback)
        buf_printf(&right, " (default %s)", o->fallback);
    if (with_variables && o->aliases)
        buf_printf(&right, "\nalso %s", o->aliases);
    print_row(left.data, right.data);
}

void help_overview(FILE *out)
{
    fputs("wal-c keeps the durable copy of a PostgreSQL cluster in S3 or a directory.\n\n"
          "Usage: wal-c COMMAND [OPTIONS]\n",
          out);
    const char *group = NULL;
    for (const command *const *c = commands; *c; group = (*c++)->group) {
        if (!text_equal((*c)->group, group))
            fprintf(out, "\n%s\n", (*c)->group);
        fprintf(out, "  %-18s %s\n", (*c)->name, (*c)->summary);
    }
    fputs("\n`wal-c COMMAND --help` explains a command, and `wal-c help settings` the settings.\n", out);
}

static bool has_own_option(const command *c, const char *name)
{
    for (const option *o = c->options; o->name; o++)
        if (text_equal(o->name, name))
            return true;
    return false;
}

void help_command(const command *c)
{
    printf("Usage: wal-c %s", c->name);
    for (const option *o = c->options; o->name; o++)
        if (o->positional)
            printf(o->required ? " %s" : " [%s]", o->name);
    printf(" [OPTIONS]\n\n");
    print_wrapped(c->details, 0);
    printf("\nExample:\n  wal-c %s\n\n", c->example);
    if (c->options->name || c->has_json)
        puts("Options:");
    for (const option *o = c->options; o->name; o++)
        print_option(o, false);
    if (c->has_json)
        print_row("--json", "print the result as JSON");
    printf("%sSettings (all of them: wal-c help settings):\n", c->options->name || c->has_json ? "\n" : "");
    print_row("--config FILE", "read settings from this file");
    for (const option *o = settings_table; o->name; o++)
        if ((o->groups & (c->settings | SETTINGS_ARCHIVE)) && !has_own_option(c, o->name))
            print_option(o, false);
}

void help_settings(void)
{
    print_wrapped(
        "A setting is a flag (--s3-region), a variable (WALC_S3_REGION) or a line in the configuration file "
        "(s3-region = eu-west-1), in that order of precedence. Secrets have no flag. The file is the one "
        "named by --config or WALC_CONFIG, or else the first of wal-c.conf in the data directory, "
        "~/.config/wal-c/wal-c.conf, /etc/wal-c.conf and WAL-G's ~/.walg.json, .yaml or .env. "
        "`wal-c check --settings` shows what is in force.",
        0);
    putchar('\n');
    for (const option *o = settings_table; o->name; o++)
        print_option(o, true);
}
