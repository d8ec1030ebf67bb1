/* The little XML that must be read: the text of elements. Namespaces are ignored, and a DTD is refused. */
#pragma once

#include "base/util.h"

/* Reads a document in pieces. */
typedef struct XmlScanner XmlScanner;

/* Called at the end of each element. The text, which lasts only for the call, is NULL if other elements were inside. */
typedef void (*XmlElementVisitor)(void *context, const char *element, const char *text);

XmlScanner *xml_scanner_new(XmlElementVisitor visit, void *context);
void xml_scanner_free(XmlScanner *scanner); /* Accepts NULL. */
/* Returns false once the document is malformed. */
bool xml_scan(XmlScanner *scanner, const char *xml, size_t size, bool is_last);

/* The text lasts only for the call. */
typedef void (*XmlTextVisitor)(void *context, const char *text);

/* Visits each element of that name. Returns false, perhaps after some visits, if the document is malformed or has
 * other elements inside one of those. */
bool xml_visit_texts(const char *xml, size_t size, const char *element, XmlTextVisitor visit, void *context);
/* The text of the first such element of a sound document, to be freed; or NULL. */
char *xml_first_text(const char *xml, size_t size, const char *element);
