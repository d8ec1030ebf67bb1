/* What a fuzz target defines, for libFuzzer or for replay.c to call. */
#pragma once
#include "base/util.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
