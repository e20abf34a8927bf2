/*
 * The names of a backup's relations, with which `events` names what the WAL only numbers. No restore needs
 * them.
 */
#pragma once

#include "archive/archive.h"

typedef struct {
    uint32_t database, node;
    char kind; /* pg_class.relkind; 'd' for the database itself, whose node is 0 */
    char *name;
} relation_name;
typedef VEC(relation_name) relation_names;

MUST_USE err *relation_names_put(archive *a, const char *backup, const relation_names *names);
/* Adds a backup's names, if it has any, and sorts them all. */
MUST_USE err *relation_names_load(archive *a, const char *backup, relation_names *names);
void relation_names_sort(relation_names *names);
/* NULL if unknown. */
const relation_name *relation_names_find(const relation_names *names, uint32_t database, uint32_t node);
void relation_names_free(relation_names *names);
#define AUTO_RELATION_NAMES __attribute__((cleanup(relation_names_free)))
