#include "cache/names/version.h"

static Slice place(char **cursor, Slice source)
{
    char *start = *cursor;

    if (source.size > 0)
        memcpy(start, source.data, source.size);
    start[source.size] = '\0';
    *cursor += source.size + 1;
    return (Slice){start, source.size};
}

Version *version_new(const char *key, const ObjectInfo *info, Content *content, Slice project, Slice media,
                     Slice resource)
{
    Slice name = slice_of_text(key);
    size_t size = sizeof(Version) + name.size + project.size + media.size + resource.size + 4;
    Version *version = xmalloc(size);
    char *cursor = version->bytes;

    *version = (Version){.references = 1, .info = *info, .cost = size};
    version->key = place(&cursor, name).data;
    version->project = project.size > 0 ? place(&cursor, project).data : NULL;
    version->media = place(&cursor, media);
    version->resource = place(&cursor, resource);
    if (content) {
        version->content = content_ref(content);
        version->cost += content_cost(content);
    }
    return version;
}

Version *version_ref(Version *version)
{
    version->references++;
    return version;
}

Version *version_unref(Version *version)
{
    if (version && --version->references == 0) {
        content_unref(version->content);
        free(version);
    }
    return NULL;
}
