/* Settings files in YAML. */
#include <string.h>
#include <yaml.h>

#include "base/text.h"
#include "cmd/settings/config_file.h"

#define FORM_HINT "write KEY: value, with a space after the colon"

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

static err *visit_pair(const yaml_node_t *key, const yaml_node_t *value, config_visitor visit, void *context)
{
    const char *name = text_of(key), *text = text_of(value);
    /* "KEY=a: b" would otherwise be quoted, value and all, as an unknown key. */
    if (!name || !*name || strpbrk(name, "=: "))
        return err_hint(err_new(ERR_INVALID, "the key is not a setting's name"), FORM_HINT);
    if (text && value->data.scalar.style == YAML_PLAIN_SCALAR_STYLE)
        TRY(config_file_check_bare(text));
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
        TRY(err_wrap(visit_pair(key, yaml_document_get_node(document, pair->value), visit, context),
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
