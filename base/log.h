/* Log lines on stderr, in WAL-G's shape: "LEVEL: YYYY/MM/DD HH:MM:SS.micros text". Thread-safe. */
#pragma once

#include "base/err.h"

typedef enum { LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_ERROR } log_level;

void log_set_level(log_level lowest_shown);
/* Appends to this file instead, opening it for each line so that it can be rotated. Errors go to both. */
void log_set_file(const char *path);
bool log_shows(log_level level);

/* Control characters in the text are escaped, so a file name cannot drive the terminal. */
void log_line(log_level level, const char *format, ...) PRINTF_LIKE(2, 3);
#define log_debug(...) log_line(LOG_DEBUG, __VA_ARGS__)
#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)

/* Logs the error with its hint, and frees it. NULL logs nothing. */
void log_and_free(log_level level, err *e);

/* Keeps one line at the bottom of a terminal, below the log. NULL removes it. */
void log_set_status(const char *line);
