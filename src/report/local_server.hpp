// A host's HTTP server, started for one step on a free port of the loopback address.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "report/session.hpp"

namespace oldflame::report {

inline constexpr const char* kLoopback = "127.0.0.1";

int free_port();

// A server that ends, hangs or refuses a request ends the step, with the end of its log.
class LocalServer {
 public:
  // Returns once `health_path` answers. `who` is what summaries call the server.
  LocalServer(Session& session, std::string who, const Words& command, const Variables& variables,
              int port, const char* health_path);

  nlohmann::json post(const char* path, const nlohmann::json& request);
  // Ends the server, and returns its log.
  std::string stop();

 private:
  [[noreturn]] void give_up(const std::string& problem, const std::string& reply = {});

  Session& session_;
  std::string who_;
  int port_;
  Job job_;
};

}  // namespace oldflame::report
