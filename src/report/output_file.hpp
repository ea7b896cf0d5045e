// The Markdown file of a report.
#pragma once

#include <string>

namespace oldflame::report {

class OutputFile {
 public:
  explicit OutputFile(std::string name) : name_(std::move(name)) {}

  const std::string& name() const { return name_; }

  // Replaces the file whole. Throws std::runtime_error, and changes nothing, if it cannot be
  // written or holds anything but a report.
  void save(const std::string& markdown) const;

 private:
  std::string name_;
};

}  // namespace oldflame::report
