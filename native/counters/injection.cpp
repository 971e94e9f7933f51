// What the CUDA driver calls when it starts under `rooftune profile`. ROOFTUNE_COUNTERS names the folder to write to;
// passes.txt in it has a line for each pass, with blanks between its counters, and bounds.txt may hold the Bounds.
#include <cupti_driver_cbid.h>
#include <cupti_version.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <utility>

#include "common/rank.h"
#include "counters/recorder.h"
#include "counters/timer.h"

namespace rooftune::counters {
namespace {

constexpr useconds_t kPeriodUs = 200'000;
constexpr CUpti_CallbackId kWaits[] = {
    CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize,    CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize_v2,
    CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize, CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize_ptsz,
    CUPTI_DRIVER_TRACE_CBID_cuEventSynchronize,  CUPTI_DRIVER_TRACE_CBID_cuMemcpyDtoH_v2,
    CUPTI_DRIVER_TRACE_CBID_cuMemcpyDtoH_v2_ptds};

struct Guest {
  Spool &spool;
  Recorder &recorder;
  std::timed_mutex collecting{};
  bool has_left = false;
} *guest;

Passes read_passes(const std::string &path) {
  FILE *file = fopen(path.c_str(), "re");
  if (!file)
    throw std::runtime_error(path + ": " + strerror(errno));
  Passes passes;
  char *line = nullptr;
  for (size_t size = 0; getline(&line, &size, file) > 0;) {
    passes.emplace_back();
    char *rest = line;
    while (const char *name = strtok_r(rest, " \n", &rest))
      passes.back().push_back(name);
  }
  free(line);
  fclose(file);
  return passes;
}

Bounds read_bounds(const std::string &path) {
  Bounds bounds;
  if (FILE *file = fopen(path.c_str(), "re")) {
    (void)!fscanf(file, "%" SCNu64 " %" SCNu64 " %" SCNu64 " %" SCNu64, &bounds.small_launches, &bounds.slow_unix_ms,
                  &bounds.first_passes, &bounds.most_launches);
    fclose(file);
  }
  // CUPTI before 13.0 Update 1 can deadlock as timing is switched off, which sparing launches does again and again.
  if (uint32_t version = 0; bounds && (CUPTI_CHECKED(cuptiGetVersion, &version), version < 130001))
    return {UINT64_MAX, 0, bounds.first_passes, UINT64_MAX};
  return bounds;
}

void collect(bool leaving) {
  if (!guest->spool.in_owner_process())
    return;
  // This waits on the system clock, because GCC's ThreadSanitizer does not intercept waits on other clocks.
  std::unique_lock lock(guest->collecting, std::chrono::system_clock::now() + std::chrono::seconds(30));
  if (!lock || std::exchange(guest->has_left, guest->has_left || leaving))
    return;
  guest->recorder.collect(leaving);
  guest->recorder.between_launches([=] { timer::collect(leaving); });
}

void keep_collecting() {
  sigset_t all, before; // The program's signals are for its own threads.
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread([] {
    pthread_setname_np(pthread_self(), "rooftune");
    for (;; collect(false))
      usleep(kPeriodUs);
  }).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void on_launch(Spool &spool, bool counted) {
  // Registered this late, it runs before the handlers that shut the runtime and CUPTI down.
  [[maybe_unused]] static int registered = atexit([] { collect(true); });
  try {
    timer::set(spool, !counted);
  } catch (const VendorError &error) {
    spool.note("failed", {{"what", "times"}, {"message", error.what()}});
  }
}

// A process that was forked without exec, such as a worker of Python's multiprocessing, usually ends
// through _exit, which runs no handler. So it saves its counters whenever it has waited for the GPU.
bool is_forked() {
  constexpr unsigned kForkedWithoutExec = 0x40; // PF_FORKNOEXEC
  char line[512] = "";
  if (FILE *file = fopen("/proc/self/stat", "re")) {
    line[fread(line, 1, sizeof line - 1, file)] = 0;
    fclose(file);
  }
  unsigned flags = 0;
  if (const char *after_name = strrchr(line, ')'))
    sscanf(after_name, ") %*c %*d %*d %*d %*d %*d %u", &flags);
  return flags & kForkedWithoutExec;
}

void on_callback(void *, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API || !std::count(std::begin(kWaits), std::end(kWaits), id))
    return guest->recorder.on_callback(domain, id, data);
  if (static_cast<const CUpti_CallbackData *>(data)->callbackSite == CUPTI_API_EXIT && guest->spool.in_owner_process()) {
    guest->recorder.drain();
    guest->recorder.between_launches([] { timer::collect(false); });
  }
}

void start(Spool &spool, const std::string &folder) {
  auto passes_of = [passes = read_passes(folder + "/passes.txt")](CUdevice) { return passes; };
  auto announce = [&spool](bool counted) { on_launch(spool, counted); };
  guest = new Guest{spool, *new Recorder(spool, passes_of, announce, read_bounds(folder + "/bounds.txt"))};
  load_matching_perfworks();
  CUpti_SubscriberHandle subscriber;
  CUPTI_CHECKED(cuptiSubscribe, &subscriber, on_callback, nullptr);
  Recorder::enable_callbacks(subscriber);
  if (is_forked())
    for (CUpti_CallbackId id : kWaits)
      CUPTI_CHECKED(cuptiEnableCallback, 1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
  atexit([] { guest->spool.flush(); });
  keep_collecting();
}

} // namespace
} // namespace rooftune::counters

// src/rooftune/torch/detail/tracer.py calls it with 1 as an autotuner starts, and with -1 as it ends.
extern "C" __attribute__((visibility("default"))) void rooftune_count_trials(int begun) {
  rooftune::counters::Recorder::count_trials(begun);
}

extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
  std::string folder = rooftune::setting("ROOFTUNE_COUNTERS");
  if (folder.empty() || rooftune::counters::guest)
    return 1;
  auto &spool = *new rooftune::Spool(folder);
  spool.note("process", {{"name", program_invocation_short_name}, {"rank", rooftune::launcher_rank()}});
  try {
    rooftune::counters::start(spool, folder);
  } catch (const std::exception &error) {
    spool.note("failed", {{"what", "start"}, {"message", error.what()}});
  }
  return 1;
}
