/* A batch in a file: the kernel, straight on the mapped blocks. */
#ifndef SEEN_STORE_FILE_PASS_H
#define SEEN_STORE_FILE_PASS_H

#include "store/store.h"

seen_status sn_file_pass(sn_store *store, sn_pass *pass);

#endif
