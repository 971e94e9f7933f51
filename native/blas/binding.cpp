#include "blas/binding.h"

#include <cerrno>
#include <cstring>

#include "blas/interned.h"

namespace rooftune::blas {
namespace {

Interned<3, Site> sites;

const char *file_of(const void *address) {
  Dl_info object;
  return dladdr(address, &object) && object.dli_fname ? object.dli_fname : "";
}

bool is_ours(const void *address) { return file_of(address) == file_of(&sites); }

void *symbol_in(const std::string &library, const char *name) {
  // Never closed, since its functions are remembered.
  void *handle = library.empty() ? nullptr : dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  void *symbol = handle ? next_dlsym(handle, name) : nullptr;
  return symbol && !is_ours(symbol) ? symbol : nullptr;
}

// The function that `caller` would have reached. Python loads extensions privately, where RTLD_NEXT does not look, and
// two of them may bring different versions of cuBLAS.
void *look_up(const char *library, const char *name, void *caller) {
  void *found = symbol_in(file_of(caller), name);
  found = found ? found : next_dlsym(RTLD_NEXT, name);
  for (const char *version : {".so.13", ".so.12"})
    found = found ? found : symbol_in(std::string(library) + version, name);
  return found ? found : symbol_in(launch::loaded_library(library), name);
}

// hipBLAS is how PyTorch reaches rocBLAS.
Caller caller_at(const void *address) {
  const char *path = file_of(address), *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
  const std::string_view stem(name, strcspn(name, ".-"));
  for (const char *library : {"libcublas", "libcublasLt", "librocblas", "libhipblaslt"})
    if (stem == library)
      return Caller::vendor;
  return stem.substr(0, 9) == "libtorch_" || stem == "libhipblas" ? Caller::pytorch : Caller::program;
}

struct Unnoticed { // The program must not find the traces of our searches.
  int error = errno;
  ~Unnoticed() { dlerror(), errno = error; }
};

[[gnu::noinline]] const Site &add_site(const decltype(sites)::Key &key, const Function &function, void *return_address,
                                       bool through_dlsym) {
  const Unnoticed unnoticed;
  void *original =
      through_dlsym ? function.from_dlsym.load() : look_up(function.library, function.name, return_address);
  static const Site nowhere = {}; // It is not remembered, since the library may yet be loaded.
  if (!original)
    return nowhere;
  return sites.add(key, [&](Site &site) {
    site.function = &function, site.original = original;
    site.caller = caller_at(return_address), site.return_address_ = return_address;
  });
}

} // namespace

[[gnu::hot]] const Site &site_of(const Function &function, void *return_address, bool through_dlsym) {
  const decltype(sites)::Key key = {reinterpret_cast<int64_t>(&function), reinterpret_cast<int64_t>(return_address),
                                    through_dlsym};
  const Site *site = sites.find(key);
  return site ? *site : add_site(key, function, return_address, through_dlsym);
}

// The original may be another interposer's, which has only some of the library's functions.
void *Site::find_helper(int slot, const char *name) const {
  const Unnoticed unnoticed;
  void *found = symbol_in(file_of(original), name);
  return helpers_[slot] = found ? found : look_up(function->library, name, return_address_);
}

} // namespace rooftune::blas
