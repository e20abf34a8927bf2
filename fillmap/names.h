/* What an instant restore or a thin copy keeps in a data directory until that is whole. */
#pragma once

/* Its state. For as long as this folder exists, the directory counts as unfinished. */
#define FILL_FOLDER "wal-c.fill"
#define FILL_MAP_FILE FILL_FOLDER "/map"
#define FILL_LIVE_FILE FILL_FOLDER "/live"
#define FILL_SETTINGS_FILE FILL_FOLDER "/settings"
#define FILL_SOURCE_FILE FILL_FOLDER "/source.json"
#define FILL_PROGRAM_FILE FILL_FOLDER "/program"
#define FILL_CONFIG_FILE FILL_FOLDER "/changed.conf"
#define FILL_LOG_FILE FILL_FOLDER "/log"

/* Folders of mode 000, which stop a server that lacks the library, and programs that walk the directory. */
#define FILL_GUARD_NAME "wal-c.unfinished"
#define FILL_SERVER_GUARD "pg_replslot/" FILL_GUARD_NAME
#define FILL_WALKER_GUARD "global/" FILL_GUARD_NAME

/* An unfinished file's pages are in its side file, whose name adds this. */
#define FILL_SIDE_SUFFIX "." FILL_GUARD_NAME

/* The library that the server loads. */
#define FILL_LIBRARY "wal-c-fill.so"
