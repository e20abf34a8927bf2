#include "base/log.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/file.h"
#include "base/mem.h"
#include "base/text.h"

#define ERASE_LINE "\r\033[K"

static log_level threshold = LOG_INFO;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *status; /* under `lock` */
static char *file;

void log_set_level(log_level lowest_shown)
{
    threshold = lowest_shown;
}

static int open_file(void)
{
    return open(file, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
}

void log_set_file(const char *path)
{
    str_replace(&file, path_absolute(path));
    AUTO_CLOSE int fd = open_file();
    if (fd < 0)
        log_and_free(LOG_WARNING, err_errno("open the log file \"%s\"", file));
}

bool log_shows(log_level level)
{
    return level >= threshold;
}

static void emit(log_level level, const char *label, const char *text)
{
    struct timespec now;
    struct tm local;
    char stamp[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%Y/%m/%d %H:%M:%S", localtime_r(&now.tv_sec, &local));
    AUTO_FREE char *safe = text_one_message(text);
    AUTO_FREE char *line = str_format("%s: %s.%06ld %s\n", label, stamp, now.tv_nsec / 1000, safe);
    AUTO_CLOSE int fd = file ? open_file() : -1;
    if (fd >= 0 && write(fd, line, strlen(line)) == (ssize_t)strlen(line) && level < LOG_ERROR)
        return;

    pthread_mutex_lock(&lock);
    fprintf(stderr, "%s%s%s", status ? ERASE_LINE : "", line, status ? status : "");
    pthread_mutex_unlock(&lock);
}

void log_line(log_level level, const char *format, ...)
{
    static const char *const labels[] = {"DEBUG", "INFO", "WARNING", "ERROR"};
    if (!log_shows(level))
        return;
    AUTO_FREE char *text = STR_OF_ARGUMENTS(format);
    emit(level, labels[level], text);
}

void log_and_free(log_level level, err *e)
{
    if (e && log_shows(level)) {
        log_line(level, "%s", err_message(e));
        if (err_advice(e))
            emit(level, "HINT", err_advice(e));
    }
    err_free(e);
}

void log_set_status(const char *line)
{
    pthread_mutex_lock(&lock);
    if (status || line)
        fprintf(stderr, ERASE_LINE "%s", line ? line : "");
    str_replace(&status, str_copy(line));
    pthread_mutex_unlock(&lock);
}
