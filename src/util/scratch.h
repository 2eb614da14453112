/* TEMPORARY */
#include "util/memory.h"
