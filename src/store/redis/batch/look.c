/* The first round trip of a batch: which items are there already. */
#include "store/redis/batch/visitor.h"

static seen_status plan_looks(sn_visitor *v, sn_sheet *sheet) {
    const sn_visit *visit = v->visit;
    bool to_write = visit->add && sheet->layer == &visit->layers[visit->layer_count - 1];
    for (size_t g = 0; g < sheet->group_count; g++) {
        sn_group *group = &sheet->groups[g];
        if (!group->looked && group->count > 0 &&
            !(to_write && sn_writes_blind(visit, sn_group_path(v, sheet, group, true)))) {
            group->path = sn_group_path(v, sheet, group, false);
            group->looked = true;
            SN_TRY(sn_add_tasks(v, sheet, group, &group->path->look));
        }
    }
    return SEEN_OK;
}

seen_status sn_look(sn_visitor *v, sn_sheet *sheets, size_t count) {
    for (bool again = true; again;) {
        v->task_count = 0;
        for (size_t s = 0; s < count; s++) {
            SN_TRY(plan_looks(v, &sheets[s]));
        }
        seen_status status = sn_run_tasks(v, sn_client_run);
        again = false;
        for (size_t t = 0; t < v->task_count; t++) {
            const sn_task *task = &v->tasks[t];
            bool done = task->shard.job.done;
            for (uint32_t i = task->first; done && i < task->first + task->count; i++) {
                seen_answer *answer = &v->visit->answers[task->sheet->origins[i]];
                *answer = task->sheet->absent[i] ? *answer : sn_present(*answer);
            }
            task->group->looked &= done;
            again |= !done;
        }
        SN_TRY(status);
    }
    return SEEN_OK;
}
