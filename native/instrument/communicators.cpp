#include "instrument/communicators.h"

#include <dlfcn.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <map>
#include <mutex>
#include <optional>

namespace rooftune::mpi {
namespace {

// Open MPI searches the whole job for each rank that it translates, so a large communicator is known by some of its ranks.
constexpr int kMostTranslated = 64;
constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;

template <typename Function> Function *function(const char *symbol) { return reinterpret_cast<Function *>(find(symbol)); }

void *library_of(void *address) {
  Dl_info found;
  return address && dladdr(address, &found) ? found.dli_fbase : nullptr;
}

struct Library {
  enum Abi { kUnknown, kMpich, kOpenMpi, kStandard };

  int (*size)(Word, int *) = function<int(Word, int *)>("PMPI_Comm_size");
  void (*fortran_size)(Word, int *, int *) = function<void(Word, int *, int *)>("pmpi_comm_size_");
  int (*rank)(Word, int *) = function<int(Word, int *)>("PMPI_Comm_rank");
  int (*remote_size)(Word, int *) = function<int(Word, int *)>("PMPI_Comm_remote_size");
  Word (*from_fortran)(int) = function<Word(int)>("PMPI_Comm_f2c");
  int (*initialized)(int *) = function<int(int *)>("PMPI_Initialized");
  int (*is_inter)(Word, int *) = function<int(Word, int *)>("PMPI_Comm_test_inter");
  int (*group)(Word, Word *) = function<int(Word, Word *)>("PMPI_Comm_group");
  int (*free_group)(Word *) = function<int(Word *)>("PMPI_Group_free");
  int (*translate)(Word, int, int *, Word, int *) =
      function<int(Word, int, int *, Word, int *)>("PMPI_Group_translate_ranks");
  int (*new_key)(void *, void *, int *, void *) = function<int(void *, void *, int *, void *)>("PMPI_Comm_create_keyval");
  int (*get)(Word, int, void *, int *) = function<int(Word, int, void *, int *)>("PMPI_Comm_get_attr");
  int (*set)(Word, int, void *) = function<int(Word, int, void *)>("PMPI_Comm_set_attr");
  Abi abi = find_abi();

  // A wrong handle would end the program. A library that wraps another has handles of its own, so the symbol that shows
  // the ABI must lie beside the functions that are called.
  Abi find_abi() const {
    void *own = library_of(reinterpret_cast<void *>(size));
    auto holds = [&](const char *symbol) { return own && library_of(find(symbol)) == own; };
    if (!(initialized && is_inter && group && free_group && translate && new_key && get && set))
      return kUnknown;
    int major = 0, minor = 0;
    if (holds("PMPI_Abi_get_version"))
      function<int(int *, int *)>("PMPI_Abi_get_version")(&major, &minor);
    if (major > 0)
      return major == 1 ? kStandard : kUnknown;
    return holds("ompi_mpi_comm_world") && from_fortran ? kOpenMpi : holds("MPIR_Dup_fn") ? kMpich : kUnknown;
  }

  Word world() const { return abi == kMpich ? 0x44000000 : abi == kOpenMpi ? from_fortran(0) : 0x101; }

  // To ask about such a handle would call the program's error handler, in the name of a function that it never called.
  bool is_null(Word handle) const {
    if (abi == kMpich)
      return !int(handle) || int(handle) == 0x04000000;
    return abi != kUnknown && (!handle || handle == (abi == kOpenMpi ? from_fortran(2) : 0x100));
  }

  // Nothing where the ABI is unknown, or where the program uses sessions and so has no MPI_COMM_WORLD.
  std::optional<Word> in_c(Word handle, bool is_fortran) const {
    int has_world = 0;
    if (abi == kUnknown || (is_fortran && abi == kStandard) || initialized(&has_world) || !has_world)
      return {};
    if (!is_fortran)
      return handle;
    int number = *reinterpret_cast<int *>(handle);
    return abi == kMpich ? Word(number) : from_fortran(number);
  }

