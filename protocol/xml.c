#include "protocol/xml.h"

#include <expat.h>

#include "base/buffer.h"

#define NAMESPACE_SEPARATOR '\n'
#define DEPTH_MAX 32 /* Each open element costs memory. */

struct XmlScanner {
    XML_Parser parser;
    XmlElementVisitor visit;
    void *context;
    size_t depth;
    bool is_in_leaf; /* No element has ended since the last one began. */
    Buffer text;
};

static void on_start(void *context, const char *name, const char **attributes)
{
    XmlScanner *scanner = context;

    if (++scanner->depth > DEPTH_MAX)
        XML_StopParser(scanner->parser, false);
    scanner->is_in_leaf = true;
    scanner->text.size = 0;
}

static void on_text(void *context, const char *text, int length)
{
    XmlScanner *scanner = context;

    if (scanner->is_in_leaf)
        buffer_append(&scanner->text, text, (size_t)length);
}

static void on_end(void *context, const char *name)
{
    XmlScanner *scanner = context;
    const char *separator = strrchr(name, NAMESPACE_SEPARATOR),
               *text = scanner->text.size > 0 ? scanner->text.data : "";

    scanner->visit(scanner->context, separator ? separator + 1 : name, scanner->is_in_leaf ? text : NULL);
    scanner->is_in_leaf = false;
    scanner->depth--;
}

/* A DTD can define entities that expand without bound. */
static void on_doctype(void *context, const char *name, const char *system_id, const char *public_id, int has_subset)
{
    XML_StopParser(((XmlScanner *)context)->parser, false);
}

XmlScanner *xml_scanner_new(XmlElementVisitor visit, void *context)
{
    XmlScanner *scanner = xnew(XmlScanner);

    *scanner =
        (XmlScanner){.parser = XML_ParserCreateNS(NULL, NAMESPACE_SEPARATOR), .visit = visit, .context = context};
    assert(scanner->parser);
    XML_SetUserData(scanner->parser, scanner);
    XML_SetElementHandler(scanner->parser, on_start, on_end);
    XML_SetCharacterDataHandler(scanner->parser, on_text);
    XML_SetStartDoctypeDeclHandler(scanner->parser, on_doctype);
    return scanner;
}

void xml_scanner_free(XmlScanner *scanner)
{
    if (!scanner)
        return;
    XML_ParserFree(scanner->parser);
    buffer_clear(&scanner->text);
    free(scanner);
}

bool xml_scan(XmlScanner *scanner, const char *xml, size_t size, bool is_last)
{
    return size <= INT_MAX && XML_Parse(scanner->parser, xml, (int)size, is_last) == XML_STATUS_OK;
}

typedef struct TextSearch {
    const char *element;
    XmlTextVisitor visit;
    void *context;
    bool has_met_nesting;
} TextSearch;

static void visit_if_named(void *context, const char *element, const char *text)
{
    TextSearch *search = context;

    if (!streq(element, search->element))
        return;
    if (text)
        search->visit(search->context, text);
    else
        search->has_met_nesting = true;
}

bool xml_visit_texts(const char *xml, size_t size, const char *element, XmlTextVisitor visit, void *context)
{
    TextSearch search = {element, visit, context, false};
    XmlScanner *scanner = xml_scanner_new(visit_if_named, &search);
    bool is_sound = size > 0 && xml_scan(scanner, xml, size, true);

    xml_scanner_free(scanner);
    return is_sound && !search.has_met_nesting;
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
