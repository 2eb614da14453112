/* This is the entry point of `seen run`, which runs a job for each unseen line. */
#ifndef SEEN_CLI_RUN_RUN_H
#define SEEN_CLI_RUN_RUN_H

#include "base/message.h"
#include "base/settings.h"

/* Does all the work of `seen run`. After a stop signal it cleans up and dies of that signal. */
exit_status run_jobs(const settings *given);

#endif
