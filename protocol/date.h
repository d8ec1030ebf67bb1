/* HTTP dates, in the one form that GCS sends: "Sun, 06 Nov 1994 08:49:37 GMT". Times are seconds since 1970. */
#pragma once
#include "base/util.h"

#define HTTP_DATE_SIZE 30

bool http_date_parse(const char *text, uint64_t *ret_seconds);

/* Takes no lock, unlike gmtime_r(). */
void http_date_format(uint32_t seconds, char text[HTTP_DATE_SIZE]);
