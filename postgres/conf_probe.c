/*
 * `postgres -C NAME` reads a configuration as a starting server would, and prints one setting. It loads no
 * library and opens no port. It complains in three rounds: of syntax, of unknown names, and of values, and
 * stops after the first round that finds something. To learn all at once, we take out the lines that it has
 * named and ask again.
 */
#include "postgres/conf_probe.h"

#include <string.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"

#define MOST_ROUNDS 3
#define PATIENCE_SECONDS 30
#define COMPLAINT_PREFIX "LOG:  "
#define SOCKET_SETTING "unix_socket_directories"

/* The text may hold passwords, so it goes through a file that has no name. The child inherits it. */
static err *run_program(const char *programs, const buf *text, buf *output)
{
    AUTO_CLOSE int fd = memfd_create("postgresql.conf", 0);
    if (fd < 0)
        return err_errno("create a file in memory");
    TRY(file_write_at(fd, "a file in memory", text->data, text->length, 0));
    AUTO_FREE char *postgres = path_join(programs, "postgres");
    label file = label_of("config_file=/proc/self/fd/%d", fd);
    /* clang-format off */
    const char *argv[] = {postgres, "-C", SOCKET_SETTING, "-D", programs, "-c", file.text,
                          "-c", "lc_messages=C", "-c", "log_line_prefix=", "-c", "log_destination=stderr",
                          "-c", "log_min_messages=warning", "-c", "log_error_verbosity=default", NULL};
    /* clang-format on */
    return process_run(&(process_spec){.argv = argv, .merge_stderr = true, .timeout = PATIENCE_SECONDS},
                       output);
}

/* The name that this line of the text starts with, counting from 1. */
static char *name_on_line(const buf *text, unsigned long number)
{
    const char *line = buf_text(text);
    for (; number > 1 && strchr(line, '\n'); number--)
        line = strchr(line, '\n') + 1;
    line += strspn(line, " \t");
    return str_copy_n(line, conf_name_length(line));
}

/* "SSL is not supported by this build" and the same of Bonjour name their setting in their first word. */
static char *setting_in(const char *message)
{
    const char *quoted = strstr(message, "parameter \"");
    const char *name = quoted ? strchr(quoted, '"') + 1 : message;
    return str_copy_n(name, quoted || strstr(message, " is not supported") ? conf_name_length(name) : 0);
}

static conf_complaint complaint_of(const char *message, const buf *text)
{
    const char *line = strstr(message, "\" line ");
    if (text_starts_with(message, "syntax error") && line)
        return (conf_complaint){COMPLAINT_SYNTAX,
                                name_on_line(text, strtoul(line + strlen("\" line "), NULL, 10)),
                                str_copy("its line has a syntax error")};
    bool is_unknown = text_starts_with(message, "unrecognized configuration parameter");
    return (conf_complaint){is_unknown ? COMPLAINT_NAME : COMPLAINT_VALUE, setting_in(message),
                            str_copy(message)};
}

static void add_complaints(buf *output, const buf *text, conf_verdict *out)
{
    size_t before = out->complaints.count;
    for (char *cursor = output->data, *line; (line = text_next_line(&cursor));) {
        bool explains = text_starts_with(line, "DETAIL:  ") || text_starts_with(line, "HINT:  ");
        if (text_starts_with(line, COMPLAINT_PREFIX) &&
            !strstr(line, "skipping missing configuration file")) {
            VEC_PUSH(&out->complaints, complaint_of(line + strlen(COMPLAINT_PREFIX), text));
        } else if (explains && out->complaints.count > before) {
            char **message = &VEC_LAST(&out->complaints)->message;
            str_replace(message, str_format("%s (%s)", *message, text_trim(strchr(line, ' '))));
        }
    }
}

static err *probe_once(const char *programs, const buf *text, conf_verdict *out)
{
    AUTO_BUF buf output = {0};
    err *e = run_program(programs, text, &output);
    if (!e || !strstr(buf_text(&output), "contains errors"))
        return e;
    err_free(e);
    add_complaints(&output, text, out);
    return NULL;
}

/* Says whether another round can find more. */
static bool take_out_named_lines(const conf_verdict *verdict, buf *text)
{
    bool changed = false;
    VEC_EACH (complaint, &verdict->complaints)
        if (complaint->kind != COMPLAINT_VALUE && *complaint->setting)
            changed |= conf_comment_out(text, (const char *[]){complaint->setting, NULL});
    return changed;
}

static err *ask_for_socket_directories(const char *programs, conf_verdict *out)
{
    AUTO_BUF buf output = {0};
    TRY(run_program(programs, &(buf){0}, &output));
    for (char *cursor = output.data, *line; (line = text_next_line(&cursor));)
        str_replace(&out->socket_directories, str_copy(line));
    return NULL;
}

err *conf_probe(const char *programs, const buf *flat, conf_verdict *out)
{
    *out = (conf_verdict){0};
    AUTO_BUF buf text = {0};
    buf_puts(&text, buf_text(flat));
    for (int round = 0; round < MOST_ROUNDS && (round == 0 || take_out_named_lines(out, &text)); round++)
        TRY(probe_once(programs, &text, out));
    AUTO_FREE char *configured = conf_value(flat, SOCKET_SETTING);
    return configured ? NULL : ask_for_socket_directories(programs, out);
}

void conf_verdict_free(conf_verdict *verdict)
{
    VEC_EACH (complaint, &verdict->complaints) {
        free(complaint->setting);
        free(complaint->message);
    }
    VEC_FREE(&verdict->complaints);
    free(verdict->socket_directories);
}
