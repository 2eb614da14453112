/* TEMPORARY */
#include "address/address.h"
