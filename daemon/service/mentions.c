#include "daemon/service/mentions.h"

#include "daemon/service/service.h"

void note_mention(void *context, const Mention *mention)
{
    const Service *service = context;
    PartialInfo told = {mention->generation, mention->metageneration, mention->size,
                        .has_size = mention->size != MENTION_SIZE_UNKNOWN};

    /* Under `forever` the user has said that nothing changes, so only proof counts. */
    told.is_vague = mention->is_vague && settings_policy(service->settings, mention->key)->metadata_ttl != FOREVER;
    cache_expire_if_different(service->cache, mention->key, &told);
}
