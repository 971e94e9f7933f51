#include "blas/server.h"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>

#include "common/spool.h"

namespace rooftune::blas {
namespace {

constexpr unsigned kMostUntunedSizes = 4096; // This bounds the memory of a program whose sizes keep changing.

class Server {
public:
  explicit Server(const std::string &path) : library_(path) {
    tallies.others.cause = "other sizes, and matrices in other orders";
    for (const launch::Entry &entry : library_.table.entries) {
      const launch::Key &key = entry.facts.key;
      Tally &tally = tallies.by_size.add({key.input, key.m, key.n, key.k, key.batch}, [](Tally &) {});
      tally.may_be_served |= entry.is_chosen();
      if (!entry.is_chosen() && !tally.entry)
        tally.entry = &entry, tally.cause = launch::why_not_chosen(entry);
    }
  }

  Served serve(const Call &call, Tally &tally) {
    const launch::Outcome outcome = run(call, tally);
    (outcome.status ? tally.passed : tally.served).fetch_add(1, std::memory_order_relaxed);
    if (outcome.cause)
      tally.cause.store(outcome.cause, std::memory_order_relaxed);
    if (outcome.status == ROOFTUNE_FAILED && !has_failed_.exchange(true))
      tell(std::string("A tuned kernel could not be launched, and its result is incomplete: ") + outcome.cause + ".");
    return outcome.status == ROOFTUNE_OK       ? Served::yes
           : outcome.status == ROOFTUNE_FAILED ? Served::failed
                                               : Served::no;
  }

  Tallies tallies;

private:
  launch::Outcome run(const Call &call, Tally &tally) {
    if (call.vendor() != library_.table.vendor)
      return {ROOFTUNE_OTHER_GPU, "tuned for the other vendor's GPU"};
    const std::optional<Description> description = call.describe();
    if (!description || description->objection)
      return {ROOFTUNE_NOT_TUNED, description ? description->objection : "its descriptors cannot be read"};
    const launch::Selection selection = library_.select(description->gemm);
    if (selection.outcome.status)
      return selection.outcome;
    Destination destination = {};
    if (const char *objection = call.prepare(*selection.entry, destination))
      return {ROOFTUNE_NOT_TUNED, objection};
    const launch::Outcome outcome =
        library_.run(*selection.entry, description->gemm, destination.workspace, destination.stream);
    if (!outcome.status)
      tally.entry.store(selection.entry, std::memory_order_relaxed);
    return outcome;
  }

  launch::Library library_;
  std::atomic<bool> has_failed_{};
};

// A forked child starts afresh: its counts are its own, and a lock may have been held by a thread that it lacks.
struct State {
  std::once_flag once;
  std::atomic<Server *> server{};
  std::atomic<bool> is_settled{};
} first_state, *state = &first_state;

std::atomic<bool> has_router;

Server *current_server() {
  if (!state->is_settled.load(std::memory_order_acquire)) {
    std::call_once(state->once, [] {
      const int error = errno;
      try {
        if (const std::string path = setting("ROOFTUNE_LAUNCHES"); !path.empty())
          state->server = new Server(path);
      } catch (const std::exception &failure) {
        tell(std::string("No call to BLAS will be served. ") + failure.what());
      }
      state->is_settled = true, errno = error;
    });
  }
  return state->server.load(std::memory_order_relaxed);
}

__attribute__((constructor)) void start_afresh_in_children() {
  pthread_atfork(nullptr, nullptr, [] { state = state->is_settled && !state->server ? state : new State; });
}

// Only the program that `rooftune run` became says that it saw nothing. Its helpers have no GEMMs to speak of.
__attribute__((destructor)) void report_at_exit() {
  if (Server *server = state->server)
    return report(server->tallies);
  const bool is_program = setting("ROOFTUNE_TRACER_PID") == std::to_string(getpid());
  if (state->is_settled || has_router || !is_program || setting("ROOFTUNE_LAUNCHES").empty())
    return;
  if (!launch::loaded_library("libcuda").empty() || !launch::loaded_library("libamdhip64").empty())
    tell("This process made no GEMM call that could be served. If it links BLAS statically, link the shared library.");
}

} // namespace

Tally &Tallies::of_unknown(const std::optional<Size> &size) {
  if (!size || untuned_sizes >= kMostUntunedSizes)
    return others;
  ++untuned_sizes;
  return by_size.add(*size, [](Tally &) {});
}

[[gnu::hot]] Tallies *tallies_for(const Site &site) {
  Server *server = site.caller == Caller::pytorch && has_router ? nullptr : current_server();
  return server ? &server->tallies : nullptr;
}

Served serve(const Call &call, Tally &tally) { return current_server()->serve(call, tally); }

// rooftune.torch calls it. PyTorch's calls that then reach BLAS are those that its router has left to the vendor.
ROOFTUNE_EXPORT void rooftune_leave_pytorch_to_router() { has_router = true; }

} // namespace rooftune::blas
