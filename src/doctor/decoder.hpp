// Turning a log's bytes into UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace oldflame::doctor {

class Decoder {
 public:
  // The bytes are UTF-16 if `head`, the first of them, has its byte order mark, and else UTF-8.
  // Throws std::runtime_error.
  explicit Decoder(std::string_view head);
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder();

  // Takes the next bytes, from the first. What is no character becomes a space.
  std::string decode(std::string_view bytes);

 private:
  size_t unit_bytes_;
  void* converter_;
  std::string unfinished_;  // the start of a character
};

}  // namespace oldflame::doctor
