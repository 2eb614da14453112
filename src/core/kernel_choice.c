/* The fastest kernel that this CPU has. */
#include "core/kernel.h"

size_t sn_kernel_run(const sn_bitmap *bitmap, const sn_hash *hashes, size_t count, bool add,
                     uint8_t *absent) {
    sn_kernel_fn *avx2 = sn_kernel_avx2();
    return (avx2 != NULL ? avx2 : sn_kernel_portable)(bitmap, hashes, count, add, absent);
}
