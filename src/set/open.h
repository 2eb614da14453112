/* Opens the kind of set that an address's layout names. */
#ifndef SEEN_SET_OPEN_H
#define SEEN_SET_OPEN_H

#include "set/set.h"

sn_open_fn sn_set_open;

#endif
