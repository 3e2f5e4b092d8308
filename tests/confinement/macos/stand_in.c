/* For tests on Linux: `sandbox-exec`, and the calls of macOS that the back end makes. It confines NOTHING.
 *
 * Of a profile it keeps only the four marks, as hashes in two resource limits that Linux ignores and that
 * children inherit. So a process is taken for a job's only if this program started it or an ancestor of it.
 * Built with -DPROGRAM it is the program, and otherwise the library.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { MARKS = 4 };

static rlim_t stamp(int place, const char *name, size_t length) {
    uint64_t hash = 14695981039346656037u;
    while (length--) hash = (hash ^ (unsigned char)*name++) * 1099511628211u;
    return (rlim_t)(place + 1) << 56 | (hash & 0xffffffffffffffu);
}

#ifdef PROGRAM

int main(int argc, char **argv) {
    const char *profile = NULL, *rule = NULL, *opening = "(global-name \"";
    for (int flag; (flag = getopt(argc, argv, "+p:D:")) != -1;) {
        if (flag == 'p') profile = optarg;
        else if (flag != 'D' || !strchr(optarg, '=')) return 64;
    }
    if (!profile || optind == argc || !(rule = strstr(profile, "(global-name \"moorage.job\")"))) return 65;
    rlim_t stamps[MARKS];
    for (int place = 0; place < MARKS; place++) {
        if (!(rule = strstr(rule, opening))) return 65;
        rule += strlen(opening);
        stamps[place] = stamp(place, rule, strcspn(rule, "\""));
    }
    if (setrlimit(RLIMIT_LOCKS, &(struct rlimit){stamps[0], stamps[1]})) return 71;
    if (setrlimit(RLIMIT_RSS, &(struct rlimit){stamps[2], stamps[3]})) return 71;
    execvp(argv[optind], argv + optind);
    perror("sandbox-exec: execvp() failed");
    return 71;
}

#else

struct rusage_info_v1 {
    uint8_t uuid[16];
    uint64_t user_time, system_time, pkg_idle_wkups, interrupt_wkups, pageins, wired_size, resident_size;
    uint64_t phys_footprint, proc_start_abstime, proc_exit_abstime, child_user_time, child_system_time;
    uint64_t child_pkg_idle_wkups, child_interrupt_wkups, child_pageins, child_elapsed_abstime;
};

struct vnode_fdinfowithpath {
    struct { uint32_t openflags, status; int64_t offset; int32_t type; uint32_t guardflags; } file;
    struct {
        uint32_t dev; uint16_t mode, nlink; uint64_t ino; uint32_t uid, gid; int64_t times[8], size, blocks;
        int32_t blksize; uint32_t flags, gen, rdev; int64_t spare[2];
    } stat;
    int type, pad, fsid[2];
    char path[1024];
};

struct socket_fdinfo {
    char before[256];
    int kind, reserved, fport, lport;
    char after[520];
};

/* Apple silicon's: a tick is 125/3 ns. */
enum { NUMER = 125, DENOM = 3 };

const int SANDBOX_CHECK_NO_REPORT = 0x40000000;

static char *slurp(char *text, size_t size, int pid, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return NULL;
    ssize_t count = read(file, text, size - 1);
    close(file);
    if (count <= 0) return NULL;
    text[count] = 0;
    return text;
}

/* What follows the name in /proc/PID/stat, if it is alive. */
static const char *status(char *text, size_t size, int pid) {
    const char *rest = slurp(text, size, pid, "stat") ? strrchr(text, ')') : NULL;
    if (rest && rest[2] != 'Z' && rest[2] != 'X') return rest + 2;
    errno = ESRCH;
    return NULL;
}

int sandbox_check(pid_t pid, const char *operation, int filter, ...) {
    va_list rest;
    va_start(rest, filter);
    const char *name = va_arg(rest, const char *);
    va_end(rest);
    if (strcmp(operation, "mach-lookup") || (filter & ~SANDBOX_CHECK_NO_REPORT) != 2) return errno = EINVAL, -1;
    struct rlimit first, second;
    if (prlimit(pid, RLIMIT_LOCKS, NULL, &first) || prlimit(pid, RLIMIT_RSS, NULL, &second)) return -1;
    rlim_t stamps[MARKS] = {first.rlim_cur, first.rlim_max, second.rlim_cur, second.rlim_max};
    int allowed = 0;
    for (int place = 0; place < MARKS; place++) {
        if (stamps[place] >> 56 != (rlim_t)place + 1) return 0;
        allowed |= stamps[place] == stamp(place, name, strlen(name));
    }
    char text[1024];
    return status(text, sizeof text, pid) ? !allowed : -1;
}

