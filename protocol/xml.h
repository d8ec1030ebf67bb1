/* The little XML that must be read: the text of elements with a given name. */
#pragma once
#include "base/util.h"

/* The text lasts only for the call. */
typedef void (*XmlTextVisitor)(void *context, const char *text);

/* Visits each element of that name, in any namespace. Returns false, perhaps after some visits, if the document is
 * malformed, has a DTD, or has other elements inside one of those. */
bool xml_visit_texts(const char *xml, size_t size, const char *element, XmlTextVisitor visit, void *context);

/* The text of the first such element of a sound document, to be freed; or NULL. */
char *xml_first_text(const char *xml, size_t size, const char *element);
