/* Takes a parallel upload through its stages: finds its memory, and sends its parts and requests. */
#pragma once
#include "daemon/service/upload/parallel/state.h"

/* Does whatever can be done now. On the uploader's thread, under the session's lock. */
void upload_advance(ParallelUpload *upload);
