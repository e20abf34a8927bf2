#include "storage/http/xml.h"

#include <expat.h>
#include <limits.h>
#include <string.h>

#include "base/mem.h"

#define MAX_DEPTH 16
#define MAX_ELEMENTS 100000

typedef struct {
    XML_Parser parser;
    xml *root, *open;
    size_t depth, elements;
} builder;

static void start_element(void *context, const char *name, const char **attributes)
{
    (void)attributes;
    builder *b = context;
    const char *colon = strchr(name, ':');
    xml *element = NEW(xml);
    *element = (xml){.name = str_copy(colon ? colon + 1 : name), .parent = b->open};
    if (b->open) {
        *(b->open->last_child ? &b->open->last_child->next : &b->open->first_child) = element;
        b->open->last_child = element;
    } else {
        b->root = element;
    }
    b->open = element;
    if (++b->depth > MAX_DEPTH || ++b->elements > MAX_ELEMENTS)
        XML_StopParser(b->parser, XML_FALSE);
}

static void end_element(void *context, const char *name)
{
    (void)name;
    builder *b = context;
    b->open = b->open->parent;
    b->depth--;
}

static void add_text(void *context, const char *text, int length)
{
    buf_append(&((builder *)context)->open->text, text, (size_t)length);
}

/* Entities, which only a DTD can declare, are how a small document becomes a huge one. */
static void refuse_doctype(void *context, const char *name, const char *system, const char *public,
                           int subset)
{
    (void)name, (void)system, (void)public, (void)subset;
    XML_StopParser(((builder *)context)->parser, XML_FALSE);
}

err *xml_parse(const buf *text, xml **root)
{
    /* A store that is still at work sends white space, which XML does not allow before its declaration. */
    size_t padding = strspn(buf_text(text), " \t\r\n");
    builder b = {.parser = mem_required(XML_ParserCreate(NULL))};
    XML_SetUserData(b.parser, &b);
    XML_SetElementHandler(b.parser, start_element, end_element);
    XML_SetCharacterDataHandler(b.parser, add_text);
    XML_SetStartDoctypeDeclHandler(b.parser, refuse_doctype);

    err *e = NULL;
    int length = (int)MIN(text->length - padding, INT_MAX);
    if (XML_Parse(b.parser, buf_text(text) + padding, length, XML_TRUE) != XML_STATUS_OK) {
        e = err_new(ERR_CORRUPT, "bad XML: %s", XML_ErrorString(XML_GetErrorCode(b.parser)));
        xml_free(&b.root);
    }
    XML_ParserFree(b.parser);
    *root = b.root;
    return e;
}

void xml_free(xml **root)
{
    for (xml *element = *root, *next; element; element = next) {
        if (element->first_child)
            element->last_child->next = element->next;
        next = element->first_child ? element->first_child : element->next;
        free(element->name);
        buf_free(&element->text);
        free(element);
    }
    *root = NULL;
}

static const xml *first_named(const xml *element, const char *name)
{
    while (element && strcmp(element->name, name) != 0)
        element = element->next;
    return element;
}

const xml *xml_child(const xml *parent, const char *name)
{
    return parent ? first_named(parent->first_child, name) : NULL;
}

const xml *xml_next(const xml *element)
{
    return element ? first_named(element->next, element->name) : NULL;
}

const char *xml_text(const xml *parent, const char *name)
{
    const xml *child = xml_child(parent, name);
    return child ? buf_text(&child->text) : NULL;
}

void xml_append_element(buf *out, const char *name, const char *text)
{
    buf_printf(out, "<%s>", name);
    for (; *text; text++) {
        if (strchr("<>&\r\n", *text))
            buf_printf(out, "&#%d;", *text);
        else
            buf_putc(out, *text);
    }
    buf_printf(out, "</%s>", name);
}
