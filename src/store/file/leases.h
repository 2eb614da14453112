/* Leases in a file: an open-addressed table, rebuilt elsewhere when it is too full or too empty. */
#ifndef SEEN_STORE_FILE_LEASES_H
#define SEEN_STORE_FILE_LEASES_H

#include "store/store.h"

seen_status sn_file_lease(sn_store *store, const sn_lease_request *request);

#endif
