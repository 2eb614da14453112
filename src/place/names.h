/* TEMPORARY */
#include "place/scan.h"
