#include "doctor/decoder.hpp"

#include <iconv.h>

#include <cerrno>
#include <cstdint>
#include <stdexcept>

namespace oldflame::doctor {

Decoder::Decoder(std::string_view head)
    : unit_bytes_(head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff") ? 2 : 1),
      converter_(iconv_open("UTF-8", unit_bytes_ == 2 ? "UTF-16" : "UTF-8")) {
  if (reinterpret_cast<intptr_t>(converter_) != -1) return;
  throw std::runtime_error("this system's C library cannot decode the log. Save it as UTF-8.");
}

Decoder::~Decoder() { iconv_close(converter_); }

std::string Decoder::decode(std::string_view bytes) {
  unfinished_ += bytes;
  std::string text(2 * unfinished_.size(), '\0');
  char* in = unfinished_.data();
  char* out = text.data();
  size_t in_left = unfinished_.size();
  size_t out_left = text.size();
  while (iconv(converter_, &in, &in_left, &out, &out_left) == SIZE_MAX && errno == EILSEQ) {
    in += unit_bytes_;
    in_left -= unit_bytes_;
    *out++ = ' ';
    --out_left;
  }
  unfinished_.erase(0, unfinished_.size() - in_left);
  text.resize(text.size() - out_left);
  return text;
}

}  // namespace oldflame::doctor
