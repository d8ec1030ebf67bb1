/* /_gcscache/checkup: what `doctor` needs to know and only the daemon can see. */
#pragma once
#include "daemon/service/service.h"
#include "protocol/errors.h"

void checkup_answer(const Service *service, Reply *reply);
