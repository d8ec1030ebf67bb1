/* Orders for a whole group. The member that gets one carries it out, passes it on to all the others, and adds up their
 * answers. It keeps nothing: a warm has the same id on every member, so any of them can show or cancel it. */
#pragma once
#include "daemon/service/warm/warmer.h"

#define TOPIC_ORDER "order"

/* As warmer_send(), on the loop that `answered` runs on. Without peers it does just that. */
void group_send_order(Worker *worker, Order *order);

/* For the member at the other end. The first fills in the first part of a zeroed order, except for `answered`. */
bool group_decode_order(Slice message, Order *order);
json_t *group_encode_answer(const Order *order);
