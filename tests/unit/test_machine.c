#include "../support/scratch.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "machine/host.h"
#include "machine/limits.h"

static const char meminfo[] = "MemTotal:  9000 kB\nMemFree:  10 kB\nMemAvailable:    8000 kB\n";

static void without_a_cgroup_the_kernels_estimate_is_what_is_available(void **state) {
    (void)state;
    scratch_text("bare/proc/meminfo", meminfo);
    assert_int_equal(zf_limits_available_bytes(scratch_path("bare")), 8000 * 1024);
    assert_int_equal(zf_limits_quota_cores(scratch_path("bare")), INT64_MAX);
}

static void the_tightest_v2_cgroup_binds_and_its_file_cache_is_available(void **state) {
    (void)state;
    const char *root = scratch_path("v2");
    scratch_text("v2/proc/meminfo", meminfo);
    scratch_text("v2/proc/self/cgroup", "0::/job/step\n");
    scratch_text("v2/sys/fs/cgroup/job/step/memory.max", "max\n");
    scratch_text("v2/sys/fs/cgroup/job/step/memory.current", "100\n");
    scratch_text("v2/sys/fs/cgroup/job/step/cpu.max", "max 100000\n");
    scratch_text("v2/sys/fs/cgroup/job/memory.max", "5000\n");
    scratch_text("v2/sys/fs/cgroup/job/memory.current", "4000\n");
    scratch_text("v2/sys/fs/cgroup/job/memory.stat",
                 "anon 1000\nfile 3000\nshmem 500\ninactive_file 2000\nactive_file 500\n");
    scratch_text("v2/sys/fs/cgroup/job/cpu.max", "250000 100000\n");
    assert_int_equal(zf_limits_available_bytes(root), 5000 - 4000 + 2500);
    assert_int_equal(zf_limits_quota_cores(root), 3);

    scratch_text("v2/sys/fs/cgroup/job/step/memory.high", "600\n");
    assert_int_equal(zf_limits_available_bytes(root), 500);
    scratch_text("v2/sys/fs/cgroup/job/step/memory.high", "50\n");
    assert_int_equal(zf_limits_available_bytes(root), 0);
}

