/*
 * Counts what a process does, and sends it to a statsd server under WAL-G's names and in its format, so that
 * dashboards and alerts made for WAL-G keep working. Like the log, it is set up once for the whole process.
 * Any thread may count. Nothing here can fail a job: trouble is only logged.
 */
#pragma once

#include "base/common.h"

/* `address` is HOST:PORT, or NULL to send nothing. `tags` is a JSON object, or NULL. Both are copied. */
void statsd_configure(const char *address, const char *tags);
bool statsd_is_on(void);

void statsd_count_uploads(uint64_t files);
void statsd_count_failed_upload(void);
/* How long the server waited for a WAL file to be archived. */
void statsd_time_push(double seconds);
/* A `status` of 0 means that no reply came. */
void statsd_count_reply(int status, uint64_t bytes_sent, uint64_t bytes_received);

/* Sends what was counted since the last time, zeros too. For the end of a command. */
void statsd_send(void);
/* For a resident process, which may call it often: sends at most once a second, and only if there is news. */
void statsd_send_news(void);
