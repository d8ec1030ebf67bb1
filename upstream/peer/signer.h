/* Signs frames and checks their signatures, by HMAC-SHA256 with the group's secrets. Belongs to one thread. */
#pragma once
#include "upstream/peer/self.h"

typedef struct Signer Signer;

Signer *signer_new(PeerSelf *self);
void signer_free(Signer *signer);

/* The context is signed along with the frame, but is not sent. */
void signer_sign(Signer *signer, Slice context, Slice frame, uint8_t ret[SIGNATURE_BYTES]);
bool signer_accepts(Signer *signer, Slice context, Slice frame, const uint8_t signature[SIGNATURE_BYTES]);
