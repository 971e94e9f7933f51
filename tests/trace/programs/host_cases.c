// host_cases CASE: small programs whose host time is known.
#define _GNU_SOURCE
#include <nvtx3/nvToolsExt.h>

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))

static volatile long sink;

static long clock_us(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static long cpu_us(void) { return clock_us(CLOCK_THREAD_CPUTIME_ID); }

// Spins by the wall clock. Reading the CPU clock enters the scheduler, which hands a shared core over between ticks.
#define BURN(microseconds)                                                                                             \
  for (long left = (microseconds), end = cpu_us() + left; left > 0; left = end - cpu_us())                             \
    for (long until = clock_us(CLOCK_MONOTONIC) + left; clock_us(CLOCK_MONOTONIC) < until;)                            \
      for (int step = 0; step < 20000; ++step)                                                                         \
  sink += step

FUNCTION void three_quarters(void) { BURN(75000); }
FUNCTION void one_quarter(void) { BURN(25000); }
FUNCTION void in_thread(void) { BURN(100000); }
FUNCTION void in_child(void) { BURN(100000); }
FUNCTION void after_exec(void) { BURN(100000); }

FUNCTION int split(void) {
  for (int round = 0; round < 8; ++round)
    three_quarters(), one_quarter();
  return 0;
}

static void *feed(void *file) {
  for (int round = 0; round < 100; ++round) {
    BURN(1000);
    sink = write(*(int *)file, "x", 1);
  }
  return NULL;
}

// Returns the number of calls that were cut short. One goes past the C library.
static int waits(void) {
  int ends[2], broken = pipe(ends);
  pthread_t feeder;
  pthread_create(&feeder, NULL, feed, &ends[1]);
  for (int round = 0; round < 100; ++round) {
    struct timespec time = {0, 300000};
    char byte;
    BURN(500);
    broken += read(ends[0], &byte, 1) != 1;
    broken += usleep(300) != 0;
    broken += syscall(SYS_nanosleep, &time, NULL) != 0;
    broken += poll(NULL, 0, round % 10 == 0) != 0;
  }
  pthread_join(feeder, NULL);
  return broken + (usleep(50000) != 0);
}

static void *work(void *name) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
  pthread_setname_np(pthread_self(), name);
  in_thread();
  return NULL;
}

static int family(char *self) {
  pthread_t first, second;
  pthread_create(&first, NULL, work, "first"), pthread_create(&second, NULL, work, "second");
  if (fork() == 0)
    in_child(), _exit(0);
  wait(NULL), pthread_join(first, NULL), pthread_join(second, NULL);
  return execl(self, self, "executed", NULL);
}

static int ranges(void) {
  nvtxRangePushA("outer");
  for (int round = 0; round < 3; ++round)
    nvtxRangePushA("inner"), usleep(2000), nvtxRangePop();
  nvtxRangeId_t across = nvtxRangeStartA("=across \033[31m\"x\"");
  nvtxRangePop();
  usleep(1000);
  nvtxRangeEnd(across);
  nvtxDomainHandle_t domain = nvtxDomainCreateA("solver");
  nvtxEventAttributes_t mark = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  mark.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  mark.message.registered = nvtxDomainRegisterStringA(domain, "converged");
  nvtxDomainMarkEx(domain, &mark);
  return 0;
}

// Ends by `how` after 60 steps of 10 ms. A group's signal also hits rooftune.
static int die(const char *how) {
  nvtxRangePushA("never popped");
  for (int round = 0; round < 60; ++round)
    nvtxRangePushA("step"), usleep(10000), nvtxRangePop();
  if (!strcmp(how, "crash"))
    *(volatile int *)sink = 0;
  kill(strstr(how, "group") ? 0 : getpid(), strstr(how, "kill") ? SIGKILL : SIGINT);
  return pause();
}

FUNCTION long descend(int depth) {
  if (depth)
    return descend(depth - 1) ^ sink;
  BURN(300000);
  return 0;
}

static void count_signal(int number) { sink += number; }

// The program keeps its own use of the sampler's signal, and finds its descriptors as they would be.
static int own_signal(void) {
  signal(SIGURG, count_signal);
  for (long end = cpu_us() + 50000; cpu_us() < end;) {
  }
  raise(SIGURG);
  return sink != SIGURG || open("/dev/null", O_RDONLY) != atoi(getenv("FIRST_FREE"));
}

int main(int count, char **words) {
  const char *name = words[1];
  if (!strcmp(name, "executed"))
    return after_exec(), 7;
  if (!strcmp(name, "first-free"))
    return open("/dev/null", O_RDONLY);
  return !strcmp(name, "split")        ? split()
         : !strcmp(name, "waits")      ? waits()
         : !strcmp(name, "family")     ? family(words[0])
         : !strcmp(name, "ranges")     ? ranges()
         : !strcmp(name, "deep")       ? descend(600) & 0
         : !strcmp(name, "own-signal") ? own_signal()
                                       : die(name);
}
