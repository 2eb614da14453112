/* TEMPORARY */
#include "base/signals.h"
