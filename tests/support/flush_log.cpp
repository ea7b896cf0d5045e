// llama.cpp prints from a thread that it does not wait for at exit, so on a busy machine its tools
// lose their last lines, which hold their results. Preloading this makes them wait.
#include <dlfcn.h>

namespace {

[[gnu::destructor]] void flush_log() {
  void* const main_log = dlsym(RTLD_DEFAULT, "_Z15common_log_mainv");
  void* const pause = dlsym(RTLD_DEFAULT, "_Z16common_log_pauseP10common_log");
  if (main_log == nullptr || pause == nullptr) return;  // some other program
  // Pausing the log writes out what it holds.
  reinterpret_cast<void (*)(void*)>(pause)(reinterpret_cast<void* (*)()>(main_log)());
}

}  // namespace
