/* One item's lookup, with no lock on the file. Bits only rise, so what it finds was true at some
 * moment of the call.
 *
 * Another process may cut off the end of the file at any time, but never its first layer. So this
 * is for a filter whose chain is that layer alone. All that a locked call checks, such as the
 * file's size and name, is taken on trust for a moment after one, and only in a run of calls. */
#ifndef SEEN_STORE_FILE_PEEK_H
#define SEEN_STORE_FILE_PEEK_H

#include "store/file/state.h"

/* Under the lock, after a pass that succeeded. */
void sn_file_allow_peeks(sn_file_store *file, const sn_pass *pass, const sn_bitmap *last);

seen_answer sn_file_peek(sn_store *store, sn_hash hash, bool add);

#endif
