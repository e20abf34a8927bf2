/* The small XML documents in which stores answer, as trees. Attributes are dropped. */
#pragma once

#include "base/buf.h"

typedef struct xml {
    char *name; /* without a namespace prefix */
    buf text;
    struct xml *parent, *first_child, *last_child, *next;
} xml;

/* ERR_CORRUPT unless `text` is one whole document of modest depth and size, with no DTD. */
MUST_USE err *xml_parse(const buf *text, xml **root);
void xml_free(xml **root);
#define AUTO_XML __attribute__((cleanup(xml_free)))

/* These accept NULL, and return NULL if there is no such element. */
const xml *xml_child(const xml *parent, const char *name);
/* The next sibling of the same name. */
const xml *xml_next(const xml *element);
const char *xml_text(const xml *parent, const char *name);

/* Appends <name>text</name>, escaped. */
void xml_append_element(buf *out, const char *name, const char *text);
