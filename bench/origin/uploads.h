/* Uploads, one at a time. Nothing is stored, so an upload must bring the bytes that its object has anyway. */
#pragma once
#include "bench/origin/exchange.h"
#include "bench/origin/object.h"

bool take_object(Exchange *exchange, const Object *object);

/* For names that are no object's: XML multipart uploads to them, and HEAD of the latest result. */
bool reply_about_staged(Exchange *exchange, const char *name);

bool compose_from_staged(Exchange *exchange, const Object *object);
