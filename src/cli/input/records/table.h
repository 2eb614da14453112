/* TEMPORARY */
#include "input/table.h"
