// `doctor` and `explain`: what is wrong with this machine, and what a log's errors mean on it.
#pragma once

#include <string>

#include "doctor/tools.hpp"

namespace oldflame::cli {

struct DoctorOptions {
  std::string root = "/";
  bool ask_driver = false;  // even with another root
  int timeout_seconds = 30;
  std::string log = "-";  // for `explain`
  bool json = false;
};

// Where this copy of Oldflame has its libraries, and looks for hosts.
doctor::Surroundings our_surroundings();

// Both return our exit status.
int run_doctor(const DoctorOptions& options);
int run_explain(const DoctorOptions& options);

}  // namespace oldflame::cli
