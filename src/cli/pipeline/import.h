/* This is `seen add --from`, which adds the members of a Redis key instead of lines of input. */
#ifndef SEEN_CLI_PIPELINE_IMPORT_H
#define SEEN_CLI_PIPELINE_IMPORT_H

#include "base/message.h"
#include "base/settings.h"

exit_status import_members(const settings *given);

#endif
