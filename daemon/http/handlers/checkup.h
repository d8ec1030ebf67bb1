/* /_gcscache/checkup: what `doctor` needs to know and only the daemon can see. */
#pragma once
#include "daemon/worker.h"
#include "protocol/errors.h"

void checkup_answer(const Service *service, Reply *reply);
