# Part of the tracer's library: see native/trace.
add_library(instrument OBJECT communicators.cpp large_counts.cpp mpi.cpp mpi_library.cpp)
target_link_libraries(instrument PUBLIC guest_common)
# Fortified headers rename longjmp, and define readlink themselves.
set(plain_headers -U_FORTIFY_SOURCE -Wno-ignored-attributes)
target_compile_options(instrument PRIVATE ${plain_headers})

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  set(reached_from_probes call_file.cpp probes.cpp recorder.cpp returns.cpp)
  target_sources(instrument PRIVATE ${reached_from_probes} lifetime.cpp)
  # A probe saves no vector register, so this code uses none, and calls no library that might.
  set_source_files_properties(${reached_from_probes} PROPERTIES
                              COMPILE_OPTIONS "-mgeneral-regs-only;-fno-builtin;-fno-exceptions")

  add_guest_library(path_interposer path_interposer.cpp)
  target_compile_options(path_interposer PRIVATE ${plain_headers})
endif()
