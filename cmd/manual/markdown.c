#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "cmd/cli/describe.h"
#include "cmd/manual/manual.h"
#include "cmd/manual/save.h"

#define NOTICE "<!-- Generated from the tables in cmd/ by `./dev docs`. Edit those instead. -->\n"

/* Prose, or a table's cell. Inside `code`, only a cell's bar needs an escape. */
static void add_text(buf *page, const char *text, bool in_cell)
{
    for (bool in_code = false; *text; text++) {
        in_code ^= *text == '`';
        if (*text == '|' ? in_cell : !in_code && strchr("*<~$\\", *text))
            buf_putc(page, '\\');
        buf_putc(page, *text);
    }
}

static void add_cell(buf *page, const char *text)
{
    buf_puts(page, "| ");
    add_text(page, text, true);
    buf_putc(page, ' ');
}

static void add_option_cells(buf *page, const option *o)
{
    AUTO_FREE char *form = describe_form(o);
    AUTO_FREE char *code = str_format("`%s`", form);
    AUTO_FREE char *meaning = describe_meaning(o);
    add_cell(page, code);
    add_cell(page, meaning);
}

static void add_command(buf *page, const command *c)
{
    AUTO_FREE char *usage = describe_usage(c);
    buf_printf(page, "\n## %s\n\n`%s`\n\n", c->name, usage);
    add_text(page, c->details, false);
    buf_printf(page, "\n\n```sh\nwal-c %s\n```\n", c->example);

    option_list options = described_options(c), relevant = described_settings(c);
    if (options.count > 0)
        buf_puts(page, "\n| Option | Meaning |\n|---|---|\n");
    VEC_EACH (o, &options) {
        add_option_cells(page, *o);
        buf_puts(page, "|\n");
    }
    VEC_EACH (o, &relevant)
        buf_printf(page, "%s`--%s`", o == relevant.items ? "\n[Settings](settings-table.md): " : ", ",
                   (*o)->name);
    if (relevant.count > 0)
        buf_putc(page, '\n');
    VEC_FREE(&options);
    VEC_FREE(&relevant);
}

static void add_commands(buf *page)
{
    buf_puts(page, NOTICE "# Commands\n\n`wal-c COMMAND --help` and `man wal-c-COMMAND` say the same. "
                          "[settings.md](settings.md#output-and-exit-codes) has the exit codes.\n\n"
                          "| Job | Command | What it does |\n|---|---|---|\n");
    const char *group = NULL;
    for (const command *const *c = commands; *c; group = (*c++)->group) {
        add_cell(page, text_equal((*c)->group, group) ? "" : (*c)->group);
        buf_printf(page, "| [`%s`](#", (*c)->name);
        for (const char *at = (*c)->name; *at; at++)
            buf_append(page, *at == ' ' ? "-" : at, 1);
        buf_puts(page, ") ");
        add_cell(page, (*c)->summary);
        buf_puts(page, "|\n");
    }
    for (const command *const *c = commands; *c; c++)
        add_command(page, *c);
}

static void add_settings(buf *page)
{
    buf_puts(page, NOTICE "# Every setting\n\n");
    add_text(page, settings_introduction, false);
    buf_puts(page, " [settings.md](settings.md) has the rules.\n\n"
                   "| Setting | Meaning | Variables |\n|---|---|---|\n");
    for (const option *o = settings_table; o->name; o++) {
        if (!o->help)
            continue;
        AUTO_FREE char *variable = setting_variable(o);
        AUTO_FREE char *aliases = str_copy(o->aliases);
        add_option_cells(page, o);
        buf_printf(page, "| `%s`", variable);
        for (char *rest = aliases; rest;)
            buf_printf(page, ", `%s`", strsep(&rest, " "));
        buf_puts(page, " |\n");
    }
}

static err *write_page(const char *directory, const char *name, void (*fill)(buf *page))
{
    AUTO_FREE char *path = path_join(directory, name);
    AUTO_BUF buf page = {0};
    fill(&page);
    return page_save(path, &page);
}

err *manual_write_markdown(const char *directory)
{
    TRY(write_page(directory, "commands.md", add_commands));
    return write_page(directory, "settings-table.md", add_settings);
}
