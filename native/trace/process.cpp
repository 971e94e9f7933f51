#include "trace/process.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdlib>

#include "common/rank.h"
#include "instrument/site.h"
#include "trace/children.h"

namespace rooftune {
namespace {

std::atomic<Process *> the_process;
pthread_key_t thread_end;

__attribute__((constructor)) void on_load() {
  int error = errno;
  Process::current();
  errno = error;
}

__attribute__((destructor)) void on_exit() {
  if (Process *process = Process::started())
    process->leave();
}

// rocprofv3 starts the program but is not part of it. One of its arguments identifies it.
bool is_wrapper() {
  std::string mark = setting("ROOFTUNE_WRAPPER_ARGUMENT");
  char word[PATH_MAX];
  return !mark.empty() && find_line("/proc/self/cmdline", '\0', word, [&](const char *each) { return mark == each; });
}

// A child may outlive the recording.
bool can_record_into(const std::string &folder) {
  if (access(folder.c_str(), W_OK) != 0)
    return false;
  const Schedule *schedule = Schedule::of_this_process();
  return !schedule || !schedule->is_over;
}

} // namespace

std::vector<std::string> listed(const char *setting_name) {
  std::vector<std::string> items;
  std::string text = setting(setting_name);
  for (size_t start = 0, end; start < text.size(); start = end + 1) {
    end = std::min(text.find(',', start), text.size());
    items.push_back(text.substr(start, end - start));
  }
  return items;
}

[[gnu::hot]] Process *Process::started() { return the_process.load(std::memory_order_acquire); }

Process *Process::current() {
  static std::atomic<bool> tried;
  if (!tried && !tried.exchange(true))
    start();
  return started();
}

void Process::start_late() {
  if (!current())
    start();
}

void Process::start() {
  std::string parent = setting("ROOFTUNE_TRACE");
  if (!can_record_into(parent) || is_wrapper())
    return;
  pthread_key_create(&thread_end, remove_this_thread);
  pthread_atfork(nullptr, nullptr, restart_in_child);
  children::remember_environment();
  (new Process(parent))->describe();
}

void Process::restart_in_child() {
  // The parent's state is left alone: its other threads may have held any of its locks.
  Process *inherited = the_process.exchange(nullptr);
  if (!inherited)
    return;
  int error = errno;
  inherited->spool.mark_inherited();
  forget_thread_id();
  Sampler::forget_in_child();
  std::string parent = inherited->spool.parent();
  if (can_record_into(parent))
    (new Process(parent))->describe();
  errno = error;
}

Process::Process(const std::string &parent) : spool(parent) {
  static const int hertz = atoi(setting("ROOFTUNE_SAMPLE_HZ").c_str()); // The program may clear it before a fork.
  if (hertz > 0 || (windows.schedule && windows.schedule->use == Schedule::kAttachable))
    sampler = std::make_unique<Sampler>(spool, regions, windows, hertz);
  the_process = this;
  add_this_thread();
}

void Process::describe() {
  is_python_ = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
  if (is_python_ && sampler && !windows.stands_by()) // Lets py-spy, a child of rooftune, read this process where Yama allows only ancestors to.
    prctl(PR_SET_PTRACER, atol(setting("ROOFTUNE_TRACER_PID").c_str()));
  dlerror();
  spool.note("process", {{"name", program_invocation_short_name}, {"python", is_python_ ? "1" : ""}, {"rank", launcher_rank()}});
}

void Process::join_recording() {
  if (!windows.stands_by() || joined_ == windows.schedule->recording || !windows.is_ready() || !spool.in_owner_process())
    return;
  uint64_t recording = windows.schedule->recording;
  if (threads.try_to_repeat())
    joined_ = recording;
  if (is_python_ && windows.schedule->sample_hz) // As in describe().
    system_call(SYS_prctl, PR_SET_PTRACER, windows.schedule->recorder_pid.load());
}

void Process::drain() {
  spool.flush_texts();
  windows.drain();
  regions.drain();
  threads.drain();
  if (sampler)
    sampler->drain();
}

void Process::add_this_thread() {
  threads.add_this();
  if (sampler)
    sampler->add_this_thread();
  pthread_setspecific(thread_end, this);
}

void Process::remove_this_thread(void *) {
  Process *process = started();
  if (!process || process->spool.is_inherited())
    return;
  if (process->sampler)
    process->sampler->remove_this_thread();
  process->threads.remove_this();
  // After pthread_exit in main, the process ends with its last thread, which must not be ours.
  if (Worker *worker = process->gpu_worker; worker && process->threads.empty())
    worker->stop();
}

void Process::leave() {
  if (!spool.in_owner_process()) // The child of a vfork shares our memory.
    return;
  KeepErrno keep;
  calls::mark_end();
  if (Worker *worker = gpu_worker)
    worker->finish();
  if (windows.stands_by() && now_ns() >= windows.schedule->kept_until_ns)
    return remove_files();
  if (windows.schedule && windows.schedule->is_over)
    return;
  drain();
  uint64_t now = now_ns();
  if (spool.write(alive_file_, {reinterpret_cast<const char *>(&now), sizeof now}))
    append_to_file(end_file_, "");
}

// A program that stands by for weeks may start millions of children.
void Process::remove_files() {
  with_file(spool.folder().c_str(), O_RDONLY | O_DIRECTORY, [](long folder) {
    alignas(dirent64) char entries[1024];
    for (long size; (size = system_call(SYS_getdents64, folder, entries, sizeof entries)) > 0;)
      for (long at = 0; at < size; at += reinterpret_cast<dirent64 *>(entries + at)->d_reclen)
        system_call(SYS_unlinkat, folder, reinterpret_cast<dirent64 *>(entries + at)->d_name, 0);
    return 0L;
  });
  rmdir(spool.folder().c_str());
}

void Process::resume_after_failed_exec() {
  KeepErrno keep;
  if (spool.in_owner_process())
    unlink(end_file_.c_str());
}

} // namespace rooftune
