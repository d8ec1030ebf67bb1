#include "bench/origin/object.h"

#include <fcntl.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <openssl/evp.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/checksum.h"
#include "bench/support/wire.h"

#define GENERATION "1700000000000000"
#define CREATED_AT "2023-11-14T22:13:20.000Z"

static Object model;

void object_set_model(const char *path)
{
    _cleanup_(closep) int fd = open(path, O_RDONLY);

    model.size = (uint64_t)lseek(fd, 0, SEEK_END);
    model.model = mmap(NULL, model.size, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0);
    if (model.model == MAP_FAILED)
        die("cannot map %s: %m", path);
    for (uint64_t offset = 0; offset < model.size; offset += MIB)
        model.crc32c = crc32c(model.crc32c, model.model + offset, MIN(model.size - offset, MIB));
}

const char *object_skip_folder(const char *name, uint64_t *ret_count, uint64_t *ret_each)
{
    const char *marker = strstr(name, "-of-");
    char *rest;

    if (!marker)
        return NULL;
    *ret_count = strtoull(marker + strlen("-of-"), &rest, 10);
    *ret_each = startswith(rest, "-by-") ? strtoull(rest + strlen("-by-"), &rest, 10) : 0;
    return startswith(rest, "/");
}

bool object_find(const char *name, Object *ret)
{
    char *rest;
    uint64_t size = strtoull(name, &rest, 10);
    if (size == 0 || *rest != '/' || name[strlen(name) - 1] == '/' || strpbrk(name, "\"\\"))
        return false;

    uint64_t count, each;
    const char *number = object_skip_folder(name, &count, &each);
    if (number && ((each > 0 && !strchr(number, '/')) || strtoull(strrchr(name, '/') + 1, NULL, 10) >= count))
        return false;

    Content content = content_of(name);
    *ret = size == model.size ? model
                              : (Object){.size = size, .crc32c = content_crc32c(content, size), .content = content};
    ret->name = name;
    return true;
}

static void append_crc32c(const Object *object, Buffer *out)
{
    uint32_t big_endian = htonl(object->crc32c);
    unsigned char text[9];

    EVP_EncodeBlock(text, (unsigned char *)&big_endian, sizeof(big_endian));
    buffer_append_text(out, (char *)text);
}

void object_append_resource(const Object *object, const char *fields, Buffer *out)
{
    static const char *const fixed[][2] = {
        {"kind", "storage#object"},  {"bucket", "bench"},          {"generation", GENERATION},
        {"metageneration", "1"},     {"storageClass", "STANDARD"}, {"contentType", "application/octet-stream"},
        {"timeCreated", CREATED_AT}, {"updated", CREATED_AT},      {"timeFinalized", CREATED_AT}};

    buffer_printf(out, "{\"name\":\"%s\",\"size\":\"%" PRIu64, object->name, object->size);
    for (size_t i = 0; i < ELEMENTSOF(fixed); i++)
        if (!fields || strstr(fields, fixed[i][0]))
            buffer_printf(out, "\",\"%s\":\"%s", fixed[i][0], fixed[i][1]);
    if (!fields || strstr(fields, "crc32c")) {
        buffer_append_text(out, "\",\"crc32c\":\"");
        append_crc32c(object, out);
    }
    buffer_append_text(out, "\"}");
}

void object_append_headers(const Object *object, Buffer *out)
{
    buffer_printf(out,
                  "Content-Type: application/octet-stream\r\nAccept-Ranges: bytes\r\n"
                  "Cache-Control: private, max-age=0\r\nLast-Modified: Tue, 14 Nov 2023 22:13:20 GMT\r\n"
                  "ETag: \"%032" PRIx32 "\"\r\nx-goog-generation: " GENERATION "\r\nx-goog-metageneration: 1\r\n"
                  "x-goog-storage-class: STANDARD\r\nx-goog-stored-content-encoding: identity\r\n"
                  "x-goog-stored-content-length: %" PRIu64 "\r\nx-goog-hash: crc32c=",
                  object->crc32c, object->size);
    append_crc32c(object, out);
    buffer_append_text(out, "\r\n");
}
