/* Vouchers: the message by which the owner of a name puts an inquiry to the lister of its folder. The lister waits only
 * for GCS, so this wait is part of no cycle. */
#pragma once
#include "upstream/peer/client.h"
#include "upstream/peer/lister.h"

#define TOPIC_VOUCHER "voucher"

/* As lister_inquire(), but at whichever member owns the folder. Any fault means NO_VOUCHER. */
void voucher_seek(Inquiry *inquiry, Members *members, PeerClient *client);

/* For the other end. The first fills in what is asked; the key points into the text. */
bool voucher_decode_inquiry(const char *text, Inquiry *inquiry);
void voucher_encode_reply(nsec_t age, Buffer *out);
