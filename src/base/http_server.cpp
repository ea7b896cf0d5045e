#include "base/http_server.hpp"

#include <fmt/format.h>
#include <httplib.h>

#include <cerrno>
#include <stdexcept>
#include <system_error>

namespace oldflame::base {
namespace {

// Each connection takes a thread while it lasts, so a slow client holds up no other.
constexpr size_t kMostClients = 64;
constexpr const char* kContentType = "text/plain; version=0.0.4; charset=utf-8";

}  // namespace

HttpServer::HttpServer(const std::string& host, uint16_t port)
    : server_(std::make_unique<httplib::Server>()) {
  server_->new_task_queue = [] { return new httplib::ThreadPool(2, kMostClients, kMostClients); };
  server_->set_keep_alive_max_count(1);
  // The library's own SO_REUSEPORT would let a second server take half of the first one's requests.
  const auto got_socket = std::make_shared<bool>(false);
  server_->set_socket_options([got_socket](int socket) {
    *got_socket = true;
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });

  const std::string address = host == "localhost" ? "127.0.0.1" : host;
  int bound = port;
  if (port == 0) {
    bound = server_->bind_to_any_port(address, AI_NUMERICHOST);
  } else if (!server_->bind_to_port(address, port, AI_NUMERICHOST)) {
    bound = -1;
  }
  if (bound < 0) {
    const std::string cause = *got_socket ? std::generic_category().message(errno)
                                          : "it is no IP address that this machine can use";
    throw std::runtime_error(fmt::format(
        "cannot listen on '{}', port {}: {}. Choose another --host or --port.", host, port, cause));
  }
  const bool is_ipv6 = address.find(':') != std::string::npos;
  url_ = fmt::format("http://{}:{}", is_ipv6 ? '[' + address + ']' : address, bound);
}

HttpServer::~HttpServer() = default;

void HttpServer::serve(const Pages& pages) {
  server_->set_pre_routing_handler([&](const httplib::Request& request, httplib::Response& reply) {
    if (request.method != "GET" && request.method != "HEAD") {
      reply.status = httplib::MethodNotAllowed_405;
      reply.set_header("Allow", "GET, HEAD");
      reply.set_content("Use GET.\n", kContentType);
    } else if (const auto page = pages.find(request.path); page != pages.end()) {
      reply.set_content(page->second(), kContentType);
    } else {
      reply.status = httplib::NotFound_404;
      reply.set_content("See /metrics.\n", kContentType);
    }
    return httplib::Server::HandlerResponse::Handled;
  });
  server_->listen_after_bind();
  throw std::runtime_error(fmt::format("cannot accept connections at {} any more.", url_));
}

}  // namespace oldflame::base
