#include "protocol/xml.h"

#include <expat.h>

#include "base/buffer.h"

#define NAMESPACE_SEPARATOR '\n'
#define DEPTH_MAX 32 /* Each open element costs memory. */

typedef struct Walk {
    XML_Parser parser;
    const char *element;
    XmlTextVisitor visit;
    void *context;
    size_t depth;
    bool is_inside;
    Buffer text;
} Walk;

static void on_start(void *context, const char *name, const char **attributes)
{
    Walk *walk = context;
    const char *separator = strrchr(name, NAMESPACE_SEPARATOR);

    if (walk->is_inside || ++walk->depth > DEPTH_MAX)
        XML_StopParser(walk->parser, false);
    walk->is_inside = streq(separator ? separator + 1 : name, walk->element);
}

static void on_text(void *context, const char *text, int length)
{
    Walk *walk = context;

    if (walk->is_inside)
        buffer_append(&walk->text, text, (size_t)length);
}

static void on_end(void *context, const char *name)
{
    Walk *walk = context;

    if (walk->is_inside)
        walk->visit(walk->context, walk->text.data ?: "");
    buffer_clear(&walk->text);
    walk->is_inside = false;
    walk->depth--;
}

/* A DTD can define entities that expand without bound. */
static void on_doctype(void *context, const char *name, const char *system_id, const char *public_id, int has_subset)
{
    XML_StopParser(((Walk *)context)->parser, false);
}

bool xml_visit_texts(const char *xml, size_t size, const char *element, XmlTextVisitor visit, void *context)
{
    Walk walk = {.element = element, .visit = visit, .context = context};

    if (size == 0 || size > INT_MAX || !(walk.parser = XML_ParserCreateNS(NULL, NAMESPACE_SEPARATOR)))
        return false;
    XML_SetUserData(walk.parser, &walk);
    XML_SetElementHandler(walk.parser, on_start, on_end);
    XML_SetCharacterDataHandler(walk.parser, on_text);
    XML_SetStartDoctypeDeclHandler(walk.parser, on_doctype);

    bool is_sound = XML_Parse(walk.parser, xml, (int)size, true) == XML_STATUS_OK;
    XML_ParserFree(walk.parser);
    buffer_clear(&walk.text);
    return is_sound;
}

static void keep_first(void *context, const char *text)
{
    char **first = context;

    if (!*first)
        *first = xstrdup(text);
}

char *xml_first_text(const char *xml, size_t size, const char *element)
{
    _cleanup_free_ char *first = NULL;

    return xml_visit_texts(xml, size, element, keep_first, &first) ? TAKE_PTR(first) : NULL;
}
