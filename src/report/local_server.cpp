#include "report/local_server.hpp"

#include <fmt/format.h>
#include <httplib.h>

#include <future>

namespace oldflame::report {
namespace {

constexpr int kHttpOk = 200;

}  // namespace

int free_port() {
  const int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const bool bound = bind(probe, generic, size) == 0 && getsockname(probe, generic, &size) == 0;
  const int error = errno;
  close(probe);
  if (!bound) throw std::system_error(error, std::generic_category(), "cannot listen on loopback");
  return ntohs(address.sin_port);
}

LocalServer::LocalServer(Session& session, std::string who, const Words& command,
                         const Variables& variables, int port, const char* health_path)
    : session_(session), who_(std::move(who)), port_(port), job_(session, command, variables) {
  httplib::Client client(kLoopback, port);
  client.set_connection_timeout(1);
  client.set_read_timeout(1);
  while (job_.running() && session.wait_briefly()) {
    const httplib::Result reply = client.Get(health_path);
    if (reply && reply->status == kHttpOk && job_.running()) return;
  }
  give_up("ended before it was ready");
}

nlohmann::json LocalServer::post(const char* path, const nlohmann::json& request) {
  httplib::Client client(kLoopback, port_);
  client.set_read_timeout(static_cast<time_t>(session_.seconds_left()) + 2);
  auto pending = std::async(std::launch::async,
                            [&] { return client.Post(path, request.dump(), "application/json"); });
  while (pending.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    if (!session_.wait_briefly()) client.stop();
  }
  const httplib::Result reply = pending.get();
  if (!reply) {
    // A server that has dropped its connection is usually dying, and its status says why.
    for (int i = 0; i < 100 && job_.running() && session_.wait_briefly(); ++i) continue;
    give_up("gave no answer");
  }
  if (reply->status != kHttpOk) {
    give_up(fmt::format("answered with HTTP status {}", reply->status), reply->body);
  }
  nlohmann::json answer = nlohmann::json::parse(reply->body, nullptr, /*allow_exceptions=*/false);
  if (!answer.is_object()) give_up("did not answer in JSON", reply->body);
  return answer;
}

std::string LocalServer::stop() { return job_.stop().output; }

void LocalServer::give_up(const std::string& problem, const std::string& reply) {
  const bool is_well = job_.running() && !session_.must_stop();
  const Ending ending = job_.stop();
  Outcome outcome = failure_of(who_, ending);
  if (is_well || (ending.is_exit() && ending.status == 0)) {
    outcome.status = Status::kFailed;
    outcome.summary = fmt::format("{}: {}", who_, problem);
  }
  if (!reply.empty()) outcome.details += "\nIts answer:\n" + reply;
  throw StepEnded(outcome);
}

}  // namespace oldflame::report
