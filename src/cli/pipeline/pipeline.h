/* The batch loop: read, ask, print, and on any early end account for every line in hand. */
#ifndef SEEN_CLI_PIPELINE_PIPELINE_H
#define SEEN_CLI_PIPELINE_PIPELINE_H

#include "base/message.h"
#include "base/settings.h"
#include "pipeline/action.h"

/* The operands are ADDRESS [FILE...]. After a signal it ends the process by that signal. */
exit_status pipeline_run(const settings *given, const line_action *action);

#endif
