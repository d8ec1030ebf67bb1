/* What members say to each other about warms and vouchers. */
#include "daemon/service/warm/group.h"
#include "daemon/service/warm/job.h"
#include "daemon/service/warm/sums.h"
#include "tests/fuzz/fuzz.h"
#include "upstream/peer/voucher.h"

static void check_order(Slice message)
{
    _cleanup_(order_clear) Order order = {0};

    if (!group_decode_order(message, &order))
        return;
    assert(order.kind != ORDER_FOLLOW && order.shared_id <= JOB_ID_MAX && order.body.size < message.size);
}

static void check_inquiry(const char *text)
{
    Inquiry inquiry = {0};

    if (!voucher_decode_inquiry(text, &inquiry))
        return;

    _cleanup_free_ char *folder = lister_folder_of(inquiry.key);
    assert(startswith(inquiry.key, folder) && strlen(folder) > 1);
}

/* Whatever a member answers, the totals keep their fields and types. */
static void check_totals(const char *text)
{
    json_auto_t *other = json_loads(text, 0, NULL);
    json_auto_t *totals = json_pack("{s:s, s:b, s:i, s:i, s:i, s:[]}", "state", "done", "counted", true, "bytes", 1,
                                    "pins", 0, "failed", 0, "failures");

    sums_add(totals, other);
    sums_add(totals, other);
    assert(json_object_size(totals) == 6 && json_is_string(json_object_get(totals, "state")));
    assert(json_is_boolean(json_object_get(totals, "counted")) && json_is_integer(json_object_get(totals, "pins")));
    assert(json_integer_value(json_object_get(totals, "bytes")) >= 1);
    assert(json_array_size(json_object_get(totals, "failures")) <= JOB_FAILURES_NAMED);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    _cleanup_free_ char *text = xstrndup((const char *)data, size);

    check_order((Slice){data, size});
    check_inquiry(text);
    check_totals(text);
    return 0;
}
