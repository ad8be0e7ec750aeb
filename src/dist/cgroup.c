#include "dist/cgroup.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
}

/* A file's number at `index`, from 0. NaN, which fmin ignores, stands for none, "max" and -1. */
static double number_in(const char *folder, const char *name, int index) {
    char text[64] = "", *rest = text;
    double number = 0;
    FILE *file = open_in(folder, name);
    if (!file) return NAN;
    if (fgets(text, sizeof text, file))
        for (int i = 0; i <= index; i++)
            number = strtod(rest, &rest);
    (void)fclose(file);
    return number > 0 ? number : NAN;
}

static void tighten(CgroupLimits *limits, const char *group) {
    double cores =
        fmin(number_in(group, "cpu.max", 0) / number_in(group, "cpu.max", 1),
             number_in(group, "cpu.cfs_quota_us", 0) / number_in(group, "cpu.cfs_period_us", 0));
    double bytes =
        fmin(number_in(group, "memory.max", 0), number_in(group, "memory.limit_in_bytes", 0));
    *limits = (CgroupLimits){fmin(limits->cores, cores), fmin(limits->bytes, bytes)};
}

/* A line is "number:controllers:path". Version 2 names no controller. A container may see its own
 * group at the top, and so lack the folders of the path. */
static void follow_line(CgroupLimits *limits, const char *root, char *line) {
    char group[PATH_MAX];
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    if (!line) return;
    const char *mount = strsep(&controllers, ",");
    for (char *end = strchrnul(line, '\n'); end; end = strrchr(line, '/')) {
        *end = '\0';
        if (snprintf(group, sizeof group, "%s/sys/fs/cgroup/%s%s", root, mount, line) < PATH_MAX)
            tighten(limits, group);
    }
}

CgroupLimits cgroup_limits(const char *root) {
    CgroupLimits limits = {INFINITY, INFINITY};
    char line[PATH_MAX];
    FILE *groups = open_in(root, "proc/self/cgroup");
    if (!groups) return limits;
    while (fgets(line, sizeof line, groups))
        follow_line(&limits, root, line);
    (void)fclose(groups);
    return limits;
}
