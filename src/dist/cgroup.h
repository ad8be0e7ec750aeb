/* What a container or a job scheduler allows this process. */
#ifndef LUATRAIN_DIST_CGROUP_H
#define LUATRAIN_DIST_CGROUP_H

/* Each is infinite where there is no limit. */
typedef struct {
    double cores; /* of processor time */
    double bytes;
} CgroupLimits;

/* The tightest limits of its control groups and their ancestors, in version 1 or 2. `root` is the
 * folder that holds proc and sys. */
CgroupLimits cgroup_limits(const char *root);

#endif
