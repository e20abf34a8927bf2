/*
 * How the server asks the filler for pages: through the live state, so that either may die and come back.
 * A request can be lost, and whoever waits repeats it.
 */
#pragma once

#include "fillmap/map.h"

typedef struct {
    size_t file;
    uint64_t page;
} fill_request;

/* Does nothing if the queue is full, or has this request. */
void fill_queue_post(fill_queue *queue, fill_request request);
/* Waits for at most about `millis`. The request is not checked against the map. */
bool fill_queue_take(fill_queue *queue, unsigned millis, fill_request *out);
void fill_queue_wake_all(fill_queue *queue);

/* Wakes those who wait for pages of the file. */
void fill_announce(fill_map *map, size_t file);
/* Waits for at most `millis`, unless the record's `arrivals` is no longer `seen`. */
void fill_await_announcement(fill_map *map, size_t file, uint32_t seen, unsigned millis);

/* Tells those who wait for the page that it will never come. */
void fill_refuse(fill_map *map, fill_request request);
/* Whether that has happened since the record's `refusal` was `seen`. */
bool fill_was_refused(const fill_map *map, fill_request request, uint64_t seen);
