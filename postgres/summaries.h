/* The WAL summaries that PostgreSQL 17 and later keep with summarize_wal = on. */
#pragma once

#include "postgres/history.h"
#include "postgres/page_map.h"
#include "postgres/session.h"

/*
 * Adds what changed along the ancestry between two checkpoints' redo points. ERR_NOT_FOUND if the server
 * keeps no summaries, and ERR_INVALID if they do not cover all of that.
 */
MUST_USE err *summaries_read(session *server, const history *h, lsn from, lsn until, page_map *map);
