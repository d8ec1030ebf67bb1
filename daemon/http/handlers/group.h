/* /_gcscache/group: calls the roll of the group's members. */
#pragma once
#include "daemon/http/exchange.h"

void group_start(Exchange *exchange);
