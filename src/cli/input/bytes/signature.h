/* TEMPORARY */
#include "input/formats.h"