static void a_v1_container_is_bound_by_the_root_of_its_mounts(void **state) {
    (void)state;
    const char *root = scratch_path("v1");
    scratch_text("v1/proc/meminfo", meminfo);
    scratch_text("v1/proc/self/cgroup",
                 "5:cpuset:/other\n4:memory:/docker/abc\n3:cpuacct,cpu:/docker/abc\n0::/\n");
    scratch_text("v1/sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    scratch_text("v1/sys/fs/cgroup/memory/memory.usage_in_bytes", "3000\n");
    scratch_text("v1/sys/fs/cgroup/memory/memory.stat",
                 "inactive_file 1\ntotal_inactive_file 700\ntotal_active_file 300\n");
    scratch_text("v1/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    scratch_text("v1/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(zf_limits_available_bytes(root), 8000 * 1024);
    assert_int_equal(zf_limits_quota_cores(root), INT64_MAX);

    scratch_text("v1/sys/fs/cgroup/memory/memory.limit_in_bytes", "6000\n");
    scratch_text("v1/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
    assert_int_equal(zf_limits_available_bytes(root), 6000 - 3000 + 1000);
    assert_int_equal(zf_limits_quota_cores(root), 1);
}

static void an_address_space_limit_leaves_what_is_not_mapped(void **state) {
    (void)state;
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_AS, &before), 0);
    if (before.rlim_max != RLIM_INFINITY) {
        print_message("the address space has a hard limit\n");
        skip();
    }
    /* Far above any real use, a sanitizer's included. */
    const struct rlimit limit = {.rlim_cur = (rlim_t)1 << 50, .rlim_max = before.rlim_max};
    scratch_text("as/proc/meminfo", meminfo);
    scratch_text("as/proc/self/status", "VmPeak:\t 1 kB\nVmSize:\t1099511627773 kB\n");
    assert_int_equal(setrlimit(RLIMIT_AS, &limit), 0);
    int64_t available = zf_limits_available_bytes(scratch_path("as"));
    assert_int_equal(setrlimit(RLIMIT_AS, &before), 0);
    assert_int_equal(available, 3 * 1024);
}

static zf_host *open_host(void) {
    zf_error error;
    zf_host *host = zf_host_open(&error);
    assert_non_null(host);
    return host;
}

static cpu_set_t affinity(void) {
    cpu_set_t set;
    assert_int_equal(sched_getaffinity(0, sizeof set, &set), 0);
    return set;
}

static void the_affinity_mask_limits_the_cores(void **state) {
    (void)state;
    cpu_set_t all = affinity(), one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    zf_host *host = open_host();
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
    assert_int_equal(zf_host_cores(host), 1);
    zf_host_close(host);
}

static void threads_get_cores_of_their_own_only_when_they_take_them_all(void **state) {
    (void)state;
    cpu_set_t all = affinity(), shared;
    zf_host *host = open_host();
    int64_t cores = zf_host_cores(host);
    if (cores < 2 || cores == zf_limits_quota_cores("")) {
        zf_host_close(host);
        print_message("needs two cores, and no CPU quota\n");
        skip();
    }
    zf_host_place_thread(host, 0, cores);
    cpu_set_t first = affinity();
    zf_host_place_thread(host, 1, cores);
    cpu_set_t second = affinity();
    zf_host_place_thread(host, 0, cores - 1);
    cpu_set_t loose = affinity();
    zf_host_close(host);
    CPU_AND(&shared, &first, &second);
    assert_int_equal(CPU_COUNT(&shared), 0);
    assert_true(CPU_EQUAL(&loose, &all));
}

static void memory_is_zeroed_and_aligned_or_refused(void **state) {
    (void)state;
    zf_host *host = open_host();
    int64_t page = sysconf(_SC_PAGESIZE), bytes = 3 * page + 1;
    assert_in_range(zf_host_available_bytes(host), 1, sysconf(_SC_PHYS_PAGES) * page);
    const char *memory = zf_host_allocate(host, bytes);
    assert_non_null(memory);
    assert_int_equal((intptr_t)memory % page, 0);
    assert_int_equal(memory[0] | memory[bytes - 1], 0);
    zf_host_release(host, (void *)memory, bytes);
    assert_null(zf_host_allocate(host, INT64_C(1) << 62));
    zf_host_close(host);
}

#define SETS(cpus, nodes)                                                                          \
    " cpuset='" cpus "' complete_cpuset='" cpus "' nodeset='" nodes "' complete_nodeset='" nodes "'"
#define CARD(address)                                                                              \
    "<object type='PCIDev' pci_busid='" address "' pci_type='0302 [10de:20b0] [10de:134f] a1'/>"
#define SOCKET(index, set, card)                                                                   \
    "<object type='Package' os_index='" index                                                      \
    "'" SETS(set, set) ">"                                                                         \
                       "<object type='NUMANode' os_index='" index                                  \
                       "'" SETS(set, set) "/>"                                                     \
                                          "<object type='PU' os_index='" index                     \
                                          "'" SETS(set, set) "/>" CARD(card) "</object>"

/* clang-format off */
static const char two_sockets[] =
    "<topology version='2.0'><object type='Machine'" SETS("0x3", "0x3") ">"
    SOCKET("0", "0x1", "0000:3b:00.0") SOCKET("1", "0x2", "0001:af:00.0") CARD("0000:01:00.0")
    "</object></topology>";
/* clang-format on */

static zf_host *open_two_sockets(void) {
    char xml[sizeof two_sockets];
    for (size_t i = 0; i < sizeof xml; i++) /* hwloc's own parser knows only double quotes */
        xml[i] = (char)(two_sockets[i] == '\'' ? '"' : two_sockets[i]);
    setenv("HWLOC_XMLFILE", scratch_text("sockets.xml", xml), 1);
    return open_host();
}

static void a_card_belongs_to_the_node_of_its_socket(void **state) {
    (void)state;
    zf_host *host = open_two_sockets();
    assert_int_equal(zf_host_node_near(host, "0000:3b:00.0"), 0);
    assert_int_equal(zf_host_node_near(host, "0001:AF:00.0"), 1);
    assert_int_equal(zf_host_node_near(host, "0000:01:00.0"), ZF_ANY_NODE);
    assert_int_equal(zf_host_node_near(host, "0000:02:00.0"), ZF_ANY_NODE);
    unsetenv("HWLOC_XMLFILE");

    char *memory = zf_host_allocate_on(host, 1, 5000); /* this machine may have no such node */
    assert_non_null(memory);
    assert_int_equal(++memory[4999], 1);
    zf_host_release(host, memory, 5000);
    zf_host_close(host);
}

/* The made-up sockets are this machine's processors 0 and 1, if it may have both to itself. */
static void a_rank_is_bound_to_its_share_of_the_cores_or_of_its_cards_node(void **state) {
    (void)state;
    static const struct {
        int node, index, count;
        size_t processor;
    } shares[] = {{1, 0, 1, 1}, {0, 0, 1, 0}, {ZF_ANY_NODE, 0, 2, 0}, {ZF_ANY_NODE, 1, 2, 1}};
    cpu_set_t all = affinity();
    for (size_t i = 0; i < sizeof shares / sizeof *shares; i++) {
        setenv("HWLOC_THISSYSTEM", "1", 1); /* or hwloc only pretends to bind */
        zf_host *host = open_two_sockets();
        unsetenv("HWLOC_THISSYSTEM");
        unsetenv("HWLOC_XMLFILE");
        bool binds = CPU_ISSET(0, &all) && CPU_ISSET(1, &all) && zf_host_cores(host) == 2;
        int64_t cores = zf_host_take_cores(host, shares[i].node, shares[i].index, shares[i].count);
        cpu_set_t own = affinity();
        assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
        zf_host_close(host);
        assert_int_equal(cores, 1);
        assert_true(!binds || (CPU_COUNT(&own) == 1 && CPU_ISSET(shares[i].processor, &own)));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_a_cgroup_the_kernels_estimate_is_what_is_available),
        cmocka_unit_test(the_tightest_v2_cgroup_binds_and_its_file_cache_is_available),
        cmocka_unit_test(a_v1_container_is_bound_by_the_root_of_its_mounts),
        cmocka_unit_test(an_address_space_limit_leaves_what_is_not_mapped),
        cmocka_unit_test(the_affinity_mask_limits_the_cores),
        cmocka_unit_test(threads_get_cores_of_their_own_only_when_they_take_them_all),
        cmocka_unit_test(memory_is_zeroed_and_aligned_or_refused),
        cmocka_unit_test(a_card_belongs_to_the_node_of_its_socket),
        cmocka_unit_test(a_rank_is_bound_to_its_share_of_the_cores_or_of_its_cards_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
