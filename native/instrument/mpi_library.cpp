#include "instrument/mpi_library.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <string>
#include <vector>

namespace rooftune::mpi {
namespace {

// The names of all loaded libraries except this one.
std::vector<std::string> other_libraries() {
  std::vector<std::string> names;
  auto add = [](dl_phdr_info *library, size_t, void *to) {
    return static_cast<std::vector<std::string> *>(to)->push_back(library->dlpi_name), 0;
  };
  dl_iterate_phdr(add, &names);
  Dl_info own;
  dladdr(reinterpret_cast<void *>(other_libraries), &own);
  auto is_other = [&](const std::string &name) { return !name.empty() && name != own.dli_fname; };
  names.erase(std::stable_partition(names.begin(), names.end(), is_other), names.end());
  return names;
}

} // namespace

// Python loads its modules with RTLD_LOCAL, so their MPI is found only by asking each library.
void *find(const char *symbol) {
  void *found = dlsym(RTLD_NEXT, symbol);
  for (const std::string &name : found ? std::vector<std::string>() : other_libraries())
    if (void *library = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
      if ((found = dlsym(library, symbol)))
        break; // The library stays open, since the address is kept.
      dlclose(library);
    }
  dlerror();
  return found;
}

} // namespace rooftune::mpi
