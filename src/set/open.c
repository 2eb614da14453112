#include "set/open.h"

#include "place/probes.h"
#include "set/java/java.h"
#include "set/mirror/mirror.h"
#include "set/redisbloom/redisbloom.h"

seen_status sn_set_open(const sn_location *location, const seen_options *options, sn_set **set) {
    static sn_open_fn *const layouts[] = {[SN_LAYOUT_NATIVE] = sn_open_mirrored_or_not,
                                          [SN_LAYOUT_JAVA] = sn_java_open,
                                          [SN_LAYOUT_REDISBLOOM] = sn_redisbloom_open};
    return sn_question_absence(location->place,
                               layouts[location->place->address.layout](location, options, set));
}
