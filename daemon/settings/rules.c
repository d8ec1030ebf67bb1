/* Finds the rule with the longest matching prefix. */
#include "daemon/settings/loader.h"

static int compare_rules(const void *a, const void *b)
{
    return strcmp(((const Rule *)a)->prefix, ((const Rule *)b)->prefix);
}

/* Every prefix of a path is a prefix of the last rule that sorts before it, so that rule's parents hold them all. */
static const Rule *longest_match(const Rule *last_before, const char *path)
{
    const Rule *rule = last_before;

    while (rule && !startswith(path, rule->prefix))
        rule = rule->parent;
    return rule;
}

void rules_link(Settings *settings)
{
    Rule *rules = settings->rules.items;

    if (settings->rules.count > 1)
        qsort(rules, settings->rules.count, sizeof(Rule), compare_rules);
    for (size_t i = 0; i < settings->rules.count; i++) {
        Rule *rule = &rules[i];

        rule->parent = longest_match(i > 0 ? rule - 1 : NULL, rule->prefix);

        const Policy *inherited = rule->parent ? &rule->parent->policy : &settings->policy;
        for (SettingId id = 0; id < SETTING_COUNT; id++) {
            const Setting *setting = &setting_table[id];

            if (setting->in_policy && !(rule->given & (uint64_t)1 << id))
                memcpy((char *)&rule->policy + setting->offset, (const char *)inherited + setting->offset,
                       setting->size);
        }
    }
}

static const Rule *find_rule(const Settings *settings, const char *path)
{
    size_t low = 0, high = settings->rules.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (strcmp(settings->rules.items[middle].prefix, path) <= 0)
            low = middle + 1;
        else
            high = middle;
    }

    return longest_match(low > 0 ? &settings->rules.items[low - 1] : NULL, path);
}

const Rule *settings_rule(const Settings *settings, const char *path)
{
    return find_rule(settings_current(settings), path);
}

const Policy *settings_policy(const Settings *settings, const char *path)
{
    const Settings *current = settings_current(settings);
    const Rule *rule = find_rule(current, path);

    return rule ? &rule->policy : &current->policy;
}
