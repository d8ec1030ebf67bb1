/* What a page of a listing teaches about the names on it. */
#pragma once
#include "cache/parts.h"

/* Vouches for the cached versions that it shows, expires those that it contradicts, and keeps the resources that it
 * carries. Returns how many it vouched for. */
size_t page_learn(Cache *cache, const ListedPage *page, Fact fact, const char *project, Ticket ticket);
