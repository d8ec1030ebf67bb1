/* What clients learn about objects past the cache. A front end reports it before its client sees it, so that the
 * client's next read cannot get an older version. Thread-safe. */
#pragma once

#include "protocol/mentions.h"

/* A MentionVisitor whose context is the Service. Ends the trust in a cached version that the mention may contradict. */
void note_mention(void *context, const Mention *mention);
