/* Settings files in YAML. */
#include <string.h>
#include <yaml.h>

#include "base/json.h"
#include "base/text.h"
#include "cmd/settings/config_file.h"

#define FORM_HINT "write KEY: value, with a space after the colon"
/* An alias can make a mapping hold itself, or very many copies of another. */
#define DEEPEST_MAPPING 4
#define MOST_MAPPED_VALUES 10000

static unsigned line_of(const yaml_node_t *node)
{
    return (unsigned)node->start_mark.line + 1;
}

/* NULL for a list or a mapping, and empty for null. */
static const char *text_of(const yaml_node_t *node)
{
    static const char *const nulls[] = {"~", "null", "Null", "NULL", NULL};
    if (node->type != YAML_SCALAR_NODE)
        return NULL;
    const char *text = (const char *)node->data.scalar.value;
    return node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE && text_among(text, nulls) ? "" : text;
}

/* Every scalar becomes a string. The key "<<" merges another mapping in. */
static err *add_mapping(yaml_document_t *document, const yaml_node_t *node, unsigned depth, size_t *values,
                        json_t *into)
{
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start; pair < node->data.mapping.pairs.top;
         pair++) {
        const char *name = text_of(yaml_document_get_node(document, pair->key));
        const yaml_node_t *value = yaml_document_get_node(document, pair->value);
        if (depth > DEEPEST_MAPPING || ++*values > MOST_MAPPED_VALUES)
            return err_new(ERR_INVALID, "the mapping is too deep or too large");
        if (!name || strpbrk(name, "=:") || value->type == YAML_SEQUENCE_NODE)
            return err_hint(err_new(ERR_INVALID, "the mapping has a list or a malformed key"), FORM_HINT);
        AUTO_JSON json_t *member = text_of(value) ? json_text(text_of(value)) : json_object();
        TRY(text_of(value) ? NULL : add_mapping(document, value, depth + 1, values, member));
        if (text_equal(name, "<<"))
            json_object_update_missing(into, member);
        else
            json_object_set(into, name, member);
    }
    return NULL;
}

static err *visit_pair(yaml_document_t *document, const yaml_node_t *key, const yaml_node_t *value,
                       config_visitor visit, void *context)
{
    const char *name = text_of(key), *text = text_of(value);
    AUTO_BUF buf printed = {0};
    /* "KEY=a: b" would otherwise be quoted, value and all, as an unknown key. */
    if (!name || !*name || strpbrk(name, "=: "))
        return err_hint(err_new(ERR_INVALID, "the key is not a setting's name"), FORM_HINT);
    if (text && value->data.scalar.style == YAML_PLAIN_SCALAR_STYLE)
        TRY(config_file_check_bare(text));
    if (value->type == YAML_MAPPING_NODE && config_key_takes_mapping(name)) {
        AUTO_JSON json_t *mapping = json_object();
        TRY(add_mapping(document, value, 1, &(size_t){0}, mapping));
        json_print(mapping, 0, &printed);
        text = buf_text(&printed);
    }
    return visit(context, name, text, line_of(key));
}

static err *visit_document(yaml_document_t *document, config_visitor visit, void *context)
{
    const yaml_node_t *root = yaml_document_get_root_node(document);
    if (text_equal(text_of(root), ""))
        return NULL;
    if (root->type != YAML_MAPPING_NODE)
        return err_hint(err_new(ERR_INVALID, "line %u: it is not a mapping of settings", line_of(root)),
                        FORM_HINT);
    for (const yaml_node_pair_t *pair = root->data.mapping.pairs.start; pair < root->data.mapping.pairs.top;
         pair++) {
        const yaml_node_t *key = yaml_document_get_node(document, pair->key);
        TRY(err_wrap(visit_pair(document, key, yaml_document_get_node(document, pair->value), visit, context),
                     "line %u", line_of(key)));
    }
    return NULL;
}

static err *visit_documents(yaml_parser_t *parser, config_visitor visit, void *context)
{
    for (bool ended = false; !ended;) {
        yaml_document_t document;
        if (!yaml_parser_load(parser, &document))
            return parser->error == YAML_READER_ERROR
                       ? err_new(ERR_INVALID, "byte %zu: %s", parser->problem_offset, parser->problem)
                       : err_new(ERR_INVALID, "line %zu: it is not valid YAML: %s",
                                 parser->problem_mark.line + 1, parser->problem);
        ended = !yaml_document_get_root_node(&document);
        err *e = ended ? NULL : visit_document(&document, visit, context);
        yaml_document_delete(&document);
        TRY(e);
    }
    return NULL;
}

err *config_file_parse_yaml(const buf *text, config_visitor visit, void *context)
{
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return err_new(ERR_SYSTEM, "libyaml has no memory");
    yaml_parser_set_input_string(&parser, (const unsigned char *)buf_text(text), text->length);
    err *e = visit_documents(&parser, visit, context);
    yaml_parser_delete(&parser);
    return e;
}
