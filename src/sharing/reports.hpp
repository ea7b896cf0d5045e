// Who uses each card, for people and for programs.
#pragma once

#include <string>

#include "sharing/usage.hpp"

namespace oldflame::sharing {

std::string status_text(const Usage& usage);
std::string status_json(const Usage& usage);
// In Prometheus's text exposition format.
std::string prometheus_text(const Usage& usage);

}  // namespace oldflame::sharing
