/* The stages of a parallel upload: the request that each sends, and where its reply leads. All calls need the
 * session's lock, and only upload_group() and upload_has_ended() are for workers too.
 *
 *     opening     ADMITTING --> PROBING --> STARTING --> TAKING_OVER    A refusal declines the upload.
 *                     .------------------------'--------------'
 *     staging     RECEIVING --> COMPLETING <--> CHECKING    Back while GCS may still be completing.
 *                     .--------------------------' ^ |
 *                     |            .--- in doubt --' | in doubt, and the staged object is gone
 *                     v            |                 v
 *     committing   LOOKING --> COMPOSING ------> CONFIRMING <-- WITHDRAWING <-- cancelled in doubt
 *
 *     cleaning    ABORTING <--> DELETING --> CLEAN          upload_end() leads here from any stage.
 *
 * If more bytes follow the last part that a staged object can have, CHECKING leads through RESIZING and CONTINUING back
 * to RECEIVING, for the next staged object. */
#pragma once
#include "daemon/service/upload/parallel/parts.h"

#define START_AGAIN "Start the upload again."
#define CANCELLED "The upload was cancelled."

typedef struct ParallelUpload ParallelUpload;

typedef enum UploadStage {
    STAGE_ADMITTING, /* Getting the memory for one part, so that it need never wait for another upload. */
    STAGE_PROBING,   /* Whether a staged object could be deleted. */
    STAGE_STARTING,
    STAGE_TAKING_OVER, /* Cancelling the client's resumable session in GCS, if it has one. */
    STAGE_RECEIVING,   /* The client's bytes, and sending them as parts. */
    STAGE_COMPLETING,
    STAGE_CHECKING,   /* The staged object's size and CRC32C. */
    STAGE_RESIZING,   /* The parts, so that the staged objects that are left can hold the largest upload. */
    STAGE_CONTINUING, /* Starting the next staged object. */
    STAGE_LOOKING,    /* At the version to be replaced, so that it is not taken for the new one if a reply is lost. */
    STAGE_COMPOSING,
    STAGE_WITHDRAWING, /* Deleting the staged object, after which no compose can succeed. */
    STAGE_CONFIRMING,  /* Whether the real name holds the upload. */
    STAGE_ABORTING,    /* Deleting the parts. */
    STAGE_DELETING,    /* Each staged object, the last first. */
    STAGE_CLEAN,
} UploadStage;

typedef enum StageGroup {
    GROUP_OPENING,
    GROUP_STAGING,
    GROUP_COMMITTING,
    GROUP_CLEANING, /* The outcome is known. */
} StageGroup;

StageGroup upload_group(const ParallelUpload *upload);

static inline bool upload_has_ended(const ParallelUpload *upload)
{
    return upload_group(upload) == GROUP_CLEANING;
}

/* Fills in the upload's request and its body. Returns false if the stage has none. */
bool stage_describe(ParallelUpload *upload);

/* Takes the reply to that, and sets the next stage and any delay before it. */
void stage_judge(ParallelUpload *upload);

/* The same for the requests of STAGE_RECEIVING, one for each part. */
void stage_describe_part(ParallelUpload *upload, StagedPart *part);
void stage_judge_part(ParallelUpload *upload, StagedPart *part);

/* Both settle the outcome, and return the stage that they have set. A declined upload is left to the relay. */
UploadStage upload_end(ParallelUpload *upload, int status, const char *message);
UploadStage upload_decline(ParallelUpload *upload, const char *cause);
