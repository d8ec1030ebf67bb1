#include "cache/capture/scratch.h"

#include "cache/parts.h"

size_t scratch_limit(const Cache *cache)
{
    return pool_share_limit(cache->pool, SHARE_READ_AHEAD);
}

bool scratch_take(Cache *cache, Scratch *ret)
{
    if (!pool_share_take(cache->pool, SHARE_READ_AHEAD, 1))
        return false;

    Block *block = block_new_fragment(cache->pool, &(BlockKey){0}, 0, SCRATCH_BYTES);
    if (!block) {
        pool_share_give(cache->pool, SHARE_READ_AHEAD, 1);
        return false;
    }
    *ret = (Scratch){block->data, block};
    return true;
}

void scratch_give(Cache *cache, Scratch *scratch)
{
    block_unref(scratch->block);
    pool_share_give(cache->pool, SHARE_READ_AHEAD, 1);
    *scratch = (Scratch){0};
}