static int numbers_in(const char *path, int *found, int room, int stride) {
    DIR *folder = opendir(path);
    int count = 0;
    for (struct dirent *entry; folder && (entry = readdir(folder)) && (!found || count < room);) {
        if (entry->d_name[0] < '0' || entry->d_name[0] > '9') continue;
        if (found) found[count * stride] = atoi(entry->d_name);
        count++;
    }
    if (folder) closedir(folder);
    return count;
}

int proc_listpids(uint32_t type, uint32_t user, void *buffer, int size) {
    return type == 4 && user == geteuid() ? 4 * numbers_in("/proc", buffer, size / 4, 1) : 0;
}

int proc_pid_rusage(int pid, int flavor, struct rusage_info_v1 *info) {
    char text[4096];
    const char *rest = status(text, sizeof text, pid);
    unsigned long user, system;
    clockid_t clock;
    struct timespec own;
    if (flavor != 1 || !rest || clock_getcpuclockid(pid, &clock) || clock_gettime(clock, &own)) return -1;
    sscanf(rest, "%*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %lu %lu", &user, &system);
    uint64_t jiffy = 1000000000 / sysconf(_SC_CLK_TCK) * DENOM / NUMER;
    *info = (struct rusage_info_v1){
        .user_time = (own.tv_sec * 1000000000ull + own.tv_nsec) * DENOM / NUMER,
        .child_user_time = user * jiffy,
        .child_system_time = system * jiffy,
    };
    if (slurp(text, sizeof text, pid, "smaps_rollup") && (rest = strstr(text, "Pss_Anon:")))
        info->phys_footprint = 1024 * strtoull(rest + strlen("Pss_Anon:"), NULL, 10);
    return 0;
}

int proc_pidinfo(int pid, int flavor, uint64_t argument, int *entries, int size) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    int count = flavor == 1 && !argument ? numbers_in(path, entries, size / 8, 2) : 0;
    for (int index = 0; entries && index < count; index++) {
        struct stat found;
        snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, entries[2 * index]);
        entries[2 * index + 1] = !stat(path, &found) && S_ISSOCK(found.st_mode) ? 2 : 1;
    }
    return 8 * count;
}

static int find_tcp(ino_t wanted, struct socket_fdinfo *info) {
    const char *form = "%*s %*x:%x %*x:%x %*s %*s %*s %*s %*s %*s %lu";
    FILE *table = fopen("/proc/net/tcp", "re");
    unsigned near, far;
    unsigned long inode;
    *info = (struct socket_fdinfo){0};
    for (char line[256]; table && fgets(line, sizeof line, table);)
        if (sscanf(line, form, &near, &far, &inode) == 3 && inode == wanted)
            *info = (struct socket_fdinfo){.kind = 2, .fport = htons(far), .lport = htons(near)};
    if (table) fclose(table);
    return sizeof *info;
}

int proc_pidfdinfo(int pid, int descriptor, int flavor, struct vnode_fdinfowithpath *info, int size) {
    char path[64];
    struct stat found;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, descriptor);
    if (flavor == 3 && size == sizeof(struct socket_fdinfo) && !stat(path, &found))
        return find_tcp(found.st_ino, (struct socket_fdinfo *)info);
    if (flavor != 2 || size != sizeof *info || stat(path, &found)) return 0;
    *info = (struct vnode_fdinfowithpath){.stat = {
        .dev = found.st_dev, .mode = found.st_mode, .nlink = found.st_nlink, .ino = found.st_ino,
        .blocks = found.st_blocks,
    }};
    return readlink(path, info->path, sizeof info->path - 1) < 0 ? 0 : size;
}

int mach_timebase_info(uint32_t *timebase) {
    timebase[0] = NUMER, timebase[1] = DENOM;
    return 0;
}

/* A plain copy. Like a clone it keeps the source's mode, and does not replace what is there. */
int clonefile(const char *source, const char *path, uint32_t flags) {
    struct stat found;
    int from = open(source, O_RDONLY | O_CLOEXEC), to = -1;
    if (from >= 0 && !(flags & ~3u) && !fstat(from, &found))
        to = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, found.st_mode & 0777);
    while (to >= 0 && sendfile(to, from, NULL, 1 << 30) > 0) continue;
    if (from >= 0) close(from);
    return to < 0 ? -1 : close(to);
}

int chflags(const char *path, unsigned flags) { return flags ? -1 : access(path, F_OK); }

int sysctlbyname(const char *name, char *value, size_t *size, void *new_value, size_t new_size) {
    if (strcmp(name, "machdep.cpu.brand_string") || new_value || new_size) return -1;
    *size = snprintf(value, *size, "Stand-in M0") + 1;
    return 0;
}

int sysctl(int *name, unsigned length, char *value, size_t *size, void *new_value, size_t new_size) {
    if (length != 3 || name[0] != 1 || name[1] != 49 || new_value || new_size) return -1;
    return slurp(value, *size, name[2], "cmdline") ? 0 : -1;
}

#endif
