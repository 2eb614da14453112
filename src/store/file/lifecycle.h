/* Opening, creating, publishing and deleting the file. A new one gets its name only once its
 * directory is written, so a killed creator leaves nothing, or a filter that anyone can finish. */
#ifndef SEEN_STORE_FILE_LIFECYCLE_H
#define SEEN_STORE_FILE_LIFECYCLE_H

#include "store/file/state.h"

seen_status sn_file_open(sn_store *store, sn_root *root);
seen_status sn_file_create(sn_store *store, const sn_root *root, bool staged);
seen_status sn_file_publish(sn_store *store, bool overwrite);
seen_status sn_file_destroy(sn_store *store);
void sn_file_detach(sn_file_store *file);

#endif
