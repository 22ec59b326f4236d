/* What the thread pool needs from the operating system: a clock, a yield and the CPU affinity. */

#ifndef SPDICT_SYSTEM_H
#define SPDICT_SYSTEM_H

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#define yield_processor() SwitchToThread()

static inline double microseconds(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return 1e6 * ticks.QuadPart / per_second.QuadPart;
}
#else
#include <sched.h>
#include <time.h>
#include <unistd.h>
#define yield_processor() sched_yield()

static inline double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e6 * now.tv_sec + 1e-3 * now.tv_nsec;
}
#endif

/* Where a thread runs, and a clock that advances only while it does not run. Where these are not
   known, all threads seem to share one processor, so a spinning helper yields on each turn. */
#ifdef __linux__
#define current_processor() sched_getcpu()

static inline double time_off_processor(void) {
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return microseconds() - (1e6 * used.tv_sec + 1e-3 * used.tv_nsec);
}
#else
#define current_processor() 0
#define time_off_processor() 0.0
#endif

/* Tell the processor that this is a spin loop, so that it favours the core's other thread. */
#if defined(__x86_64__)
#define spin_hint() __builtin_ia32_pause()
#elif defined(__aarch64__)
#define spin_hint() __asm__ volatile("yield")
#else
#define spin_hint() ((void)0)
#endif

/* The number of processors on which the calling thread may run. */
static inline int allowed_processors(void) {
#if defined(_WIN32)
    DWORD_PTR process, system;
    if (GetProcessAffinityMask(GetCurrentProcess(), &process, &system) && process != system)
        return __builtin_popcountll(process);
    return GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
#else
#ifdef __linux__
    cpu_set_t allowed[8]; /* Linux supports at most 8,192 processors. */
    if (sched_getaffinity(0, sizeof allowed, allowed) == 0)
        return CPU_COUNT_S(sizeof allowed, allowed);
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
#endif
}

/* Let the calling thread run on the listed processors. */
static inline void allow_processors(const int* numbers, int count) {
#ifdef __linux__
    cpu_set_t allowed[8];
    CPU_ZERO_S(sizeof allowed, allowed);
    for (int i = 0; i < count; i++) CPU_SET_S(numbers[i], sizeof allowed, allowed);
    sched_setaffinity(0, sizeof allowed, allowed);
#endif
}

#endif
