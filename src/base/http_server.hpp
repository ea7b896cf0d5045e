// An HTTP server of plain text, for Prometheus to scrape.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

namespace httplib {
class Server;
}

namespace oldflame::base {

class HttpServer {
 public:
  // What makes the text at each path. They are called from several threads.
  using Pages = std::map<std::string, std::function<std::string()>>;

  // Port 0 takes a free one. Throws std::runtime_error.
  HttpServer(const std::string& host, uint16_t port);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  const std::string& url() const { return url_; }
  // Answers GET and HEAD until the process ends. Throws std::runtime_error.
  [[noreturn]] void serve(const Pages& pages);

 private:
  std::unique_ptr<httplib::Server> server_;
  std::string url_;
};

}  // namespace oldflame::base
