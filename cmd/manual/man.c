#include <string.h>

#include "base/text.h"
#include "cmd/cli/describe.h"
#include "cmd/manual/manual.h"
#include "cmd/manual/save.h"

/* A line of text. What can be pasted into a shell stays ASCII, and `code` becomes bold. */
static void add_text(buf *page, const char *text)
{
    bool bold = false, line_starts = true;
    for (; *text; line_starts = *text++ == '\n') {
        if (line_starts && *text == '.')
            buf_puts(page, "\\&");
        switch (*text) {
        case '`':
            bold = !bold;
            buf_puts(page, bold ? "\\fB" : "\\fR");
            break;
        case '\\':
            buf_puts(page, "\\e");
            break;
        case '-':
            buf_puts(page, "\\-");
            break;
        case '\'':
            buf_puts(page, "\\(aq");
            break;
        case '~':
            buf_puts(page, "\\(ti");
            break;
        default:
            buf_putc(page, *text);
        }
    }
    buf_putc(page, '\n');
}

static void add_section(buf *page, const char *heading, const char *text)
{
    buf_printf(page, ".SH %s\n", heading);
    add_text(page, text);
}

static void add_entry(buf *page, const char *term, const char *meaning)
{
    AUTO_FREE char *bold = str_format("`%s`", term);
    buf_puts(page, ".TP\n");
    add_text(page, bold);
    add_text(page, meaning);
}

static void add_option(buf *page, const option *o)
{
    AUTO_FREE char *form = describe_form(o);
    AUTO_FREE char *meaning = describe_meaning(o);
    add_entry(page, form, meaning);
}

static void add_options(buf *page, const char *heading, option_list options)
{
    if (options.count > 0)
        buf_printf(page, ".SH %s\n", heading);
    VEC_EACH (o, &options)
        add_option(page, *o);
    VEC_FREE(&options);
}

/* It has no date, so that builds are reproducible. */
static buf begin_page(const char *name, int section, const char *summary)
{
    buf page = {0};
    AUTO_FREE char *title = str_format("%s - %s", name, summary);
    buf_printf(&page, ".TH %s %d \"\" \"wal-c " WAL_C_VERSION "\" \"wal-c manual\"\n.nh\n.ad l\n", name,
               section);
    add_section(&page, "NAME", title);
    return page;
}

static err *save_page(const char *directory, const char *name, int section, const buf *page)
{
    AUTO_FREE char *path = str_format("%s/man%d/%s.%d", directory, section, name, section);
    return page_save(path, page);
}

static char *page_name(const command *c)
{
    char *name = str_format("wal-c-%s", c->name);
    for (char *space; (space = strchr(name, ' '));)
        *space = '-';
    return name;
}

static err *write_command(const char *directory, const command *c)
{
    AUTO_FREE char *name = page_name(c);
    AUTO_FREE char *usage = describe_usage(c);
    AUTO_FREE char *example = str_format("wal-c %s", c->example);
    AUTO_BUF buf page = begin_page(name, 1, c->summary);
    add_section(&page, "SYNOPSIS", usage);
    add_section(&page, "DESCRIPTION", c->details);
    add_section(&page, "EXAMPLE", example);
    add_options(&page, "OPTIONS", described_options(c));
    add_options(&page, "SETTINGS", described_settings(c));
    add_section(&page, "SEE ALSO", "`wal-c`(1), `wal-c.conf`(5)");
    return save_page(directory, name, 1, &page);
}

static err *write_overview(const char *directory)
{
    AUTO_BUF buf page = begin_page("wal-c", 1, PROGRAM_PURPOSE);
    add_section(&page, "SYNOPSIS", "wal-c COMMAND [OPTIONS]");
    add_section(&page, "COMMANDS", "Each has a page of its own, such as `wal-c-restore`(1).");
    const char *group = NULL;
    for (const command *const *c = commands; *c; group = (*c++)->group) {
        if (!text_equal((*c)->group, group))
            buf_printf(&page, ".SS %s\n", (*c)->group);
        add_entry(&page, (*c)->name, (*c)->summary);
    }
    add_section(&page, "SEE ALSO",
                "`wal-c.conf`(5), `wal-c-client`(1), and the guides and runbooks that are installed in "
                "`share/doc/wal-c`.");
    return save_page(directory, "wal-c", 1, &page);
}

static err *write_settings(const char *directory)
{
    AUTO_BUF buf page = begin_page("wal-c.conf", 5, "the settings of wal-c");
    add_section(&page, "DESCRIPTION", settings_introduction);
    buf_puts(&page, ".SH SETTINGS\n");
    for (const option *o = settings_table; o->name; o++) {
        if (!o->help)
            continue;
        AUTO_FREE char *variable = setting_variable(o);
        add_option(&page, o);
        buf_printf(&page, ".br\n%s%s%s\n", variable, o->aliases ? " " : "", o->aliases ? o->aliases : "");
    }
    add_section(&page, "SEE ALSO", "`wal-c`(1)");
    return save_page(directory, "wal-c.conf", 5, &page);
}

err *manual_write_man(const char *directory)
{
    for (const command *const *c = commands; *c; c++)
        TRY(write_command(directory, *c));
    TRY(write_settings(directory));
    return write_overview(directory);
}
