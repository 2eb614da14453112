/* A pass over a mirror: repeats are answered here, and the log decides among the rest. */
#ifndef SEEN_SET_MIRROR_PASS_H
#define SEEN_SET_MIRROR_PASS_H

#include "store/store.h"

seen_status sn_mirror_pass(sn_store *store, sn_pass *pass);

#endif
