/* The public calls that look at a filter, a place or a plan, and change nothing. */
#include "set/bloom/inspect.h"
#include "api/handles.h"
#include "api/structs.h"
#include "place/probes.h"
#include "place/scan.h"
#include "set/mirror/inspect.h"

const char *seen_version(void) {
    return SEEN_VERSION;
}

/* `items` is NULL for a plan at the capacity. */
static seen_status plan(const seen_options *options, const uint64_t *items, seen_info *info) {
    seen_options checked;
    seen_info ours;
    SN_TRY(sn_check_struct(info, "info", "seen_info"));
    SN_TRY(sn_read_options(options, &checked));
    SN_TRY(checked.flags & SEEN_MIRRORED ? sn_mirror_plan(&checked, items, &ours)
                                         : sn_bloom_plan(&checked, items, &ours));
    sn_deliver_struct(info, &ours, sizeof ours);
    return SEEN_OK;
}

seen_status seen_plan(const seen_options *options, seen_info *info) {
    return plan(options, NULL, info);
}

seen_status seen_plan_items(const seen_options *options, uint64_t items, seen_info *info) {
    return plan(options, &items, info);
}

static seen_status check_detail(seen_detail detail) {
    return (unsigned)detail <= SEEN_DETAIL_FILL
               ? SEEN_OK
               : sn_fail(SEEN_ERR_ARGUMENT, "the detail is not a seen_detail");
}

seen_status seen_describe(seen_place *place, seen_detail detail, seen_place_info *info) {
    SN_TRY(sn_check_struct(info, "info", "seen_place_info"));
    SN_TRY(sn_place_ready(place));
    SN_TRY(check_detail(detail));
    const sn_address *address = &place->shared.address;
    uint16_t nodes[SN_MAX_NODES];
    size_t masters = 0;
    if (detail != SEEN_DETAIL_CACHED && place->shared.client != NULL) {
        SN_TRY(sn_connect_to_masters(&place->shared, nodes, &masters));
    }
    seen_place_info ours = {.flags = (address->kind == SN_ADDRESS_REDIS ? SEEN_PLACE_REDIS : 0) |
                                     (address->kind == SN_ADDRESS_MEMORY ? SEEN_PLACE_MEMORY : 0) |
                                     (address->named ? SEEN_PLACE_NAMED : 0) |
                                     (address->layout != SN_LAYOUT_NATIVE ? SEEN_PLACE_FOREIGN : 0),
                            .timeout_ms = place->shared.timeout_ms,
                            .masters = (uint32_t)masters};
    for (size_t i = 0; i < masters; i++) {
        uint32_t replicas = sn_client_replicas(place->shared.client, nodes[i]);
        ours.replicas = replicas > ours.replicas ? replicas : ours.replicas;
    }
    sn_deliver_struct(info, &ours, sizeof ours);
    return SEEN_OK;
}

seen_status seen_inspect(seen_filter *filter, seen_detail detail, seen_info *info,
                         seen_layer_fn each_layer, void *context) {
    SN_TRY(sn_check_struct(info, "info", "seen_info"));
    SN_TRY(sn_filter_ready(filter, false));
    SN_TRY(check_detail(detail));
    seen_info ours;
    SN_TRY(filter->set->ops->describe(filter->set, detail, &ours, each_layer, context));
    if (detail != SEEN_DETAIL_CACHED && filter->own->stored != NULL) {
        ours.max_items = filter->own->ops->max_items(filter->own, &ours);
    }
    ours.name = filter->location.name;
    sn_deliver_struct(info, &ours, sizeof ours);
    return SEEN_OK;
}

seen_status seen_ping(seen_place *place) {
    SN_TRY(sn_place_ready(place));
    SN_TRY(sn_ping(&place->shared));
    if (place->fallback_place == NULL) {
        return SEEN_OK;
    }
    return sn_as_fallback_error(sn_ping(&place->fallback_place->shared));
}

seen_status seen_list_in(seen_place *place, seen_page_fn each_page, void *context) {
    SN_TRY(sn_place_ready(place));
    return each_page != NULL ? sn_list_names(&place->shared, each_page, context)
                             : sn_fail(SEEN_ERR_ARGUMENT, "the callback is NULL");
}

seen_status seen_get_counters(seen_filter *filter, seen_counters *counters) {
    SN_TRY(sn_check_struct(counters, "counters", "seen_counters"));
    SN_TRY(sn_filter_ready(filter, false));
    seen_counters ours = {0};
    sn_counters_add_to(&filter->counters, &ours);
    sn_deliver_struct(counters, &ours, sizeof ours);
    return SEEN_OK;
}

seen_status seen_get_counters_in(seen_place *place, seen_counters *total,
                                 seen_counters_fn each_filter, void *context) {
    SN_TRY(sn_check_struct(total, "total", "seen_counters"));
    SN_TRY(sn_place_ready(place));
    seen_counters ours;
    sn_place_counters_sum(&place->counters, &ours, each_filter, context);
    sn_deliver_struct(total, &ours, sizeof ours);
    return SEEN_OK;
}
