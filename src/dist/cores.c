#include "dist/cores.h"

#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "dist/cgroup.h"
#include "dist/launcher.h"

enum { MOST_CORES = CPU_SETSIZE };

/* The processors of each physical core, in the order of their nearness. */
typedef struct {
    cpu_set_t cores[MOST_CORES];
    int count;
} Cores;

static const Cores *host_cores(void) {
    static Cores host;
    hwloc_topology_t topology = NULL;
    if (host.count > 0) return &host;
    bool plugins_chosen = getenv("HWLOC_PLUGINS_PATH"); /* they take longer than all the rest */
    if (!plugins_chosen) setenv("HWLOC_PLUGINS_PATH", "", true);
    bool started = hwloc_topology_init(&topology) == 0;
    if (!plugins_chosen) unsetenv("HWLOC_PLUGINS_PATH");
    if (!started) return &host;
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    if (hwloc_topology_load(topology) == 0) {
        int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
        hwloc_obj_t core = NULL;
        while ((core = hwloc_get_next_obj_by_depth(topology, depth, core)) &&
               host.count < MOST_CORES)
            hwloc_cpuset_to_glibc_sched_affinity(topology, core->cpuset, &host.cores[host.count++],
                                                 sizeof(cpu_set_t));
    }
    hwloc_topology_destroy(topology);
    return &host;
}

/* Counts the cores that a process may use, and gathers those from `first` to before `end`. */
static int usable_cores(pid_t process, int first, int end, cpu_set_t *gathered) {
    const Cores *host = host_cores();
    cpu_set_t allowed, usable;
    CPU_ZERO(gathered);
    if (sched_getaffinity(process, sizeof allowed, &allowed) != 0) return 0;
    int count = 0;
    for (int i = 0; i < host->count; i++) {
        CPU_AND(&usable, &allowed, &host->cores[i]);
        if (CPU_COUNT(&usable) == 0) continue;
        if (count >= first && count < end) CPU_OR(gathered, gathered, &usable);
        count++;
    }
    return count;
}

static bool binding_was_asked(void) {
    static const char *const settings[] = {
        "OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_hwloc_base_cpu_list",
        "OMPI_MCA_hwloc_base_cpu_set",        "OMPI_MCA_orte_rankfile",
        "OMPI_MCA_rmaps_rank_file_path",      "OMPI_MCA_rmaps_base_cpus_per_rank",
        "OMPI_MCA_rmaps_base_cpus_per_proc",  NULL};
    for (int i = 0; settings[i]; i++)
        if (getenv(settings[i])) return true;
    const char *mapping = getenv("OMPI_MCA_rmaps_base_mapping_policy");
    return mapping && strcasestr(mapping, "pe=");
}

bool cores_take_share(void) {
    pid_t launcher = launcher_process();
    if (launcher == 0 || binding_was_asked()) return false;
    cpu_set_t share, before;
    int ranks = launcher_local_size(), rank = launcher_number("OMPI_COMM_WORLD_LOCAL_RANK", 0);
    int total = usable_cores(launcher, 0, 0, &share);
    if (total < ranks || sched_getaffinity(0, sizeof before, &before) != 0) return false;
    usable_cores(launcher, rank * (total / ranks), (rank + 1) * (total / ranks), &share);
    return sched_setaffinity(0, sizeof share, &share) == 0 &&
           CPU_COUNT(&share) > CPU_COUNT(&before);
}

int cores_thread_count(void) {
    cpu_set_t unused;
    int own = usable_cores(0, 0, 0, &unused),
        total = usable_cores(launcher_process(), 0, 0, &unused);
    int share = (int)fmin(total, round(cgroup_limits("/").cores)) / launcher_local_size();
    int count = own < share ? own : share;
    return count > 0 ? count : 1;
}
