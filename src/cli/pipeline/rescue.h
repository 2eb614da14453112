/* TEMPORARY */
#include "journal/spill.h"

typedef spill_file rescue;
#define rescue_for spill_for
#define rescue_save spill_write
#define rescue_close spill_close
#define rescue_can_save spill_check_save_dir
