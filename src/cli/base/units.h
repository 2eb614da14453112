/* TEMPORARY */
#include "base/message.h"
