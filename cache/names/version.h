/* One generation and metageneration of an object, as far as the origin has described it.
 * Never changes; reference-counted. A listing is kept as a Version too, with only a resource. */
#pragma once
#include "cache/names/content.h"

typedef struct Version {
    _Atomic unsigned references;
    _Atomic unsigned senders; /* Of a listing: the reads that are sending it, which share one charge for it. */
    ObjectInfo info;
    Content *content;
    const char *key;
    const char *project; /* Who paid to read it, or NULL. */
    Slice media;         /* For readers of its bytes, or empty. Opaque here: see protocol/object.h. */
    Slice resource;      /* For stats, or empty. Likewise protocol/resource.h; a listing has its JSON. */
    size_t cost;
    char bytes[];
} Version;

/* Copies the strings and blobs, and takes a reference to the content unless that is NULL. */
Version *version_new(const char *key, const ObjectInfo *info, Content *content, Slice project, Slice media,
                     Slice resource);
Version *version_ref(Version *version);
Version *version_unref(Version *version); /* Accepts NULL; returns NULL. */
DEFINE_CLEANUP(Version *, version_unref)

static inline BlockKey version_block_key(const Version *version, uint64_t index)
{
    return (BlockKey){version->content->id, index};
}

static inline Slice slice_of_text(const char *text)
{
    return (Slice){text, text ? strlen(text) : 0};
}
