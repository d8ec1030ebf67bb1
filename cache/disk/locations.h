/* Where each block lies on disk: in its name's record if it is the whole object, and otherwise in its own. */
#pragma once
#include "cache/parts.h"

/* False unless the block is on a disk that can be read. */
bool location_find(Cache *cache, Content *content, uint64_t index, Location *ret);
void location_save(Cache *cache, const Version *version, uint64_t index, uint32_t size, const Location *location);

/* For a block that has its own record. False unless its segment is still there. */
bool location_of_block(Cache *cache, const BlockKey *key, uint32_t size, Location *ret);

/* In RAM, on its way there, or on disk. */
bool block_is_cached(Cache *cache, Content *content, uint64_t index);

/* Fills in the CRCs of a block's chunks and returns the last. Each runs on from the one before, so that the last is
 * the whole block's. */
uint32_t chunks_checksum(const uint8_t *data, uint32_t size, uint32_t crc_before, uint32_t *chunk_crcs);
/* The same for bytes that follow the block's first `offset`. As they arrive they are still in the CPU's cache, where a
 * CRC is several times faster. */
uint32_t chunks_extend(const uint8_t *data, uint32_t size, uint32_t offset, uint32_t *chunk_crcs);

/* Notes the CRC of a whole block. If that shows the object to be damaged, drops it and returns ERROR_CORRUPT. */
int block_verify(Cache *cache, const Version *version, uint64_t index, uint32_t crc);
