/*
 * A configuration of several files as one text, and back.
 *
 * A backup holds each configuration file with its includes folded in, so that any server can use it as it is.
 * Comments in that text say which lines came from which file, so that a Debian cluster gets its conf.d back:
 *
 *     # wal-c directive: include_dir = 'conf.d'
 *     # include_dir = 'conf.d'
 *     # wal-c begin: 644 conf.d/tuning.conf
 *     work_mem = 64MB
 *     # wal-c end
 *     # wal-c begin: 644 environment
 *     # wal-c text: TZ = 'UTC'
 *     # wal-c end
 *
 * A file that is no configuration of PostgreSQL's rides along as comments, like the last one here. Only files
 * below the main file's folder are marked; any other stays folded in. The text may be edited line by line
 * between the two steps.
 */
#pragma once

#include <sys/types.h>

#include "postgres/conf.h"

/* Like conf_flatten_from, with the marks. */
MUST_USE err *conf_tree_fold(const conf_reader *from, const char *path, buf *out, strings *sources);
/* Adds a file that lies beside the main one. */
void conf_tree_attach(buf *folded, const char *name, mode_t mode, const buf *content);
/* 0644 if everyone may read this local file, and else 0640. */
mode_t conf_tree_mode(const conf_reader *from, const char *path);

typedef struct {
    char *path; /* plain, and relative to the main file's folder */
    mode_t mode;
    buf text;
} conf_tree_file;

typedef struct {
    VEC(conf_tree_file) files;
    strings directories; /* that are included whole, likewise relative */
} conf_tree;

/* Adds the main file, under this name and mode, and those that the text marks. One replaces its namesake. */
void conf_tree_unfold(const buf *folded, const char *name, mode_t mode, conf_tree *out);
/* NULL if it has no such file. */
conf_tree_file *conf_tree_find(const conf_tree *tree, const char *path);
void conf_tree_free(conf_tree *tree);
#define AUTO_CONF_TREE __attribute__((cleanup(conf_tree_free)))
