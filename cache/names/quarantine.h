/* Versions whose download was cut because it failed the origin's checksum. A client that resumes with a range checks
 * nothing, and would keep the damaged part, so ranges of these are refused for a while. Thread-safe. */
#pragma once
#include "cache/names/version.h"

typedef struct Quarantine Quarantine;

Quarantine *quarantine_new(void); /* One allocation. */
void quarantine_add(Quarantine *quarantine, const Version *version);
bool quarantine_holds(Quarantine *quarantine, const Version *version);
