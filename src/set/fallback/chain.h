/* A filter and the fallbacks that count for it: the one that its worker was given, the one that is
 * stored with it, and theirs in turn. Once it is built, a chain does not change. */
#ifndef SEEN_SET_FALLBACK_CHAIN_H
#define SEEN_SET_FALLBACK_CHAIN_H

#include "set/fallback/stored.h"

enum {
    SN_MAX_CHAIN = 16
};

typedef struct sn_chain_member {
    sn_open_set filter;
    uint64_t mark;                /* of its stored fallback, when that was read */
    struct sn_followed *followed; /* what the chain has opened for it, or NULL */
} sn_chain_member;

typedef struct sn_fallback_chain {
    atomic_uint users;
    sn_fallback stored; /* with the first member */
    /* The given fallback is not the stored one, and may take its place since it leads to it. */
    bool may_store;
    /* The given fallback leads neither to the stored one, nor back to the filter as in a move. */
    bool conflicts;
    size_t count;
    sn_chain_member members[SN_MAX_CHAIN]; /* the filter itself comes first */
} sn_fallback_chain;

/* `given.set` may be NULL. Both filters must outlive the chain. It fails if a stored fallback is
 * neither among the members nor beside the filter that names it. */
seen_status sn_fallback_chain_build(sn_open_set own, sn_open_set given, sn_fallback_chain **chain);

/* The last user frees it. `chain` may be NULL. */
void sn_fallback_chain_release(sn_fallback_chain *chain);

/* False once a member has learned that its stored fallback has changed. It does no I/O. */
bool sn_fallback_chain_is_current(const sn_fallback_chain *chain);

#endif
