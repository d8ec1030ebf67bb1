#include "protocol/mentions.h"

#include "protocol/json.h"
#include "protocol/links.h"
#include "protocol/object.h"
#include "protocol/text.h"
#include "protocol/url.h"
#include "protocol/xml.h"

/* Expat keeps a copy of the largest piece that it has been given. */
#define XML_PIECE_BYTES (8 * KIB)

struct MentionScanner {
    const Request *request;
    const Changes *changes;
    MentionVisitor visit;
    void *context;
    JsonScanner json;
    XmlScanner *xml; /* Instead, for an XML listing. */

    /* The object that is being described. */
    char *bucket, *name;
    Mention mention;
};

static void forget_object(MentionScanner *scanner)
{
    free(TAKE_PTR(scanner->bucket));
    free(TAKE_PTR(scanner->name));
    scanner->mention = (Mention){.size = MENTION_SIZE_UNKNOWN};
}

static void visit_object(MentionScanner *scanner, const char *bucket, const char *name)
{
    if (!name || !bucket_name_is_valid(bucket) || !object_name_is_valid(name))
        return;

    _cleanup_free_ char *key = xasprintf("%s/%s", bucket, name);
    scanner->mention.key = key;
    scanner->mention.is_vague &= scanner->mention.generation == 0;
    scanner->visit(scanner->context, &scanner->mention);
}

/* What a trimmed resource leaves out of its key is taken from the request. In a batch, it may be in any of the buckets.
 */
static void end_object(MentionScanner *scanner)
{
    const char *bucket = scanner->bucket ?: scanner->request->bucket, *name = scanner->name ?: scanner->request->name;

    if (bucket)
        visit_object(scanner, bucket, name);
    for (size_t i = 0; !bucket && i < scanner->changes->bucket_count; i++)
        visit_object(scanner, scanner->changes->buckets[i], name);
    forget_object(scanner);
}

/* The two APIs spell these alike, but for their case. */
static void take_field(MentionScanner *scanner, const char *field, const char *text)
{
    char **target = strcaseeq(field, "bucket") ? &scanner->bucket : strcaseeq(field, "name") ? &scanner->name : NULL;

    if (target) {
        free(*target);
        *target = xstrdup(text);
    } else if (strcaseeq(field, "generation"))
        parse_number(text, &scanner->mention.generation);
    else if (strcaseeq(field, "metageneration"))
        parse_number(text, &scanner->mention.metageneration);
    else if (strcaseeq(field, "size"))
        parse_number(text, &scanner->mention.size);
}

static bool wants_member(JsonScanner *json, const char *key)
{
    bool is_wanted = is_one_of(key, "bucket name generation metageneration size");

    if (!is_wanted && !is_one_of(key, "kind items prefixes nextPageToken selfLink"))
        CONTAINER_OF(json, MentionScanner, json)->mention.is_vague = true;
    return is_wanted;
}

static void take_member(JsonScanner *json, const char *key, Slice text, Buffer *out)
{
    _cleanup_free_ char *quoted = xasprintf("\"%.*s\"", (int)text.size, (const char *)text.data);
    json_auto_t *value = json_loads(quoted, JSON_DECODE_ANY, NULL);

    if (value)
        take_field(CONTAINER_OF(json, MentionScanner, json), key, json_string_value(value));
}

static void on_object_ended(JsonScanner *json)
{
    end_object(CONTAINER_OF(json, MentionScanner, json));
}

static void on_element(void *context, const char *element, const char *text)
{
    MentionScanner *scanner = context;

    if (is_one_of(element, "Contents Version")) {
        scanner->mention.is_vague = true; /* Each has a time and an ETag. */
        end_object(scanner);
    } else if (text && streq(element, "Key")) {
        take_field(scanner, "name", text);
        if (streq(request_query(scanner->request, "encoding-type") ?: "", "url"))
            url_decode(scanner->name, strlen(scanner->name), true, scanner->name, &(size_t){0});
    } else if (text && is_one_of(element, "Generation MetaGeneration Size"))
        take_field(scanner, element, text);
}

bool mentions_may_be_in_body(const Request *request)
{
    if (request->api == API_XML)
        return request->bucket && request->segment_count == 0 && streq(request->method, "GET");
    if (request->route == ROUTE_BATCH)
        return true;
    return links_may_be_in_reply(request) && streq(request->method, "GET") && request->bucket &&
           request->segment_count >= 1 && request->segment_count <= 2 && streq(request->segments[0], "o");
}

static void visit_head(const Request *request, int status, const Headers *headers, MentionVisitor visit, void *context)
{
    Mention mention = {.key = request->key, .size = MENTION_SIZE_UNKNOWN};
    ObjectFacts facts;

    if (object_facts_parse(headers, &facts) == 0)
        visit(context, &(Mention){request->key, facts.generation, facts.metageneration, facts.size, false});
    else if ((mention.is_vague = status == 404 || status == 412 || status == 416))
        visit(context, &mention);
}

MentionScanner *mention_scanner_new(const Request *request, const Changes *changes, int status, const Headers *headers,
                                    MentionVisitor visit, void *context)
{
    static const JsonVisitor visitor = {"items", wants_member, take_member, on_object_ended};

    if (request->key && request->only_reads)
        visit_head(request, status, headers, visit, context);
    if (status != 200 || !mentions_may_be_in_body(request))
        return NULL;

    MentionScanner *scanner = xnew(MentionScanner);
    *scanner = (MentionScanner){request, changes, visit, context, .json.visitor = &visitor};
    scanner->xml = request->api == API_XML ? xml_scanner_new(on_element, scanner) : NULL;
    forget_object(scanner);
    return scanner;
}

void mention_scan(MentionScanner *scanner, const char *body, size_t size)
{
    if (scanner && !scanner->xml)
        json_scan(&scanner->json, body, size, NULL);
    else if (scanner)
        for (size_t done = 0; done < size; done += XML_PIECE_BYTES)
            xml_scan(scanner->xml, body + done, MIN(size - done, XML_PIECE_BYTES), false);
}

void mention_scanner_free(MentionScanner *scanner)
{
    if (!scanner)
        return;
    json_scan_end(&scanner->json, NULL);
    xml_scanner_free(scanner->xml);
    forget_object(scanner);
    free(scanner);
}
