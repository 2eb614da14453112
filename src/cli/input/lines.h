/* TEMPORARY */
#include "input/text.h"
