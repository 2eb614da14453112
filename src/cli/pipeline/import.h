/* add --from: the members of a Redis key take the place of lines. */
#ifndef SEEN_CLI_PIPELINE_IMPORT_H
#define SEEN_CLI_PIPELINE_IMPORT_H

#include "base/message.h"
#include "base/settings.h"
#include "pipeline/action.h"

exit_status import_run(const settings *given, const line_action *action);

#endif
