/* TEMPORARY */
#include "input/hashes.h"
