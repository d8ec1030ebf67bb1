/* The bucket's own resources, and its listings. Thread-safe. */
#pragma once
#include "bench/origin/exchange.h"

bool reply_with_bucket(Exchange *exchange);
bool reply_with_storage_layout(Exchange *exchange);

/* Lists the one folder with a count that `prefix`, or else `startOffset`, lies in. Without such a folder it is empty.
 */
bool reply_with_listing(Exchange *exchange);
