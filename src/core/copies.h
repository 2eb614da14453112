/* TEMPORARY */
#include "core/hash.h"
