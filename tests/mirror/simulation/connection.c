/* Simulates the workers' connections: their stalls, breaks and epochs. The linker puts its epoch
 * guard in the place of the client's. */
#include "connection.h"

#include "scheduler.h"
#include "server.h"
#include "util/error.h"

hazards odds;

connection *own_connection(void) {
    static connection connections[WORKERS + 1];
    return &connections[running_worker()];
}

static seen_status unavailable(void) {
    trace("unavailable");
    return sn_fail(SEEN_ERR_UNAVAILABLE, "the server is away");
}

bool stays_up(void) {
    connection *own = own_connection();
    yield_for(one_in(odds.stall) ? below(UINT64_C(4) << below(10)) : 0);
    own->dead |= one_in(odds.death);
    own->broken |= own->dead || own->restarts != restarts || one_in(odds.disconnect);
    return !own->broken;
}

seen_status try_again(void) {
    trace("the connection broke");
    return own_connection()->dead || (odds.disconnect != 0 && one_in(3)) ? unavailable() : SEEN_OK;
}

seen_status send_command(void) {
    connection *own = own_connection();
    if (!stays_up()) {
        SN_TRY(try_again());
        own->broken = false;
        own->restarts = restarts;
        own->epoch++;
    }
    own->guard_refused |= own->guarding && own->guarded_epoch != own->epoch;
    return own->guarding && own->guard_refused ? unavailable() : SEEN_OK;
}

seen_status await_reply(void) {
    own_connection()->broken |= one_in(odds.disconnect);
    return own_connection()->broken ? unavailable() : SEEN_OK;
}

void begin_guard(uint32_t epoch) __asm__("__wrap_sn_epoch_guard_begin");
bool end_guard(void) __asm__("__wrap_sn_epoch_guard_end");

void begin_guard(uint32_t epoch) {
    connection *own = own_connection();
    own->guarding = true;
    own->guard_refused = false;
    own->guarded_epoch = epoch;
}

bool end_guard(void) {
    own_connection()->guarding = false;
    return own_connection()->guard_refused;
}
