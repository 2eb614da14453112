/* TEMPORARY */
#include "input/cells.h"
