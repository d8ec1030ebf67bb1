/* MIME multipart bodies, read in place. Lines may end in CRLF or in a bare LF, as Python's clients send them. */
#pragma once
#include "protocol/headers.h"

#define BOUNDARY_MAX 200

typedef struct Multipart {
    const char *start, *end;
    const char *delimiter_line;       /* The one before the next part, or NULL. */
    char delimiter[BOUNDARY_MAX + 3]; /* "--" and the boundary. */
    size_t delimiter_length;
} Multipart;

/* Headers run from start to content. The line end before a delimiter is not part of the content. */
typedef struct Part {
    const char *start, *content, *end;
} Part;

typedef enum PartResult {
    PART_WHOLE,
    PART_CUT,  /* The body ends first. The part holds what there is of it, which may be nothing. */
    PART_NONE, /* The closing delimiter. */
} PartResult;

/* Returns false unless the Content-Type, which may be NULL, is multipart with one boundary. */
bool multipart_open(Multipart *multipart, const char *content_type, const char *body, size_t size);
PartResult multipart_next(Multipart *multipart, Part *ret);

/* Whether the boundary appears only between that many parts, so that a laxer parser finds no others. */
bool multipart_is_unambiguous(const Multipart *multipart, size_t part_count);

/* Splits a part or an HTTP message at its first empty line. Without one, it is all headers. */
Part part_split(const char *start, const char *end);

/* Adds the part's headers, and returns false if some line was not one. */
bool part_read_headers(const Part *part, Headers *headers);

/* The start of the next line, or end. */
const char *line_next(const char *line, const char *end);

/* Returns the value of a parameter such as "; name=value" without its quotes, to be freed; or NULL if the header
 * has none, or several. */
char *header_parameter(const char *header, const char *name);

/* An HTTP request inside a batch. */
typedef struct BatchCall {
    const char *method, *method_end;
    const char *target, *target_end;
    Part message; /* What follows the request line. */
} BatchCall;

bool batch_call_parse(const Part *part, BatchCall *ret);
