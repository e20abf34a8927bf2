#include "base/progress.h"

#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/timer.h"

#define REDRAW_SECONDS 0.2
#define LOG_SECONDS 10

struct progress {
    const char *activity;
    uint64_t total;
    double started;
    atomic_uint_least64_t done;
    bool on_terminal;
    timer reporter;
};

static char *describe(const progress *p, uint64_t done)
{
    double rate = (double)done / MAX(clock_elapsed() - p->started, 0.001);
    buf figures = {0};
    buf_printf(&figures, "%3d%%  %s of %s, %s/s", (int)(100.0 * (double)done / (double)p->total),
               format_size(done).text, format_size(p->total).text, format_size((uint64_t)rate).text);
    if (done > 0 && done < p->total)
        buf_printf(&figures, ", %s left", format_duration((double)(p->total - done) / rate).text);
    return buf_take(&figures);
}

static void draw(const progress *p, uint64_t done, const char *figures)
{
    struct winsize window = {0};
    size_t columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
    /* The bar keeps its width while the figures change theirs. */
    size_t taken = strlen(p->activity) + 64;
    size_t width = columns >= taken + 5 ? MIN(columns - taken, 40) : 0;
    size_t filled = (size_t)((double)width * (double)done / (double)p->total);

    AUTO_BUF buf line = {0};
    buf_printf(&line, "%s %s", p->activity, width ? "[" : "");
    for (size_t i = 0; i < width; i++)
        buf_putc(&line, i < filled ? '#' : '.');
    buf_printf(&line, "%s%s", width ? "] " : "", figures);
    /* The percentage and the last figure matter most. */
    if (line.length >= columns) {
        buf_truncate(&line, 0);
        buf_printf(&line, "%s %.4s%s", p->activity, figures, strrchr(figures, ','));
    }
    buf_truncate(&line, columns - 1);
    log_set_status(buf_text(&line));
}

static err *report(void *subject)
{
    progress *p = subject;
    uint64_t done = p->done;
    done = MIN(done, p->total);
    AUTO_FREE char *figures = describe(p, done);
    if (p->on_terminal)
        draw(p, done, figures);
    else
        log_info("%s: %s", p->activity, text_trim(figures));
    return NULL;
}

progress *progress_start(const char *activity, uint64_t total)
{
    progress *p = NEW(progress);
    *p = (progress){.activity = activity,
                    .total = MAX(total, 1),
                    .started = clock_elapsed(),
                    .on_terminal = isatty(STDERR_FILENO) && !text_equal(getenv("TERM"), "dumb")};
    if (log_shows(LOG_INFO))
        timer_start(&p->reporter, NULL, p->on_terminal ? REDRAW_SECONDS : LOG_SECONDS, report, p);
    return p;
}

void progress_add(progress *p, uint64_t bytes)
{
    p->done += bytes;
}

void progress_set(progress *p, uint64_t bytes)
{
    p->done = bytes;
}

void progress_end(progress *p)
{
    if (!p)
        return;
    timer_stop(&p->reporter);
    log_set_status(NULL);
    free(p);
}
