/* Several users who share the queue beside a file. This must run as root, and every user must be
 * able to reach the folder of test_address. */
#include <fcntl.h>
#include <grp.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "support/children.h"
#include "support/file_queue.h"

/* Each user has a primary group of the same number. Only the members are in GROUP. */
enum {
    OWNER = 61001,
    MEMBER,
    OTHER_MEMBER,
    OUTSIDER,
    GROUP
};

static const char *const suffixes[] = {"", "-wal", "-shm"};
static uint64_t filter_id;
static uint64_t offered;

typedef struct user_job {
    uid_t user;
    gid_t primary_group;
    int (*work)(void);
} user_job;

static int become_and_work(void *context) {
    const user_job *job = context;
    gid_t group = job->user == MEMBER || job->user == OTHER_MEMBER ? GROUP : job->primary_group;
    umask(job->user == MEMBER ? 0 : 077);
    bool has_changed =
        setgroups(1, &group) == 0 && setgid(job->primary_group) == 0 && setuid(job->user) == 0;
    return has_changed ? job->work() : 100;
}

static int as_user(uid_t user, int (*work)(void)) {
    return wait_for(spawn(become_and_work, &(user_job){user, user, work}));
}

static int offer_one(void) {
    seen_filter *filter = NULL;
    bool works = seen_open(test_address, NULL, &filter) == SEEN_OK &&
                 offer_range(filter, offered, 1) == SEEN_OK;
    seen_close(filter);
    return !works;
}

static int offer_one_and_die(void) {
    seen_filter *filter;
    return seen_open(test_address, NULL, &filter) != SEEN_OK ||
           offer_range(filter, offered, 1) != SEEN_OK || raise(SIGKILL);
}

static int read_all(void) {
    return expect_waiting(test_address, offered, offered) != SEEN_OK;
}

/* Fails unless this user's rights to each file of the queue are those to the filter's file. */
static int compare_rights(void) {
    int differences = 0;
    for (size_t i = 0; i < 3; i++) {
        file_path path = queue_file(test_address, filter_id, suffixes[i]);
        differences += access(path.text, R_OK) != access(test_address, R_OK);
        differences += access(path.text, W_OK) != access(test_address, W_OK);
    }
    return differences;
}

/* Compares the rights of each user, and of an outsider who shares that user's primary group. */
static void assert_same_rights(void) {
    for (uid_t user = OWNER; user <= OUTSIDER; user++) {
        assert_int_equal(as_user(user, compare_rights), 0);
        assert_int_equal(
            wait_for(spawn(become_and_work, &(user_job){OUTSIDER, user, compare_rights})), 0);
    }
}

static void offer_as(uid_t user) {
    assert_int_equal(as_user(user, offer_one), 0);
    offered++;
}

static void create(mode_t mode) {
    seen_filter *filter = create_filter(test_address, 100, EXACT);
    filter_id = inspect_filter(filter, SEEN_DETAIL_CACHED).id;
    seen_close(filter);
    offered = 0;
    assert_int_equal(chown(test_address, OWNER, GROUP), 0);
    assert_int_equal(chmod(test_address, mode), 0);
}

static void every_writer_can_use_the_queue_whoever_made_it(void **state) {
    static const uid_t writers[] = {OWNER, MEMBER, OTHER_MEMBER, 0};
    for (size_t first = 0; first < 4; first++) {
        create(first % 2 ? 0660 : 0664);
        assert_int_equal(WTERMSIG(as_user(writers[first], offer_one_and_die)), SIGKILL);
        offered++;
        assert_same_rights();
        for (size_t next = 0; next < 4; next++) {
            offer_as(writers[next]);
            assert_same_rights();
        }
        assert_int_equal(as_user(MEMBER, read_all), 0);
        drop_filter(state);
    }
}

static void a_user_who_can_only_read_can_count_and_list(void **state) {
    (void)state;
    create(0664);
    assert_int_equal(as_user(OUTSIDER, read_all), 0);
    offer_as(MEMBER);
    assert_int_equal(as_user(OUTSIDER, read_all), 0);
    assert_int_equal(WTERMSIG(as_user(OWNER, offer_one_and_die)), SIGKILL);
    offered++;
    assert_int_equal(as_user(OUTSIDER, read_all), 0);
    offer_as(OTHER_MEMBER);

    /* Only the filter and its database are left, as in a copy of those two. */
    assert_int_equal(unlink(queue_file(test_address, filter_id, "-wal").text), 0);
    assert_int_equal(unlink(queue_file(test_address, filter_id, "-shm").text), 0);
    assert_int_equal(as_user(OUTSIDER, read_all), 0);
    offer_as(OTHER_MEMBER);
    assert_same_rights();
}

static void the_queue_follows_a_change_of_the_filters_mode(void **state) {
    (void)state;
    create(0600);
    offer_as(OWNER);
    static const mode_t modes[] = {0666, 0640, 0600};
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(chmod(test_address, modes[i]), 0);
        offer_as(OWNER);
        assert_same_rights();
    }
}

static void the_queue_gets_the_filters_access_control_list(void **state) {
    (void)state;
    const struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[5];
    } list = {{POSIX_ACL_XATTR_VERSION},
              {{ACL_USER_OBJ, 6, UINT32_MAX},
               {ACL_USER, 6, OUTSIDER},
               {ACL_GROUP_OBJ, 4, UINT32_MAX},
               {ACL_MASK, 6, UINT32_MAX},
               {ACL_OTHER, 0, UINT32_MAX}}};
    create(0600);
    assert_int_equal(setxattr(test_address, "system.posix_acl_access", &list, sizeof list, 0), 0);
    offer_as(OWNER);
    offer_as(OUTSIDER);
    assert_same_rights();
    assert_int_equal(as_user(MEMBER, read_all), 0);
}

int main(int argc, char **argv) {
    take_address(argc, argv);
    const struct CMUnitTest tests[] = {
        filter_test(every_writer_can_use_the_queue_whoever_made_it),
        filter_test(a_user_who_can_only_read_can_count_and_list),
        filter_test(the_queue_follows_a_change_of_the_filters_mode),
        filter_test(the_queue_gets_the_filters_access_control_list),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
