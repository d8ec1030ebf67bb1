#include "cache/fetch/pages.h"

size_t page_learn(Cache *cache, const ListedPage *page, Fact fact, const char *project, Ticket ticket)
{
    size_t vouched = 0;

    for (size_t i = 0; i < page->count; i++) {
        const ListedObject *object = &page->objects[i];

        if (object->resource.size > 0)
            version_unref(
                names_install(cache->names, &(OriginResult){object->key, project, 0, ticket, &object->info,
                                                            .resource = object->resource, .is_from_listing = true}));
        if (!names_confirm(cache->names, object->key, &object->info))
            continue;

        facts_put(cache->facts, fact, object->key, &object->info, ticket);
        if (page_shows_childless(page, i))
            facts_put(cache->facts, FACT_CHILDLESS, object->key, NULL, ticket);
        vouched++;
    }
    return vouched;
}
