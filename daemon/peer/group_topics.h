/* The topics by which members work together: warms, roll calls and vouchers. Each is a TopicHandler. */
#pragma once
#include "daemon/peer/topics.h"
#include "daemon/service/roll_call.h"
#include "daemon/service/warm/group.h"
#include "upstream/peer/voucher.h"

void topic_take_order(Worker *worker, Slice body, PeerReply *reply);
void topic_answer_roll_call(Worker *worker, Slice prefix, PeerReply *reply);
void topic_give_voucher(Worker *worker, Slice body, PeerReply *reply);
