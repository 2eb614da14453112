/* What every libFuzzer target needs. */
#ifndef SEEN_FUZZ_FUZZ_H
#define SEEN_FUZZ_FUZZ_H

#undef NDEBUG /* the properties are assertions, in any build type */
#include <assert.h>
#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
