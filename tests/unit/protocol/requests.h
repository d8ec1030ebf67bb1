/* Requests and headers from text. What these return lasts until the next call of the same function. */
#pragma once
#include "protocol/request.h"

/* From lines such as "A: b\nC: d". */
const Headers *headers_of(const char *lines);

/* From text such as "GET /bucket/name\nRange: bytes=0-". */
const Request *request_of(const char *text);

/* The reverse of headers_of(), with a newline after each line. */
const char *text_of(const Headers *headers);
