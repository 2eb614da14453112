/* TEMPORARY */
#include "input/stream.h"