  // Returns 0 if the value is not known.
  int size_of(Word handle, bool is_fortran) const {
    int found = 0, error = 0;
    if (is_fortran && fortran_size)
      fortran_size(handle, &found, &error);
    else if (!is_fortran && size)
      error = size(handle, &found);
    return error ? 0 : found;
  }
};

[[gnu::noinline]] const Library &loaded_library() {
  static const Library library;
  return library;
}

// MPI keeps an attribute until the communicator is freed, after which its handle may be given to another.
int new_attribute_key(const Library &library) {
  int (*never_copy)(Word, int, void *, void *, void *, int *) = [](Word, int, void *, void *, void *, int *is_copied) {
    return *is_copied = 0;
  };
  int (*leave)(Word, int, void *, void *) = [](Word, int, void *, void *) { return 0; };
  int key = 0;
  library.new_key(reinterpret_cast<void *>(never_copy), reinterpret_cast<void *>(leave), &key, nullptr);
  return key;
}

[[gnu::noinline]] int attribute_key() {
  static const int key = new_attribute_key(loaded_library());
  return key;
}

// Each side of an intercommunicator has a name of its own. Empty for one that holds processes of another job.
std::string name_of(const Library &library, Word handle, int size) {
  int is_inter = 0, count = std::min(size, kMostTranslated), own[kMostTranslated], in_world[kMostTranslated];
  if (library.is_inter(handle, &is_inter))
    return "";
  for (int place = 0; place < count; ++place)
    own[place] = int64_t(place) * (size - 1) / std::max(count - 1, 1);
  Word group = 0, world = 0;
  if (library.group(handle, &group) || library.group(library.world(), &world))
    return "";
  int error = library.translate(group, count, own, world, in_world);
  library.free_group(&group), library.free_group(&world);
  if (error || *std::min_element(in_world, in_world + count) < 0)
    return "";
  if (!is_inter && size == library.size_of(library.world(), false) && std::equal(own, own + count, in_world))
    return "world";
  uint64_t hash = size * kMixer;
  for (int place = 0; place < count; ++place)
    hash = (hash ^ hash >> 32 ^ in_world[place]) * kMixer;
  char text[13];
  snprintf(text, sizeof text, "%012" PRIx64, hash >> 16);
  return (is_inter ? "inter_" : "") + std::string(text);
}

// Without a handle, it has no name.
[[gnu::noinline]] Communicator *shared(int size, std::optional<Word> handle) {
  std::string name = handle ? name_of(loaded_library(), *handle, size) : "";
  static std::mutex mutex;
  static auto &known = *new std::map<std::string, Communicator>;
  std::string args = "{\"ranks\":" + std::to_string(size) + (name.empty() ? "}" : ",\"communicator\":\"" + name + "\"}");
  std::lock_guard lock(mutex);
  auto [found, is_new] = known.try_emplace(args);
  if (is_new)
    found->second.args = args, found->second.has_name = !name.empty();
  return &found->second;
}

} // namespace

// Nothing here has a destructor: a bad handle calls the program's error handler, which may unwind this frame.
Communicator *communicator_of(Word handle, bool is_fortran) {
  const Library &library = loaded_library();
  std::optional<Word> in_c = library.in_c(handle, is_fortran);
  if (!in_c) {
    int size = library.size_of(handle, is_fortran);
    return size > 0 ? shared(size, {}) : nullptr;
  }
  Communicator *found = nullptr;
  int key = attribute_key(), is_set = 0;
  if (library.is_null(*in_c) || library.get(*in_c, key, &found, &is_set))
    return nullptr;
  if (!is_set) {
    int size = library.size_of(*in_c, false);
    if (size <= 0)
      return nullptr;
    found = shared(size, in_c);
    library.set(*in_c, key, found);
  }
  return found;
}

Sides sides_of(Word handle) {
  const Library &library = loaded_library();
  Sides found{};
  if (library.is_null(handle) || !(found.here = found.there = library.size_of(handle, false)))
    return found;
  library.rank(handle, &found.rank);
  if (!library.is_inter(handle, &found.is_inter) && found.is_inter)
    library.remote_size(handle, &found.there);
  return found;
}

} // namespace rooftune::mpi
