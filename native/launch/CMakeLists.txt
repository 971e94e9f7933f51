add_guest_library(launch enqueue.cpp)
